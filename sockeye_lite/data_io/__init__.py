"""Reads corpus files, encodes them, and cuts them into batches."""

# The readers register themselves. The latest is asked first, so the formats without a mark of their own come first.
from sockeye_lite.data_io.files import table  # noqa: F401, I001
from sockeye_lite.data_io.files import json_lines, line_aligned, mo, po, tmx, xliff  # noqa: F401
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.corpus_builder import read_corpus
from sockeye_lite.data_io.iterator import BaseParallelSampleIter, ParallelSampleIter
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.files.reader import READERS, CorpusReader

__all__ = [
    "READERS",
    "BaseParallelSampleIter",
    "BatchOptions",
    "Corpus",
    "CorpusReader",
    "Pairs",
    "ParallelSampleIter",
    "read_corpus",
]
