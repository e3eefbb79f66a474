"""Matches sources and targets by the margin of their cosine over their nearest neighbours (Artetxe and Schwenk, 2019).

A plain cosine would favour the sentences that are near to everything.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sockeye_lite.mining.neighbours import nearest

NEIGHBOURS = 4

# The numbers of a document's sources, and those of its counterpart's targets.
DocumentPair = tuple[np.ndarray, np.ndarray]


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
