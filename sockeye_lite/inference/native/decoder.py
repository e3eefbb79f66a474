"""The native twin of `IncrementalDecoder`, for a search that runs in Python and for scoring.

Shapes: H active hypotheses, V vocabulary size, L the longest source.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.inference.native.library import Handle, int32
from sockeye_lite.inference.native.transformer import NativeTransformer
from sockeye_lite.model.collator import Feed
from sockeye_lite.tokenization.vocab import SpecialIds

_CANDIDATE = np.dtype([("score", np.float32), ("id", np.int32)])


class NativeEnsemble:
    """One model or several, with the sources of a call. The arguments are those of `IncrementalDecoder`."""

    def __init__(
        self,
        models: Sequence[NativeTransformer],
        sources: Sequence[Feed],
        *,
        log_linear: bool = False,
        temperature: float = 1,
        aligned: bool = False,
        excluded: Sequence[int] = (),
    ) -> None:
        self.source_lengths: np.ndarray = sources[0]["source"].lengths
        self.aligned = aligned
        arrays = [_source_arrays(source) for source in sources]
        members = [
            (model.handle.pointer.value, ids.ctypes.data, spans.ctypes.data)
            for model, (ids, spans) in zip(models, arrays, strict=True)
        ]
        settings = {"log_linear": log_linear, "temperature": temperature, "aligned": aligned, "excluded": [*excluded]}
        self.handle = Handle("ensemble", np.array(members, np.uintp), len(models), settings, uses=([*models], arrays))

    def start(self) -> Handle:
        """Encodes all sources as one batch."""
        return Handle("batch", self.handle, len(self.source_lengths))


def _source_arrays(source: Feed) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids (tokens, 1 + factors), and each sentence's first row and length."""
    names = itertools.takewhile(source.__contains__, map("source_ids.{}".format, itertools.count()))
    ids, packing = np.stack([source[name] for name in names], axis=1), source["source"]
    return int32(ids), int32(np.stack([packing.starts, packing.lengths], axis=1))


def token_nll(model: NativeTransformer, pairs: Feed) -> np.ndarray:
    """Returns -ln p of each label, for a result of `Collator.pairs`."""
    nll = np.empty(len(pairs["labels"]), np.float32)
    inputs = map(int32, (pairs["target"].lengths, pairs["previous_ids"], pairs["labels"]))
    NativeEnsemble([model], [pairs]).start()("score", *inputs, nll)
    return nll


class NativeDecoder:
    """Encodes a batch of sources once. Each call then scores the next token, and moves the decoder's state on."""

    def __init__(self, ensemble: NativeEnsemble, special: SpecialIds, vocab_size: int) -> None:
        self.special, self.vocab_size = special, vocab_size
        self.alignment: np.ndarray | None = None  # the first model's attention weights (H, L) in the latest step
        self._ensemble, self._batch = ensemble, ensemble.start()

    def top_k(self, active: ActiveHypotheses, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the k largest log-probabilities (H, k), their ids, and the log-probability of </s> (H,)."""
        best, eos_scores = np.empty((len(active.ids), k), _CANDIDATE), np.empty(len(active.ids), np.float32)
        self._step("top_k", active, k, best, self.special.eos, eos_scores)
        return best["score"].copy(), best["id"].copy(), eos_scores

    def log_probabilities(self, active: ActiveHypotheses) -> np.ndarray:
        """Returns the log-probabilities of all tokens, (H, V)."""
        return self._scores(active, normalized=True)

    def logits(self, active: ActiveHypotheses) -> np.ndarray:
        """Returns the logits of all tokens, (H, V)."""
        return self._scores(active, normalized=False)

    def completed(self, results: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        return results

    def _scores(self, active: ActiveHypotheses, *, normalized: bool) -> np.ndarray:
        scores = np.empty((len(active.ids), self.vocab_size), np.float32)
        self._step("scores", active, normalized, scores)
        return scores

    def _step(self, action: str, active: ActiveHypotheses, *arguments: object) -> None:
        self._batch(action, int32(active.parents), int32(active.ids[:, -1]), len(active.ids), *arguments)
        if self._ensemble.aligned:
            self.alignment = np.zeros((len(active.ids), self._ensemble.source_lengths.max()), np.float32)
            self._batch("alignment", self.alignment, self.alignment.shape[1])
