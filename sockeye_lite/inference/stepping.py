"""Runs one model, or an ensemble, token by token. Shapes: H hypotheses, V vocabulary size, L longest live source."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.backend import NDArray, Symbol, mx
from sockeye_lite.data_io.pairs import Sentences
from sockeye_lite.model.interfaces import Step
from sockeye_lite.model.network import Feed
from sockeye_lite.model.replica import Replica
from sockeye_lite.ops import Packing, Rows


@dataclass(frozen=True)
class Hypotheses:
    """The live ones, sentence by sentence."""

    sentences: np.ndarray  # those that have any
    counts: np.ndarray  # how many each of these has
    parents: np.ndarray  # (H,): their rows in the previous step, and at first their sentences
    last_ids: np.ndarray  # (H,)
    length: int


class _Decoding:
    """One model's cached encoder output and decoder state."""

    def __init__(self, replica: Replica, source: Sentences, aligned: bool) -> None:
        self._replica, self._network, self._aligned = replica, replica.network, aligned
        feed = self._network.source_feed(source)
        self._source: Packing = feed["source"]
        self._live_source = self._source
        self._longest = self._network.unrolled_lengths(feed)[0]
        self._constants, self._state = replica.run_groups(("start", self._longest), self._build_start, feed)
        self.alignment: np.ndarray | None = None  # (H, L), of the latest step

    def step(self, live: Hypotheses, best: int | None = None) -> list[NDArray]:
        """The logits (H, V) or, if only the `best` few are wanted, the results of `Network.best_tokens`."""
        if len(live.sentences) < len(self._live_source.lengths):
            self._live_source = self._source.select(live.sentences)
        feed: Feed = {
            "source": self._live_source,
            "hypotheses": Packing(live.counts, step=live.length),
            "parents": live.parents.astype(np.int32),
            "last_ids": live.last_ids.astype(np.int32),
            "position": np.array([live.length], np.float32),
            **{f"constant.{number}": array for number, array in enumerate(self._constants)},
            **{f"state.{number}": array for number, array in enumerate(self._state)},
        }
        key, build = ("step", self._aligned, best), functools.partial(self._build_step, best)
        scores, self._state, alignment = self._replica.run_groups(key, build, feed)
        self.alignment = alignment[0].asnumpy() if alignment else None
        return scores

    def _build_start(self) -> Sequence[list[Symbol]]:
        source = Rows("source", longest=self._longest)
        return self._network.decoder.start(self._network.encode(source), source)

    def _build_step(self, best: int | None) -> Sequence[list[Symbol]]:
        var = mx.sym.var
        step = Step(Rows("source"), Rows("hypotheses"), var("parents"), var("position"), self._aligned)
        output = self._network.decoder.step(
            self._network.embed_target(var("last_ids"), step.hypotheses),
            [var(f"constant.{number}") for number in range(len(self._constants))],
            [var(f"state.{number}") for number in range(len(self._state))],
            step,
        )
        return (
            self._network.best_tokens(output.hidden, best) if best else [self._network.logits(output.hidden)],
            output.state,
            [] if output.alignment is None else [output.alignment],
        )


class Stepper:
    def __init__(
        self,
        replicas: Sequence[Replica],
        sources: Sequence[Sentences],
        *,
        log_linear: bool,
        temperature: float,
        aligned: bool,
    ) -> None:
        """Takes one replica per model, and the same sentences in each model's source vocabulary."""
        self._decodings = [
            _Decoding(replica, source, aligned) for replica, source in zip(replicas, sources, strict=True)
        ]
        self._replica, self._log_linear, self._temperature = replicas[0], log_linear, temperature
        self.words = replicas[0].network.config.data.target_vocab_size

    @property
    def alignment(self) -> np.ndarray | None:
        """The first model's attention weights (H, L) in the latest step, if they are wanted."""
        return self._decodings[0].alignment

    def best_tokens(self, live: Hypotheses, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The best log-probabilities (H, count), their ids, and the log-probability of </s> (H,)."""

        def build() -> Symbol:
            return mx.sym.Group(self._replica.network.ops.top_k_and_eos(mx.sym.var("logits"), count, C.EOS_ID))

        if len(self._decodings) == 1 and self._temperature == 1:
            results = self._decodings[0].step(live, count)
        else:
            results = self._replica.run(("best", count), build, {"logits": self._logits(live)})
        best, ids, ending = (each.asnumpy() for each in results)
        return best, ids, ending[:, 0]

    def log_probabilities(self, live: Hypotheses) -> np.ndarray:
        """(H, V)."""
        values: np.ndarray = mx.nd.log_softmax(self._logits(live)).asnumpy()
        return values

    def _logits(self, live: Hypotheses) -> NDArray:
        members = [decoding.step(live)[0] for decoding in self._decodings]
        if self._temperature != 1:
            members = [logits / self._temperature for logits in members]
        if len(members) == 1:
            return members[0]
        if self._log_linear:
            return mx.nd.add_n(*members) / len(members)
        return mx.nd.log(mx.nd.add_n(*map(mx.nd.softmax, members)) + math.exp(-80))
