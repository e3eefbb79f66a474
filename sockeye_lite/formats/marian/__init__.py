"""Models of Marian itself: a folder or an OPUS-MT zip."""

from sockeye_lite.formats.marian import folder  # noqa: F401 (it registers itself)
