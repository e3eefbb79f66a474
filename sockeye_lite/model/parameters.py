"""Parameters: their names and shapes, which need no MXNet, and their first values."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.seeds import generator
from sockeye_lite.ops import Operators


class Role(enum.IntEnum):
    MATRIX = enum.auto()  # (outputs, inputs, ...), inside the network
    TABLE = enum.auto()  # one row per word or position
    VECTOR = enum.auto()  # biases and gains


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    role: Role
    fill: Callable[[tuple[int, ...]], np.ndarray] | None = None  # None: random
    orthogonal: bool = False  # if random: with orthogonal columns

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def symbol(self) -> Symbol:
        return mx.sym.var(self.name, shape=self.shape)


@dataclass(frozen=True)
class Scope:
    """A place in a network, such as `encoder.layers.0.`. `scope / "ffn"` is a place within it."""

    ops: Operators
    parameters: dict[str, Parameter]
    prefix: str = ""

    def __truediv__(self, name: str | int) -> "Scope":
        return Scope(self.ops, self.parameters, f"{self.prefix}{name}.")

    def matrix(self, name: str, *shape: int, orthogonal: bool = False) -> Parameter:
        return self._add(Parameter(self.prefix + name, shape, Role.MATRIX, orthogonal=orthogonal))

    def table(self, name: str, rows: int, width: int) -> Parameter:
        return self._add(Parameter(self.prefix + name, (rows, width), Role.TABLE))

    def vector(self, name: str, size: int, fill: Callable[[tuple[int, ...]], np.ndarray] = np.zeros) -> Parameter:
        return self._add(Parameter(self.prefix + name, (size,), Role.VECTOR, fill))

    def _add(self, parameter: Parameter) -> Parameter:
        if parameter.name in self.parameters:
            raise ValueError(f"The parameter {parameter.name} is declared twice.")
        self.parameters[parameter.name] = parameter
        return parameter


@dataclass(frozen=True)
class InitOptions(Options):
    """Initial weights"""

    weight_init: str = option(
        "xavier",
        "small draws matrices with deviation sqrt(2 / (5 x shorter side)) and embeddings with 1 / sqrt(width).",
        choices=("xavier", "uniform", "small"),
    )
    weight_init_scale: float = option(3.0, "Xavier's magnitude, or the bound of uniform.", above=0)
    weight_init_xavier_factor_type: str = option("avg", "The fan that scales Xavier.", choices=("in", "out", "avg"))


def initial_value(parameter: Parameter, options: InitOptions, seed: int) -> np.ndarray:
    """Depends on the parameter's own name and shape, and on no other parameter."""
    if parameter.fill:
        return parameter.fill(parameter.shape)
    random = generator(seed, parameter.name)
    if parameter.orthogonal:
        return (np.linalg.qr(random.standard_normal(parameter.shape))[0] * math.sqrt(2)).astype(np.float32)
    fan_in, fan_out = parameter.size // parameter.shape[0], parameter.size // parameter.shape[1]
    if options.weight_init == "small":
        variance = 1 / fan_in if parameter.role is Role.TABLE else 2 / (5 * min(fan_in, fan_out))
        return random.standard_normal(parameter.shape, np.float32) * math.sqrt(variance)
    fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[options.weight_init_xavier_factor_type]
    bound = math.sqrt(options.weight_init_scale / fan) if options.weight_init == "xavier" else options.weight_init_scale
    return (2 * random.random(parameter.shape, np.float32) - 1) * bound
