"""Sampled softmax: an update scores its labels against a shortlist, not the whole vocabulary."""

import math
from dataclasses import dataclass

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.pairs import Pairs

_SIZE_STEP = 64  # each size needs a graph of its own, so there are few


@dataclass(frozen=True)
class Shortlist:
    """All the target words of a batch, and a uniform sample of the others."""

    words: np.ndarray  # (N,), rising
    log_weights: np.ndarray  # (N,): ln of how many words each stands for, which makes the softmax's sum unbiased

    @classmethod
    def draw(cls, batch: Pairs, vocab_size: int, samples: int, seed: int) -> "Shortlist | None":
        """Draws at least `samples` words. None if that would leave no word out."""
        used = np.zeros(vocab_size, bool)
        used[batch.target.ids[:, 0]] = used[C.EOS_ID] = True
        own, others = np.flatnonzero(used), np.flatnonzero(~used)
        count = math.ceil((len(own) + samples) / _SIZE_STEP) * _SIZE_STEP - len(own)
        if count >= len(others):
            return None
        words = np.union1d(own, generator(seed, "shortlist").permutation(others)[:count])
        log_weights = np.where(used[words], 0, math.log(len(others) / count))
        return cls(words.astype(np.int32), log_weights.astype(np.float32))

    def places(self, labels: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.words, labels).astype(np.int32)
