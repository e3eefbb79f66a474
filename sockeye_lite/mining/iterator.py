"""A training data iterator whose epochs also hold the pairs that were last mined."""

from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.stateful import State
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.iterator import ParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.mining.collection import ComparableText
from sockeye_lite.mining.margins import NO_LINKS, Links


class ComparableIter(ParallelSampleIter):
    """Its state holds the mined pairs, since the weights that found them are gone when a run resumes."""

    def __init__(
        self,
        corpora: Sequence[Corpus],
        text: ComparableText,
        options: BatchOptions,
        *,
        seed: int,
        weights: Sequence[float],
    ) -> None:
        self.parallel, self.text, self.mined = corpora[0], text, NO_LINKS
        super().__init__(corpora, options, seed=seed, weights=weights)

    def replace_mined(self, mined: Links) -> None:
        """Takes other pairs from now on. Call it only between two epochs."""
        self.mined = mined
        self._enter(self._window)

    def _load(self, window: int) -> Pairs:
        own = np.arange(window % self._windows, len(self.mined.values), self._windows)
        return Pairs.join([super()._load(window), self.text.pairs(self.mined.take(own))])

    def state_dict(self) -> State:
        return {**super().state_dict(), "mined": self.mined._asdict()}

    def load_state_dict(self, state: State) -> None:
        self.mined = Links(**{name: np.array(array) for name, array in state["mined"].items()})
        super().load_state_dict(state)
