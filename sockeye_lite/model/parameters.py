"""Parameters: their names and shapes, which need no MXNet, and their initial values."""

import enum
import math
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.seeds import generator
from sockeye_lite.model.adapters import AdapterOptions, is_adapter
from sockeye_lite.model.probes import Probe, UnitSetting
from sockeye_lite.ops import Operators

Fill = Callable[[tuple[int, ...]], np.ndarray]  # makes an initial value of a shape


class Role(enum.IntEnum):
    MATRIX = enum.auto()  # (outputs, inputs, ...), inside the network
    TABLE = enum.auto()  # one row per word or position
    VECTOR = enum.auto()  # biases and gains


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: tuple[int, ...]
    role: Role
    fill: Fill | None = None  # None: random
    orthogonal: bool = False  # if random: with orthogonal columns
    frozen: bool = False  # operators need not compute its gradient

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def symbol(self) -> Symbol:
        return mx.sym.var(self.name, shape=self.shape)

    def look_up(self, ids: Symbol) -> Symbol:
        """Returns the rows of a table for these ids: (N,) to (N, width)."""
        return mx.sym.Embedding(ids, self.symbol, input_dim=self.shape[0], output_dim=self.shape[1])


def frozen_among(**arguments: Parameter | None) -> list[str]:
    """Returns an operator's `frozen`: the names of those of its arguments that are frozen parameters."""
    return [name for name, parameter in arguments.items() if parameter and parameter.frozen]


@dataclass(frozen=True)
class Scope:
    """A name prefix for parameters, such as `encoder.layers.0.`. `scope / "ffn"` is a scope within it."""

    ops: Operators
    parameters: dict[str, Parameter]
    prefix: str = ""
    adapters: AdapterOptions = field(default_factory=AdapterOptions)  # for each `Linear`
    frozen: Container[str] = ()  # the full names of the parameters that are not trained
    probes: dict[str, Probe] = field(default_factory=dict)
    unit_settings: tuple[UnitSetting, ...] = ()

    def __truediv__(self, name: str | int) -> "Scope":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def matrix(self, name: str, *shape: int, orthogonal: bool = False, fill: Fill | None = None) -> Parameter:
        return self._add(Parameter(self.prefix + name, shape, Role.MATRIX, fill, orthogonal))

    def table(self, name: str, rows: int, width: int) -> Parameter:
        return self._add(Parameter(self.prefix + name, (rows, width), Role.TABLE))

    def vector(self, name: str, size: int, fill: Fill = np.zeros) -> Parameter:
        return self._add(Parameter(self.prefix + name, (size,), Role.VECTOR, fill))

    def probe(self, name: str, width: int | None = None) -> Probe:
        """Declares a probe of activations that are `width` wide, or of attention weights."""
        name = self.prefix + name
        self.probes[name] = Probe(name, width, tuple(each for each in self.unit_settings if each.name == name))
        return self.probes[name]

    def _add(self, parameter: Parameter) -> Parameter:
        if parameter.name in self.parameters:
            raise ValueError(f"The parameter {parameter.name} is declared twice.")
        self.parameters[parameter.name] = replace(parameter, frozen=parameter.name in self.frozen)
        return self.parameters[parameter.name]


def require_fit(
    weights: Mapping[str, np.ndarray],
    parameters: Mapping[str, Parameter],
    origin: str,
    *,
    allow_missing: bool = False,
    ignore_extra: bool = False,
    advice: tuple[str, str] = ("", ""),
) -> None:
    """Refuses weights whose names or shapes differ from those of `parameters`.

    `advice` follows the message about missing and about extra parameters.
    """
    for name, parameter in parameters.items():
        if name in weights and weights[name].shape != parameter.shape:
            raise InputError(
                f"{origin}: {name} has the shape {weights[name].shape}, but the model needs {parameter.shape}."
            )
    missing, extra = (
        [name for name in parameters if name not in weights],
        [name for name in weights if name not in parameters],
    )
    if missing and not allow_missing:
        raise InputError(f"{origin} lacks {name_some(missing)}.{advice[0]}")
    if extra and not ignore_extra:
        raise InputError(f"{origin} holds {name_some(extra)}, which the model lacks.{advice[1]}")


@dataclass(frozen=True)
class InitOptions(Options):
    """Initial weights"""

    weight_init: str = option(
        "xavier",
        "small draws matrices with deviation sqrt(2 / (5 x shorter side)) and embeddings with 1 / sqrt(width).",
        choices=("xavier", "uniform", "small"),
    )
    weight_init_scale: float = option(
        3.0, "Xavier's magnitude, or the bound of uniform.", above=0, unless="weight_init small"
    )
    weight_init_xavier_factor_type: str = option(
        "avg", "The fan that scales Xavier.", choices=("in", "out", "avg"), needs="weight_init xavier"
    )


def initial_value(parameter: Parameter, options: InitOptions, seed: int) -> np.ndarray:
    """Returns a parameter's initial value. It depends on its own name and shape, and on no other parameter."""
    if parameter.fill:
        return parameter.fill(parameter.shape)
    random = generator(seed, parameter.name)
    if parameter.orthogonal:
        return (np.linalg.qr(random.standard_normal(parameter.shape))[0] * math.sqrt(2)).astype(np.float32)
    fan_in, fan_out = parameter.size // parameter.shape[0], parameter.size // parameter.shape[1]
    if is_adapter(parameter.name):  # as in PEFT
        return (2 * random.random(parameter.shape, np.float32) - 1) / math.sqrt(fan_in)
    if options.weight_init == "small":
        variance = 1 / fan_in if parameter.role is Role.TABLE else 2 / (5 * min(fan_in, fan_out))
        return random.standard_normal(parameter.shape, np.float32) * math.sqrt(variance)
    fan = {"in": fan_in, "out": fan_out, "avg": (fan_in + fan_out) / 2}[options.weight_init_xavier_factor_type]
    bound = math.sqrt(options.weight_init_scale / fan) if options.weight_init == "xavier" else options.weight_init_scale
    return (2 * random.random(parameter.shape, np.float32) - 1) * bound


class InitialValues(Mapping[str, np.ndarray]):
    """The initial values of parameters by name. Each is drawn only when it is looked up."""

    def __init__(self, parameters: Mapping[str, Parameter], options: InitOptions, seed: int) -> None:
        self._parameters, self._options, self._seed = parameters, options, seed

    def __getitem__(self, name: str) -> np.ndarray:
        return initial_value(self._parameters[name], self._options, self._seed).astype(np.float32, copy=False)

    def __contains__(self, name: object) -> bool:
        return name in self._parameters

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)
