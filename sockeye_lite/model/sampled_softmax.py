"""The sampled softmax: an update computes the output layer for a part of the vocabulary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.pairs import Pairs

_SIZE_STEP = 64  # each size needs a graph of its own, so there are few


@dataclass(frozen=True)
class SampledVocab:
    """All target tokens of a batch, and a uniform sample of the others as negatives."""

    ids: np.ndarray  # (N,), rising
    log_weights: np.ndarray  # (N,): ln of how many tokens each stands for, which makes the softmax's sum unbiased

    @classmethod
    def draw(
        cls, batch: Pairs, vocab_size: int, added_labels: int | Sequence[int], samples: int, seed: int
    ) -> "SampledVocab | None":
        """Draws at least `samples` negatives, or returns None if that leaves no token out. `added_labels` hold </s>."""
        used = np.zeros(vocab_size, bool)
        used[batch.target.ids[:, 0]] = used[np.array(added_labels)] = True
        own, others = np.flatnonzero(used), np.flatnonzero(~used)
        count = math.ceil((len(own) + samples) / _SIZE_STEP) * _SIZE_STEP - len(own)
        if count >= len(others):
            return None
        ids = np.union1d(own, generator(seed, "shortlist").permutation(others)[:count])
        log_weights = np.where(used[ids], 0, math.log(len(others) / count))
        return cls(ids.astype(np.int32), log_weights.astype(np.float32))

    def index_of(self, labels: np.ndarray) -> np.ndarray:
        """Returns where each label stands in `ids`."""
        return np.searchsorted(self.ids, labels).astype(np.int32)
