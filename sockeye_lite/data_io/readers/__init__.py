"""Readers of corpus files. A file format is one module that registers a `CorpusReader`."""

# They register themselves. The latest is asked first, so the formats that have no mark of their own come first.
from sockeye_lite.data_io.readers import table  # noqa: F401, I001
from sockeye_lite.data_io.readers import json_lines, line_aligned, po, tmx, xliff  # noqa: F401
