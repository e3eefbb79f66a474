"""Matches sources and targets by the margin of their cosine over those of their nearest neighbours.

A plain cosine would favour the sentences that are near to everything.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.errors import import_extra

MAX_EXACT_COMPARISONS = 10**9
_BLOCK_VALUES = 1 << 22
_PROBED_CELLS = 64
_QUERIES_AT_ONCE = 4096  # Faiss makes a table of about 10 KB for each
_REFINED_PER_NEIGHBOUR = 16

NEIGHBOURS = 4

# The numbers of a document's sources, and those of its counterpart's targets.
DocumentPair = tuple[np.ndarray, np.ndarray]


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


class Links(NamedTuple):
    """Pairs of a source and a target, by their numbers, with a value for each."""

    sources: np.ndarray
    targets: np.ndarray
    values: np.ndarray

    def take(self, chosen: np.ndarray) -> "Links":
        return Links(self.sources[chosen], self.targets[chosen], self.values[chosen])


NO_LINKS = Links(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))


class Matcher:
    def __init__(
        self, sources: np.ndarray, targets: np.ndarray, documents: Sequence[DocumentPair] = (), threads: int = 1
    ) -> None:
        """Takes the vectors of both sides. With `documents`, a match lies within one of them.

        Margins are always those over the whole collection, so that one threshold suits documents of any size.
        """
        self._vectors, self._threads = (sources, targets), threads
        self._neighbours = self._search(sources, targets)
        parts = [
            _links(self._search(sources[own_sources], targets[own_targets]), own_sources, own_targets)
            for own_sources, own_targets in documents
        ] or [_links(self._neighbours, np.arange(len(sources)), np.arange(len(targets)))]
        self._links = Links(*map(np.concatenate, zip(*parts, strict=True)))

    def _search(self, sources: np.ndarray, targets: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Returns both sides' neighbours, with one to spare for `match` to leave out."""
        return [nearest(*each, NEIGHBOURS + 1, self._threads) for each in ((sources, targets), (targets, sources))]

    def match(self, without: Links | None = None) -> Links:
        """Returns the pairs in which each side is the other's best, with their margins, in the order of the sources.

        The pairs in `without` are passed over, also as neighbours.
        """
        partners = [np.full(len(side), -1) for side in self._vectors]
        if without is not None:
            partners[0][without.sources], partners[1][without.targets] = without.targets, without.sources
        source_means, target_means = (
            _mean_of_nearest(np.where(numbers == partner[:, None], -np.inf, cosines))
            for (cosines, numbers), partner in zip(self._neighbours, partners, strict=True)
        )
        links = self._links.take(partners[0][self._links.sources] != self._links.targets)
        margins = links.values - (source_means[links.sources] + target_means[links.targets]) / 2
        links = links._replace(values=margins).take(np.argsort(-margins, kind="stable"))
        best_of_source, best_of_target = (np.unique(side, return_index=True)[1] for side in links[:2])
        return links.take(best_of_source[np.isin(best_of_source, best_of_target)])

    def margins_of(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns the margins that other pairs, given as vectors, would have if they were in the collection."""
        cosines = np.einsum("ij,ij->i", sources, targets)
        means = [
            _mean_of_nearest(np.column_stack([cosines, nearest(queries, keys, NEIGHBOURS, self._threads)[0]]))
            for queries, keys in ((sources, self._vectors[1]), (targets, self._vectors[0]))
        ]
        return cosines - (means[0] + means[1]) / 2


def _links(neighbours: list[tuple[np.ndarray, np.ndarray]], sources: np.ndarray, targets: np.ndarray) -> Links:
    """Returns the pairs of neighbours with their cosines. `sources` and `targets` number the sentences searched."""
    (forward_cosines, forward), (backward_cosines, backward) = neighbours
    links = Links(
        np.concatenate([sources.repeat(forward.shape[1]), sources[backward.ravel()]]),
        np.concatenate([targets[forward.ravel()], targets.repeat(backward.shape[1])]),
        np.concatenate([forward_cosines.ravel(), backward_cosines.ravel()]),
    )
    return links.take(np.isfinite(links.values))


def _mean_of_nearest(cosines: np.ndarray) -> np.ndarray:
    """Returns the mean of each row's highest values. A missing neighbour, which is -inf, counts as unrelated."""
    return np.sort(np.maximum(cosines, 0), axis=1)[:, -NEIGHBOURS:].sum(axis=1) / NEIGHBOURS
