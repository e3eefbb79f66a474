"""What an architecture implements. Shapes: S source rows, T target rows, B sentences, H hypotheses."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.options import Options
from sockeye_lite.core.registry import Registry
from sockeye_lite.model.parameters import Scope
from sockeye_lite.ops import Rows


@dataclass(frozen=True)
class Side:
    """What an encoder or a decoder is built from."""

    options: Any  # of its class's `options_type`
    layers: int
    embedding_width: int
    max_length: int  # with the sentence marker


class Coder(ABC):
    options_type: ClassVar[type[Options]] = Options
    # The options that --dropout sets to its value. All others with "dropout" in their names become 0.
    main_dropouts: ClassVar[tuple[str, ...]] = ()
    # True if the graph depends on the longest sentence, which `Rows.longest` then gives.
    unrolled: bool = False

    width: int  # of the output

    @classmethod
    def embedding_width(cls, options: Any, side: int) -> int | None:
        """The width that its input must have, if it needs a certain one. `side` is 0 for encoders, 1 for decoders.

        Concatenated source factors may come on top, as in Sockeye. `Side.embedding_width` includes them.
        """
        return None


class Encoder(Coder):
    @abstractmethod
    def __init__(self, scope: Scope, side: Side) -> None: ...

    @abstractmethod
    def __call__(self, embedded: Symbol, source: Rows) -> Symbol:
        """(S, embedding width) to the memory (S, width)."""


@dataclass(frozen=True)
class Step:
    """One step of a search. The hypotheses of each live sentence, one or more, lie in consecutive rows."""

    source: Rows  # the live sentences' rows among all S
    hypotheses: Rows  # one "sentence" per live sentence, with a row for each of its hypotheses
    parents: Symbol  # (H,): the row of the previous state that each hypothesis continues
    position: Symbol  # (1,): how many tokens precede this one
    aligned: bool  # whether the attention weights are wanted

    def follow(self, state: Symbol) -> Symbol:
        return mx.sym.take(state, self.parents)


@dataclass(frozen=True)
class StepOutput:
    hidden: Symbol  # (H, width)
    state: list[Symbol]  # each (H, ...)
    alignment: Symbol | None = None  # (H, longest live source), if `Step.aligned`


class Decoder(Coder):
    """`step` gives, token by token, what `__call__` gives at once."""

    @abstractmethod
    def __init__(self, scope: Scope, side: Side, memory_width: int) -> None: ...

    @abstractmethod
    def __call__(self, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Symbol:
        """(T, embedding width) to (T, width)."""

    @abstractmethod
    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        """What all steps read and none changes, and the first state, each of its parts (B, ...)."""

    @abstractmethod
    def step(self, embedded: Symbol, constants: list[Symbol], state: list[Symbol], step: Step) -> StepOutput:
        """Takes (H, embedding width). The state's rows are the previous step's: see `Step.parents`."""


ENCODERS: Registry[type[Encoder]] = Registry("encoder")
DECODERS: Registry[type[Decoder]] = Registry("decoder")
