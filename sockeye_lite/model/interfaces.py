"""The `Encoder` and `Decoder` interfaces. Shapes: S source rows, T target rows, B sentences, H hypotheses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.options import Options
from sockeye_lite.core.plugins import Registry
from sockeye_lite.model.parameters import Scope
from sockeye_lite.ops import Rows


@dataclass(frozen=True)
class StackConfig:
    """The settings from which an encoder or a decoder is built."""

    options: Any  # of its class's `options_type`
    layers: int
    embedding_width: int
    max_length: int  # with the sentence marker
    guided: bool = False  # the attention that it gives as the alignment has been trained to be one


class Stack(ABC):
    """What encoders and decoders have in common."""

    options_type: ClassVar[type[Options]] = Options
    # The options that --dropout sets to its value. All others with "dropout" in their names become 0.
    main_dropouts: ClassVar[tuple[str, ...]] = ()
    # True if the graph depends on the longest sentence, which `Rows.longest` then gives.
    unrolled: bool = False

    width: int  # of the output

    @classmethod
    def embedding_width(cls, options: Any, side: int) -> int | None:
        """Returns the width that its input must have, or None if any will do. `side` is 0 in encoders, 1 in decoders.

        Concatenated source factors may come on top, as in Sockeye. `StackConfig.embedding_width` includes them.
        """
        return None


class Encoder(Stack):
    @abstractmethod
    def __init__(self, scope: Scope, side: StackConfig) -> None: ...

    @abstractmethod
    def __call__(self, embedded: Symbol, source: Rows) -> Symbol:
        """Encodes embeddings (S, embedding width) into the memory (S, width), which the decoder attends to."""


@dataclass(frozen=True)
class Step:
    """The inputs of one decoding step. The hypotheses of each active sentence lie in consecutive rows."""

    source: Rows  # the active sentences' rows among all S
    hypotheses: Rows  # one "sentence" per active sentence, with a row for each of its hypotheses
    parents: Symbol  # (H,): the row of the previous state that each hypothesis continues
    position: Symbol  # (1,): how many tokens precede this one
    aligned: bool  # whether the attention weights are wanted

    def follow(self, state: Symbol) -> Symbol:
        """Reorders a part of the previous step's state, so that it has a row for each present hypothesis."""
        return mx.sym.take(state, self.parents)


@dataclass(frozen=True)
class StepOutput:
    hidden: Symbol  # (H, width)
    state: list[Symbol]  # each (H, ...)
    alignment: Symbol | None = None  # (H, longest active source), if `Step.aligned`


class Decoder(Stack):
    """A decoder runs on whole targets in training, and incrementally in a search. Both give the same result."""

    # Whether a call leaves in `target.taps[ALIGNMENT]` the weights (T, longest source) that its steps give one by one.
    taps_alignment: ClassVar[bool] = False

    @abstractmethod
    def __init__(self, scope: Scope, side: StackConfig, memory_width: int) -> None: ...

    @abstractmethod
    def __call__(self, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Symbol:
        """Decodes whole targets with teacher forcing: (T, embedding width) to (T, width)."""

    @abstractmethod
    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        """Returns the constants of a search, such as the encoder's keys and values, and the initial decoder state.

        Each part of the state is (B, ...).
        """

    @abstractmethod
    def step(self, embedded: Symbol, constants: list[Symbol], state: list[Symbol], step: Step) -> StepOutput:
        """Decodes one token per hypothesis, from (H, embedding width). `Step.follow` reorders the given state."""


ENCODERS: Registry[type[Encoder]] = Registry("encoder")
DECODERS: Registry[type[Decoder]] = Registry("decoder")
