"""Incremental decoding: runs one model, or an ensemble, one token at a time.

Shapes: H active hypotheses, V the size of the (extended) vocabulary, L the longest source that is still decoded.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sockeye_lite.core.backend import NDArray, Symbol, mx, to_device
from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.model.copying import IMPOSSIBLE, NOTHING, CopyableTokens
from sockeye_lite.model.heads import Feed
from sockeye_lite.model.interfaces import Step
from sockeye_lite.model.replica import Replica
from sockeye_lite.ops import Packing, Rows
from sockeye_lite.ops.lattice import Cells
from sockeye_lite.tokenization.vocab import SpecialIds

_EXCLUDED_LOGIT = -1e9


class Member:
    """One model's encoder output and decoder state for a batch."""

    def __init__(
        self, replica: Replica, source: Feed, special: SpecialIds, aligned: bool, offsets: np.ndarray | None
    ) -> None:
        """`offsets` (V,) are added to the logits."""
        self._offsets = offsets
        self._replica, self._network, self._eos_id, self._aligned = replica, replica.network, special.eos, aligned
        self._source: Packing = source["source"]
        self._active_source = self._source
        self._longest = self._network.unrolled_lengths(source)[0]
        groups = replica.run_groups(("start", self._longest), self._build_start, source)
        self._arrays = dict(zip(("constant", "state", "head_constant", "head_state"), groups, strict=True))
        self.alignment: np.ndarray | None = None  # (H, L), of the latest step

    def step(self, active: ActiveHypotheses, top_k: int | None = None) -> list[NDArray]:
        """Returns the next token's logits (H, V) or, with `top_k`, the results of `Logits.top_k`."""
        key, build = ("step", self._aligned, self._offsets is None, top_k), functools.partial(self._build_step, top_k)
        groups = self._replica.run_groups(key, build, self._feed(active))
        scores, self._arrays["state"], self._arrays["head_state"], alignment = groups
        self.alignment = alignment[0].asnumpy() if alignment else None
        return scores

    def _feed(self, active: ActiveHypotheses) -> Feed:
        if len(active.sentences) < len(self._active_source.lengths):
            self._active_source = self._source.select(active.sentences)
        return {
            "source": self._active_source,
            "hypotheses": Packing(active.counts, step=active.length),
            "parents": active.parents.astype(np.int32),
            "last_ids": active.ids[:, -1],
            "logit_offsets": self._offsets,
            "position": np.array([active.length], np.float32),
            **{f"{name}.{n}": array for name, arrays in self._arrays.items() for n, array in enumerate(arrays)},
        }

    def _build_start(self) -> Sequence[list[Symbol]]:
        return self._network.start(Rows("source", longest=self._longest))

    def _build_step(self, top_k: int | None) -> Sequence[list[Symbol]]:
        var, network = mx.sym.var, self._network
        step = Step(Rows("source"), Rows("hypotheses"), var("parents"), var("position"), self._aligned)
        groups = ([var(f"{name}.{number}") for number in range(len(arrays))] for name, arrays in self._arrays.items())
        output, scores, head_state = network.step(step, *groups)
        logits = network.head(output.hidden)
        if self._offsets is not None:
            logits = dataclasses.replace(logits, bias=logits.bias + var("logit_offsets"))
        ranked = logits.top_k(top_k, self._eos_id) if top_k else scores(logits)
        return ranked, output.state, head_state, [] if output.alignment is None else [output.alignment]


