"""Reads corpus files, encodes them, and cuts them into batches."""

from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.corpus_builder import read_corpus
from sockeye_lite.data_io.iterator import BaseParallelSampleIter, ParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.readers.reader import READERS, CorpusReader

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
