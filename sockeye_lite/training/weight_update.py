"""Updates the weights from a summed gradient: clipping, weight decay, the optimizer's step and the moving average."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, Pattern, option
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.parameters import Parameter, Role
from sockeye_lite.model.weights import Layout
from sockeye_lite.ops.updates import CHUNK, NativeUpdates, Step, address
from sockeye_lite.training.optimizers import OPTIMIZERS, StepSettings

_CHUNK_SIZE = 1 << 16  # with its gradient and state, it fits the second-level cache
_FLUSH_INTERVAL = 64


class _Group(str):
    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"(.+):((?:rate|decay)=[^,:]+(?:,(?:rate|decay)=[^,:]+)?)", text)
        try:
            settings = (
                {key: float(value) for key, value in (each.split("=") for each in match[2].split(","))} if match else {}
            )
        except ValueError:
            settings = {}
        if not match or not settings or not all(0 <= value < math.inf for value in settings.values()):
            raise ValueError("REGEX:rate=FACTOR,decay=W, with either or both")
        self.pattern, self.settings = Pattern(match[1]), settings


class _Momentum(str):
    def __init__(self, text: str) -> None:
        points = [re.fullmatch(r"(?:(\d+):)?(0\.?|0?\.\d+)", each.strip()) for each in text.split(",")]
        if not all(point and (point[1] or len(points) == 1) for point in points):
            raise ValueError("a number from 0 to below 1, or points such as 0:0.5,1000:0.9")
        self.points = sorted((int(point[1] or 0), float(point[2])) for point in points if point)


@dataclass(frozen=True)
class OptimizerOptions(Options):
    """Optimizer"""

    optimizer: str = option(
        "adam", "The update rule. Changing it on resume needs --reset-optimizer.", choices=OPTIMIZERS
    )
    momentum: _Momentum | None = option(
        None, "A number, or UPDATE:MOMENTUM,... joined by straight lines. Default: 0 for sgd, 0.9 for the others."
    )
    weight_decay: float = option(
        0.0, "For matrices and embeddings. Decoupled under adamw and muon; added to the gradient otherwise.", minimum=0
    )
    parameter_groups: tuple[_Group, ...] = option(
        (), "REGEX:rate=FACTOR,decay=W for the parameters that it is the first to match."
    )
    gradient_clipping_type: str = option("none", "Clip each value, or the norm.", choices=("none", "abs", "norm"))
    gradient_clipping_threshold: float = option(
        1.0, "Applies to the gradient per target token. Negative: no clipping.", needs="gradient_clipping_type"
    )
    ema_decay: float | None = option(
        None, "Validate, keep and translate with a moving average of the weights.", above=0, below=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gradient_clipping_threshold:
            raise InputError("--gradient-clipping-threshold must be above 0, or negative for no clipping.")

    @property
    def clipping(self) -> str:
        return self.gradient_clipping_type if self.gradient_clipping_threshold > 0 else "none"


@dataclass(frozen=True)
class _Chunk:
    """A span of the flat weights whose values share their settings."""

    span: slice
    shape: tuple[int, ...]
    rate_factor: float
    decay: float

    def of(self, flat: np.ndarray) -> np.ndarray:
        return flat[self.span].reshape(self.shape)

    def as_row(self) -> tuple[int, int, int, float, float]:
        """Returns the fields of `CHUNK`."""
        return self.span.start, self.span.stop - self.span.start, max(0, self.shape[0]), self.rate_factor, self.decay


class WeightUpdate(Stateful):
    """Applies an optimizer to the flat weights, chunk by chunk on all cores. No result depends on their number."""

    def __init__(
        self,
        layout: Layout,
        weights: np.ndarray,
        workers: Workers,
        native: NativeUpdates | None,
        options: OptimizerOptions,
        rule_options: Options,
    ) -> None:
        """`layout` covers the trained parameters, which come first in the flat `weights`."""
        self.options = options
        rule = OPTIMIZERS[options.optimizer]
        if rule.default_momentum is None and options.momentum:
            raise InputError(f"--optimizer {options.optimizer} has no momentum.")
        for group in options.parameter_groups:
            if not any(map(group.pattern.finds, layout.starts)):
                raise InputError(f"--parameter-groups: '{group.pattern}' matches no trained parameter.")
        self._optimizer = rule(rule_options)
        self._layout, self._weights, self._workers, self._native = layout, weights, workers, native
        self._chunks = list(self._cut())
        self._native_chunks = np.array([chunk.as_row() for chunk in self._chunks], CHUNK)
        self._slots = {name: np.zeros(layout.size, np.float32) for name in rule.slots}
        self._count = 0
        self._average = np.zeros(layout.size, np.float32) if options.ema_decay else None
        self._averaged_steps = 0

    @property
    def average(self) -> np.ndarray | None:
        """The moving average of the trained weights, once there is one."""
        return self._average if self._averaged_steps else None

    def step(self, gradient: np.ndarray, scale: float, rate: float, update: int) -> float:
        """Takes a step with `scale` x `gradient` and returns its norm. If that is not finite, nothing changes."""
        norm = scale * math.sqrt(sum(self._squared_norms(gradient)))
        if not math.isfinite(norm):
            return norm
        if self.options.clipping == "norm":
            scale /= max(1, norm / self.options.gradient_clipping_threshold)
        self._count += 1
        self._averaged_steps += self._average is not None
        settings = StepSettings(self._count, rate, self._momentum(update))
        if self._native and (rule := self._optimizer.native_settings(settings)):
            step = self._native_step(gradient, scale, settings, rule)
            self._native.step(step, self._native_chunks, self._workers.cores)
        else:
            self._workers.map_small(lambda chunk: self._step_chunk(chunk, gradient, scale, settings), self._chunks)
        return norm

    def _squared_norms(self, gradient: np.ndarray) -> list[float]:
        if self._native:
            return self._native.squared_norms(gradient, self._native_chunks, self._workers.cores)
        return self._workers.map_small(lambda chunk: float(np.vdot(*[chunk.of(gradient)] * 2)), self._chunks)

    def _native_step(self, gradient: np.ndarray, scale: float, settings: StepSettings, rule: dict[str, float]) -> Step:
        """Describes what `_step_chunk` does."""
        return Step(
            *map(address, (self._weights, gradient, *self._slots.values())),
            average=None if self._average is None else address(self._average),
            average_share=self._average_share,
            scale=scale,
            clip=self.options.gradient_clipping_threshold if self.options.clipping == "abs" else math.inf,
            rate=settings.rate,
            momentum=settings.momentum,
            decouples_decay=self._optimizer.decouples_decay,
            flushes=self._count % _FLUSH_INTERVAL == 0,
            **rule,
        )

    def _step_chunk(self, chunk: _Chunk, flat_gradient: np.ndarray, scale: float, settings: StepSettings) -> None:
        options, rate = self.options, settings.rate * chunk.rate_factor
        weight, gradient = chunk.of(self._weights), chunk.of(flat_gradient)
        state = [chunk.of(slot) for slot in self._slots.values()]
        gradient *= scale
        if options.clipping == "abs":
            gradient.clip(-options.gradient_clipping_threshold, options.gradient_clipping_threshold, out=gradient)
        if chunk.decay and self._optimizer.decouples_decay:
            weight *= 1 - rate * chunk.decay
        elif chunk.decay:
            gradient += chunk.decay * weight
        self._optimizer.step(weight, gradient, state, replace(settings, rate=rate))
        if self._count % _FLUSH_INTERVAL == 0:
            for slot in state:  # a rare word's momentum would decay into subnormal numbers, which are very slow
                slot[np.abs(slot) < 1e-30] = 0
        if self._average is not None:
            average = chunk.of(self._average)
            average += (weight - average) * self._average_share

    @property
    def _average_share(self) -> float:
        """The weight of the latest step in the moving average."""
        decay = self.options.ema_decay or 0
        return (1 - decay) / (1 - decay**self._averaged_steps) if decay else 0

    def _momentum(self, update: int) -> float:
        if not self.options.momentum:
            return self._optimizer.default_momentum or 0
        updates, momenta = zip(*self.options.momentum.points, strict=True)
        return float(np.interp(update, updates, momenta))

    def _settings(self, parameter: Parameter) -> tuple[float, float, bool]:
        """Returns a parameter's learning rate factor, its weight decay, and whether it must stay in one chunk."""
        group = next(
            (each.settings for each in self.options.parameter_groups if each.pattern.finds(parameter.name)), {}
        )
        decay = 0 if parameter.role is Role.VECTOR else self.options.weight_decay
        return (
            group.get("rate", 1),
            group.get("decay", decay),
            self._optimizer.whole_matrices and parameter.role is Role.MATRIX,
        )

    def _cut(self) -> Iterator[_Chunk]:
        starts = self._layout.starts
        for (factor, decay, whole), neighbours in itertools.groupby(self._layout.parameters, self._settings):
            run = list(neighbours)
            if whole:
                for each in run:
                    yield _Chunk(
                        slice(starts[each.name], starts[each.name] + each.size), (each.shape[0], -1), factor, decay
                    )
            else:
                end = starts[run[-1].name] + run[-1].size
                for start in range(starts[run[0].name], end, _CHUNK_SIZE):
                    yield _Chunk(slice(start, min(end, start + _CHUNK_SIZE)), (-1,), factor, decay)

    def reset(self) -> None:
        self._count = 0
        for slot in self._slots.values():
            slot[:] = 0

    def state_dict(self) -> State:
        return {
            "count": self._count,
            "slots": {name: self._layout.split(slot) for name, slot in self._slots.items()},
            "averaged_steps": self._averaged_steps,
            "average": {} if self._average is None else self._layout.split(self._average),
        }

    def load_state_dict(self, state: State) -> None:
        self._count = state["count"]
        for name, slot in self._slots.items():
            self._layout.fill(slot, state["slots"].get(name, {}))
        if self._average is not None:
            self._averaged_steps = state["averaged_steps"]
            self._layout.fill(self._average, state["average"])
