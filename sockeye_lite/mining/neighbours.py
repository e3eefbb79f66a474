"""Nearest neighbours by cosine: exact in NumPy for small collections, and approximate in Faiss for large ones."""

import math
from types import ModuleType

import numpy as np

from sockeye_lite.core.errors import import_extra

MAX_EXACT_COMPARISONS = 10**9
_BLOCK_VALUES = 1 << 22
_PROBED_CELLS = 64
_QUERIES_AT_ONCE = 4096  # Faiss makes a table of about 10 KB for each
_REFINED_PER_NEIGHBOUR = 16


def library_for(queries: int, keys: int) -> ModuleType | None:
    """Returns Faiss if a search of this size needs it, or says how to install it."""
    return import_extra("faiss", "mine") if queries * keys > MAX_EXACT_COMPARISONS else None


def nearest(queries: np.ndarray, keys: np.ndarray, count: int, threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Returns the cosines and the numbers of each query's nearest keys, the nearest first.

    The vectors have length 1. Both results are (queries, count), or narrower if there are fewer keys.
    Where an approximate search finds too few, the cosine is -inf.
    """
    count = min(count, len(keys))
    if faiss := library_for(len(queries), len(keys)):
        return _approximate(faiss, queries, keys, count, threads)
    cosines, numbers = np.empty((len(queries), count), np.float32), np.empty((len(queries), count), np.int64)
    size = max(1, _BLOCK_VALUES // len(keys))
    for start in range(0, len(queries), size):
        block = queries[start : start + size] @ keys.T
        rows = np.arange(len(block))
        for rank in range(count):  # for so few, this is several times faster than a partition
            numbers[start + rows, rank] = best = block.argmax(axis=1)
            cosines[start + rows, rank], block[rows, best] = block[rows, best], -np.inf
    return cosines, numbers


def _approximate(
    faiss: ModuleType, queries: np.ndarray, keys: np.ndarray, count: int, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """Searches the nearest cells of an inverted file by 4-bit codes, and ranks the best finds by their true cosine."""
    faiss.omp_set_num_threads(threads)
    cells, width = max(1, min(math.isqrt(len(keys)), len(keys) // 64)), keys.shape[1]
    index = faiss.index_factory(width, f"IVF{cells},PQ{width // 2}x4fs,RFlat", faiss.METRIC_INNER_PRODUCT)
    index.train(keys[:: max(1, len(keys) // max(64 * cells, 4096))])
    index.add(keys)
    index.k_factor, faiss.extract_index_ivf(index).nprobe = _REFINED_PER_NEIGHBOUR, _PROBED_CELLS
    starts = range(0, len(queries), _QUERIES_AT_ONCE)
    found = (index.search(queries[start : start + _QUERIES_AT_ONCE], count) for start in starts)
    cosines, numbers = map(np.concatenate, zip(*found, strict=True))
    return np.where(numbers < 0, np.float32(-np.inf), cosines), numbers
