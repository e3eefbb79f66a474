"""The training data iterator.

Its batches are a function of data, options, seed and epoch, so a resumed run can seek its position.
"""

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from sockeye_lite.core.seeds import generator
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.data_io.batching import BatchOptions, Bucket, Pairs, describe_buckets, plan_batches
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

# An epoch is shuffled in windows of this many random blocks, which bounds memory. A smaller corpus is one window.
WINDOW_BLOCKS = 512


class BaseParallelSampleIter(Stateful, ABC):
    """An endless source of batches."""

    tokenizers: TokenizerSet | None = None  # what the ids stand for, if that is known

    @abstractmethod
    def next_batch(self) -> Pairs: ...

    @property
    @abstractmethod
    def epochs(self) -> float:
        """How many epochs have been given out. It is a whole number right after an epoch's last batch."""

    def upcoming(self) -> Pairs | None:
        """Returns the very object that `next_batch` will give, if that is known. The iterator does not move."""
        return None

    def mix_lengths(self) -> None:
        """Stops bucketing by length, if the iterator does any."""

    def preview(self) -> tuple[Pairs, list[np.ndarray]] | None:
        """Returns typical pairs and the pair numbers of their batches, if the iterator knows them. It does not move."""
        return None

    def __iter__(self) -> Iterator[Pairs]:
        """Yields the remaining batches of the current epoch."""
        epoch = int(self.epochs)
        while int(self.epochs) == epoch:
            yield self.next_batch()


class ParallelSampleIter(BaseParallelSampleIter):
    """Gives each pair once per epoch. With `weights`, a pair of corpus i comes `weights[i]` times on average."""

    def __init__(
        self,
        corpus: Corpus | Sequence[Corpus],
        options: BatchOptions | None = None,
        *,
        seed: int = 0,
        weights: Sequence[float] | None = None,
    ) -> None:
        self.options = options or BatchOptions()
        self._corpora = [corpus] if isinstance(corpus, Corpus) else list(corpus)
        self.tokenizers = self._corpora[0].tokenizers
        self._seed = seed
        self._blocks = _weighted_blocks(self._corpora, weights or [1] * len(self._corpora))
        self._windows = math.ceil(len(self._blocks) / WINDOW_BLOCKS)
        self._plan: list[np.ndarray] = []
        self._upcoming: tuple[np.ndarray, Pairs] | None = None  # one entry of the plan, and its pairs
        self._enter(window=0)

    @property
    def epochs(self) -> float:
        seen = len(self._pairs) - self._pairs_left[self._cursor]
        return (self._window + seen / len(self._pairs)) / self._windows

    def upcoming(self) -> Pairs:
        numbers = self._plan[self._cursor]
        if not self._upcoming or self._upcoming[0] is not numbers:
            self._upcoming = numbers, self._pairs.take(numbers)
        return self._upcoming[1]

    def next_batch(self) -> Pairs:
        batch = self.upcoming()
        self._cursor += 1
        if self._cursor == len(self._plan):
            self._enter(self._window + 1)
        return batch

    def mix_lengths(self) -> None:
        self._switch_to(dataclasses.replace(self.options, no_bucketing=True))

    def preview(self) -> tuple[Pairs, list[np.ndarray]]:
        pairs = self._load(0)
        return pairs, self._make_plan(0, pairs, np.zeros(len(pairs), bool))

    def bucket_statistics(self) -> list[Bucket]:
        """Returns an epoch's buckets, estimated from the first window, wherever the iterator stands."""
        return describe_buckets(*self.preview(), self.options, self._windows)

    def state_dict(self) -> State:
        return {
            "window": self._window,
            "cursor": self._cursor,
            "spent": np.packbits(self._spent),
            "options": self.options.plain(),
        }

    def load_state_dict(self, state: State) -> None:
        wanted, self.options = self.options, BatchOptions.pick(state["options"])
        self._enter(state["window"], state["spent"])
        self._cursor = state["cursor"]
        self._switch_to(wanted)

    def _switch_to(self, options: BatchOptions) -> None:
        """Plans the rest of the window anew, so that no pair is repeated or skipped."""
        if options != self.options:
            for batch in self._plan[: self._cursor]:
                self._spent[batch] = True
            self.options, self._cursor = options, 0
            self._replan()

    def _enter(self, window: int, spent_bits: np.ndarray | None = None) -> None:
        """Loads and batches a window. Windows count through all epochs.

        `spent_bits` marks the pairs that were given out under earlier batch options.
        """
        self._window, self._cursor = window, 0
        self._pairs = self._load(window)
        size = len(self._pairs)
        self._spent = np.zeros(size, bool) if spent_bits is None else np.unpackbits(spent_bits, count=size).astype(bool)
        self._replan()

    def _replan(self) -> None:
        self._plan = self._make_plan(self._window, self._pairs, self._spent)
        self._pairs_left = [*itertools.accumulate(map(len, reversed(self._plan)), initial=0)][::-1]  # at each cursor

    def _make_plan(self, window: int, pairs: Pairs, spent: np.ndarray) -> list[np.ndarray]:
        random = generator(self._seed, "batches", window)
        order = random.permutation(len(pairs))
        return plan_batches(pairs, order[~spent[order]], self.options, random)

    def _load(self, window: int) -> Pairs:
        epoch, place = divmod(window, self._windows)
        order = generator(self._seed, "blocks", epoch).permutation(len(self._blocks))
        random = generator(self._seed, "shares", window)
        parts = []
        for corpus, number, share in self._blocks[np.sort(np.array_split(order, self._windows)[place])]:
            block = self._corpora[int(corpus)].block(int(number))
            parts.append(
                block if share == 1 else block.take(random.permutation(len(block))[: math.ceil(share * len(block))])
            )
        return Pairs.join(parts)


def _weighted_blocks(corpora: Sequence[Corpus], weights: Sequence[float]) -> np.ndarray:
    """Returns rows of (corpus, block, share of its pairs). A weight of 2.5 lists a block twice whole and once half."""
    rows = []
    for number, (corpus, weight) in enumerate(zip(corpora, weights, strict=True)):
        for repeat in range(math.ceil(weight)):
            rows.append(
                np.stack(np.broadcast_arrays(number, np.arange(corpus.blocks), min(1.0, weight - repeat)), axis=1)
            )
    return np.concatenate(rows)
