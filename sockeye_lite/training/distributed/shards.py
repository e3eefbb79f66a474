"""Cuts a batch into shards, and says which rank and context trains on which.

The shards and the order of their sum decide how an update rounds. They follow from a `WorkerLayout`, which a run
keeps, and never from the workers that it has at present.
"""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sockeye_lite.data_io.batching import Pairs, split_evenly
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import Role
from sockeye_lite.training.distributed.communicator import Communicator

_SHARD_TOKENS = 1024  # smaller passes spend a noticeable time outside the matrix products
_COMMON_CORES = 4  # to keep these busy, a shard may have half as many tokens
_FEWEST_SHARDS, _MOST_SHARDS = 2, 64
_THREAD_WORK = 2e7  # multiply-adds of one product, below which a thread would mostly wait to be woken
_FEWEST_TOKENS = 512  # of a shard, which prepares all weights anew, has a gradient, and needs the interpreter


def useful_threads(network: Network, tokens: float) -> int:
    """Returns how many threads can share a typical dense layer's product for so many tokens."""
    sizes = [
        each.size for each in network.parameters.values() if each.role is Role.MATRIX and not is_adapter(each.name)
    ]
    return max(1, int(tokens * statistics.fmean(sizes or [0]) / _THREAD_WORK))


def useful_shards(network: Network, tokens: float, cores: int, *, native: bool) -> int:
    """Returns the shards for a batch of so many target tokens. Where threads can help, they get equal shares."""
    most = min(cores, max(_FEWEST_SHARDS, round(tokens / _FEWEST_TOKENS)))
    if not native or useful_threads(network, _FEWEST_TOKENS) == 1:
        return most
    return max(range(min(_FEWEST_SHARDS, most), most + 1), key=lambda count: (cores - cores % count, count))


@dataclass(frozen=True)
class WorkerLayout:
    """The workers that a run begins on. Each of their contexts stands for one shard."""

    contexts: Sequence[int]  # of each rank
    cores: Sequence[int]  # of each rank
    memory: int | None = None  # the bytes that a rank's passes are split to fit. None: those that it has

    @classmethod
    def gathered(cls, contexts: int, cores: int, communicator: Communicator) -> "WorkerLayout":
        """Returns the layout of all ranks, which each give their own numbers."""
        return cls(communicator.gather_json(contexts), communicator.gather_json(cores))

    @classmethod
    def for_batches(cls, train_iter: BaseParallelSampleIter) -> "WorkerLayout":
        """Returns the layout of --reproducible: a power of two of shards, which follows from the batch size alone."""
        wanted = _largest_batch(train_iter) / _SHARD_TOKENS
        wanted = max(wanted, min(2 * wanted, _COMMON_CORES))
        count = 2 ** round(math.log2(min(max(wanted, _FEWEST_SHARDS), _MOST_SHARDS)))
        return cls([1] * count, [1] * count)

    def of_rank(self, rank: int) -> tuple[int, int]:
        """Returns a rank's contexts and cores. Ranks that the layout did not have take turns."""
        return self.contexts[rank % len(self.contexts)], self.cores[rank % len(self.cores)]

    def operator_threads(self, rank: int) -> int:
        """Returns the threads of each operator. Some of MXNet's own sum in another order on another number."""
        contexts, cores = self.of_rank(rank)
        return cores if contexts == 1 else 1

    def fitted(self, shards_on: Callable[[int], int], members: int) -> "WorkerLayout":
        """Returns the layout in which a member has only as many contexts as `shards_on` gives for its cores."""

        def fit(contexts: int) -> int:
            share = contexts // members
            return contexts if share <= _FEWEST_SHARDS else members * shards_on(share)

        return replace(self, contexts=list(map(fit, self.contexts)))

    def of_member(self, members: int) -> "WorkerLayout":
        """Returns the share of one of an ensemble's members. A small model is fastest on a context of its own."""
        shares = [max(1, contexts // members) for contexts in self.contexts]
        return replace(self, contexts=shares, cores=[n * self.operator_threads(rank) for rank, n in enumerate(shares)])


class Shards:
    """Spreads the shards of a layout over the workers at hand.

    The shards of one of the layout's ranks form a group. A rank takes whole groups, and its contexts work through
    their shards in rounds. On the layout itself, that is one group and one round.
    """

    def __init__(self, layout: WorkerLayout, contexts: int, communicator: Communicator, compresses: bool) -> None:
        self.layout, self._communicator = layout, communicator
        self.count = sum(layout.contexts)
        self.compresses = compresses and self.count > 1
        # A group sends one compressed gradient. If there is only one rank, its contexts are the senders.
        sizes = [1] * self.count if self.compresses and len(layout.contexts) == 1 else layout.contexts
        starts = [0, *itertools.accumulate(sizes)]
        self.groups = [range(*bounds) for bounds in itertools.pairwise(starts)]
        self.groups_by_rank = _runs(len(self.groups), communicator.size)
        self.by_rank = [range(starts[groups.start], starts[groups.stop]) for groups in self.groups_by_rank]
        self.own_groups, self.own = self.groups_by_rank[communicator.rank], self.by_rank[communicator.rank]
        self.contexts = max(1, min(contexts, len(self.own)))  # any further ones are idle
        self.rounds = [self.own[first : first + self.contexts] for first in range(0, len(self.own), self.contexts)]

    def split(self, batch: Pairs) -> dict[int, np.ndarray]:
        """Returns the pair numbers of each of this rank's shards."""
        parts = split_evenly(batch, np.arange(len(batch)), len(self.groups))
        shards = (split_evenly(batch, parts[group], len(self.groups[group])) for group in self.own_groups)
        return dict(zip(self.own, itertools.chain(*shards), strict=True))

    def total(self, scores: np.ndarray) -> np.ndarray:
        """Returns the sum of all ranks' `scores`, which have a row for each shard. Other ranks' rows are zero."""
        total: np.ndarray = self._communicator.sum(scores).sum(axis=0)
        return total


def _runs(size: int, count: int) -> list[range]:
    """Cuts the numbers below `size` into `count` runs of nearly equal length. The first is never empty."""
    bounds = [math.ceil(size * place / count) for place in range(count + 1)]
    return [range(first, end) for first, end in itertools.pairwise(bounds)]


def _largest_batch(train_iter: BaseParallelSampleIter) -> int:
    """Returns its target tokens, or 0 if the iterator does not tell."""
    if not (preview := train_iter.preview()):
        return 0
    pairs, batches = preview
    return max(int(pairs.target.lengths[batch].sum()) + len(batch) for batch in batches)
