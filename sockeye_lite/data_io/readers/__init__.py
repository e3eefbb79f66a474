"""Readers of corpus files. A file format is one module that registers a `CorpusReader`."""

from sockeye_lite.data_io.readers import line_aligned, tsv  # noqa: F401 (they register themselves)
