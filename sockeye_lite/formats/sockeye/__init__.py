"""The model folders of Sockeye 1.16 to 1.18 and 2.x."""

from sockeye_lite.formats.sockeye import folder  # noqa: F401 (it registers itself)