class IncrementalDecoder:
    """Encodes a batch of sources once. Each call then scores the next token, and moves the decoder's state on."""

    def __init__(
        self,
        replicas: Sequence[Replica],
        sources: Sequence[Feed],
        special: SpecialIds,
        *,
        log_linear: bool,
        temperature: float,
        aligned: bool,
        excluded: Sequence[int] = (),
    ) -> None:
        """Takes a replica and the result of `Collator.source` for each model, and the target's special ids.

        The ids in `excluded` are left out of each model's softmax.
        """
        self._replica, self._log_linear, self._temperature = replicas[0], log_linear, temperature
        self.special = special
        self.vocab_size = replicas[0].network.config.data.target_vocab_size
        offsets = None
        if excluded:
            offsets = np.zeros(self.vocab_size, np.float32)
            offsets[list(excluded)] = _EXCLUDED_LOGIT
        self._members = [
            (_PointingMember if replica.network.head.points else Member)(replica, source, special, aligned, offsets)
            for replica, source in zip(replicas, sources, strict=True)
        ]
        self._ranks_in_graph = len(replicas) == 1 and temperature == 1

    @property
    def alignment(self) -> np.ndarray | None:
        """The first model's attention weights (H, L) in the latest step, if they are wanted."""
        return self._members[0].alignment

    def top_k(self, active: ActiveHypotheses, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the k largest log-probabilities (H, k), their ids, and the log-probability of </s> (H,)."""

        def build() -> Symbol:
            return mx.sym.Group(self._replica.network.ops.top_k_and_eos(mx.sym.var("logits"), k, self.special.eos))

        if self._ranks_in_graph:
            results = self._members[0].step(active, k)
        else:
            results = self._replica.run(("top_k", k), build, {"logits": self._logits(active)})
        scores, ids, eos_scores = (each.asnumpy() for each in results)
        return scores, ids, eos_scores[:, 0]

    def log_probabilities(self, active: ActiveHypotheses) -> np.ndarray:
        """Returns the log-probabilities of all tokens, (H, V)."""
        values: np.ndarray = mx.nd.log_softmax(self._logits(active)).asnumpy()
        return values

    def logits(self, active: ActiveHypotheses) -> np.ndarray:
        """Returns the logits of all tokens, (H, V)."""
        values: np.ndarray = self._logits(active).asnumpy()
        return values

    def completed(self, results: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Returns the results of a search, with anything that only the decoder knows of them."""
        return results

    def _logits(self, active: ActiveHypotheses) -> NDArray:
        members = [member.step(active)[0] for member in self._members]
        if self._temperature != 1:
            members = [logits / self._temperature for logits in members]
        if len(members) == 1:
            return members[0]
        if self._log_linear:
            return mx.nd.add_n(*members) / len(members)
        mixture = mx.nd.log(mx.nd.add_n(*map(mx.nd.softmax, members)) + math.exp(-80))
        if self._temperature >= 1:
            return mixture
        # Probabilities underflow at a low temperature, but their order still counts once the best token is banned.
        return mx.nd.where(mixture > -60, mixture, _log_sum_exp([mx.nd.log_softmax(each) for each in members]))


def _log_sum_exp(arrays: Sequence[NDArray]) -> NDArray:
    largest = functools.reduce(mx.nd.maximum, arrays)
    return largest + mx.nd.log(mx.nd.add_n(*(mx.nd.exp(each - largest) for each in arrays)))


class _PointingMember(Member):
    def __init__(
        self, replica: Replica, source: Feed, special: SpecialIds, aligned: bool, offsets: np.ndarray | None
    ) -> None:
        self._unk = special.unk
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
        last_ids, feed = active.ids[:, -1], super()._feed(active)
        return feed | {
            "cells": Cells(feed["source"], feed["hypotheses"]),
            "copy_generable": (last_ids < self._known).astype(np.float32)[:, None],
            "last_ids": np.where(last_ids < self._known, last_ids, np.int32(self._unk)),
            "copy_previous": self._copyable.shares(active.row_sentences, last_ids),
        }


class PointingDecoder(IncrementalDecoder):
    """All sentences get as many added ids as the one that needs most. Those that a sentence lacks score -inf."""

    def __init__(self, replicas: Sequence[Replica], sources: Sequence[Feed], *arguments: Any, **keywords: Any) -> None:
        super().__init__(replicas, sources, *arguments, **keywords)
        self._extensions: list[dict[str, int]] = next(
            each["copyable"] for each in sources if "copyable" in each
        ).extensions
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
