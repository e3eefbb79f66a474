"""From text files to batches of ids."""

from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.encoding import read_corpus
from sockeye_lite.data_io.iterator import BaseParallelSampleIter, ParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs

__all__ = ["BaseParallelSampleIter", "BatchOptions", "Corpus", "Pairs", "ParallelSampleIter", "read_corpus"]
