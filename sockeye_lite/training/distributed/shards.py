"""Cuts a batch into shards, and says which rank and context trains on which."""

import itertools
import logging
import math

import numpy as np

from sockeye_lite.data_io.batching import split_evenly
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.training.distributed.communicator import Communicator

logger = logging.getLogger(__name__)

_SHARD_TOKENS = 1024  # smaller passes spend a noticeable time outside the matrix products
_COMMON_CORES = 4  # to keep these busy, a shard may have half as many tokens
_FEWEST_SHARDS, _MOST_SHARDS = 2, 64


class Shards:
    """One shard for each context, so the rounding of an update follows the layout."""

    fixed = False

    def __init__(self, contexts: int, communicator: Communicator) -> None:
        self._communicator = communicator
        self.count = contexts * communicator.size
        self.own = range(contexts)  # this rank's
        self.by_context = _runs(self.own, contexts)

    def split(self, batch: Pairs) -> dict[int, np.ndarray]:
        """Returns the pair numbers of each of this rank's shards."""
        own = split_evenly(batch, np.arange(len(batch)), self._communicator.size)[self._communicator.rank]
        return dict(enumerate(split_evenly(batch, own, len(self.own))))

    def total(self, scores: np.ndarray) -> np.ndarray:
        """Returns the sum over all ranks of `scores`, which have a row for each own shard."""
        return self._communicator.sum(scores.sum(axis=0))


class FixedShards(Shards):
    """Shards whose number, a power of two, follows from the batch size alone. Each worker takes a run of them."""

    fixed = True

    def __init__(self, contexts: int, communicator: Communicator, train_iter: BaseParallelSampleIter) -> None:
        self._communicator = communicator
        wanted = _largest_batch(train_iter) / _SHARD_TOKENS
        wanted = max(wanted, min(2 * wanted, _COMMON_CORES))
        self.count = 2 ** round(math.log2(min(max(wanted, _FEWEST_SHARDS), _MOST_SHARDS)))
        self.by_rank = _runs(range(self.count), communicator.size)
        self.own = self.by_rank[communicator.rank]
        self.by_context = _runs(self.own, max(1, min(contexts, len(self.own))))

    def split(self, batch: Pairs) -> dict[int, np.ndarray]:
        shards = split_evenly(batch, np.arange(len(batch)), self.count)
        return {number: shards[number] for number in self.own}

    def total(self, scores: np.ndarray) -> np.ndarray:
        rows = np.zeros((self.count, scores.shape[1]))
        rows[self.own.start : self.own.stop] = scores
        total: np.ndarray = self._communicator.sum(rows).sum(axis=0)  # among the ranks, only zeros are added
        return total


def create_shards(
    contexts: int, communicator: Communicator, train_iter: BaseParallelSampleIter, reproducible: bool
) -> Shards:
    if not reproducible:
        return Shards(contexts, communicator)
    shards = FixedShards(contexts, communicator, train_iter)
    idle = " The further contexts are idle. A larger --batch-size has more." * (
        contexts * communicator.size > shards.count
    )
    logger.info("Reproducible: each batch is cut into %d shards.%s", shards.count, idle)
    return shards


def _runs(numbers: range, count: int) -> list[range]:
    """Cuts `numbers` into `count` runs of nearly equal length. The first is empty only if all are."""
    bounds = [math.ceil(len(numbers) * place / count) for place in range(count + 1)]
    return [numbers[first:end] for first, end in itertools.pairwise(bounds)]


def _largest_batch(train_iter: BaseParallelSampleIter) -> int:
    """Returns its target tokens, or 0 if the iterator does not tell."""
    if not (preview := train_iter.preview()):
        return 0
    pairs, batches = preview
    return max(int(pairs.target.lengths[batch].sum()) + len(batch) for batch in batches)
