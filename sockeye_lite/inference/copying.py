"""Incremental decoding for models that copy. A sentence's own unknown tokens extend the vocabulary.

Shapes: H active hypotheses, C candidates for each, V the size of the extended vocabulary, L the longest active source.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from sockeye_lite.core.backend import NDArray, Symbol, mx, to_device
from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.inference.incremental import IncrementalDecoder, Member
from sockeye_lite.model.collator import Feed
from sockeye_lite.model.copy_ids import NOTHING, CopyableTokens
from sockeye_lite.model.interfaces import Step, StepOutput
from sockeye_lite.model.pointer import IMPOSSIBLE
from sockeye_lite.model.replica import Replica
from sockeye_lite.tokenization.vocab import SpecialIds


class _CopyingMember(Member):
    def __init__(
        self, replica: Replica, source: Feed, special: SpecialIds, aligned: bool, offsets: np.ndarray | None
    ) -> None:
        assert replica.network.pointer
        self._pointer, self._unk = replica.network.pointer, special.unk
        self._copyable: CopyableTokens = source["copyable"]
        self._known = replica.network.config.data.target_vocab_size
        self._added = max(map(len, self._copyable.extensions))
        super().__init__(replica, source, special, aligned, offsets)

    def step(self, active: ActiveHypotheses, top_k: int | None = None) -> list[NDArray]:
        """Returns logits (H, V) whose softmax is the mixture of generating and copying."""
        generated, copied = super().step(active)
        logits = np.pad(generated.asnumpy(), ((0, 0), (0, self._added)), constant_values=IMPOSSIBLE)
        ids = self._copyable.ids[active.row_sentences]
        rows, places = (ids != NOTHING).nonzero()
        np.logaddexp.at(logits, (rows, ids[rows, places]), copied.asnumpy()[rows, places])
        return [to_device(logits, generated.context)]

    def _feed(self, active: ActiveHypotheses) -> Feed:
        last_ids = active.ids[:, -1]
        return super()._feed(active) | {
            "last_ids": np.where(last_ids < self._known, last_ids, np.int32(self._unk)),
            "copy_previous": self._copyable.shares(active.row_sentences, last_ids),
        }

    def _more_constants(self, memory: Symbol) -> list[Symbol]:
        return self._pointer.start(memory)

    def _decode(
        self, embedded: Symbol, constants: list[Symbol], step: Step, top_k: int | None
    ) -> tuple[list[Symbol], StepOutput]:
        """Its scores are the output layer's logits, and on the same scale those of each place in the source, (H, L)."""
        *constants, keys, values = constants
        embedded = self._pointer.read(embedded, step.hypotheses, values, step.source)
        (logits,), output = super()._decode(embedded, constants, step, None)
        generate, copy = self._pointer(output.hidden, step.hypotheses, keys, step.source)
        normalizers = self._network.ops.top_k(logits, 1)[2]
        return [logits, mx.sym.broadcast_add(copy, normalizers - generate)], output


class CopyingDecoder(IncrementalDecoder):
    """All sentences get as many added ids as the one that needs most. Those that a sentence lacks score -inf."""

    member_type = _CopyingMember

    def __init__(self, replicas: Sequence[Replica], sources: Sequence[Feed], *arguments: Any, **keywords: Any) -> None:
        super().__init__(replicas, sources, *arguments, **keywords)
        self._extensions: list[dict[str, int]] = sources[0]["copyable"].extensions
        self._sizes = self.vocab_size + np.array(list(map(len, self._extensions)))
        self.vocab_size, self._ranks_in_graph = int(self._sizes.max()), False

    def top_k(self, active: ActiveHypotheses, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores, ids, eos_scores = super().top_k(active, k)
        return self._without_padding(active, scores, ids), ids, eos_scores

    def log_probabilities(self, active: ActiveHypotheses) -> np.ndarray:
        return self._without_padding(active, super().log_probabilities(active), np.arange(self.vocab_size))

    def logits(self, active: ActiveHypotheses) -> np.ndarray:
        return self._without_padding(active, super().logits(active), np.arange(self.vocab_size))

    def _without_padding(self, active: ActiveHypotheses, scores: np.ndarray, ids: np.ndarray) -> np.ndarray:
        scores[ids >= self._sizes[active.row_sentences, None]] = -np.inf
        return scores

    def completed(self, results: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Tells each sentence's hypotheses the text of its added ids."""
        return [
            [dataclasses.replace(each, copied={number: text for text, number in added.items()}) for each in nbest]
            for nbest, added in zip(results, self._extensions, strict=True)
        ]
