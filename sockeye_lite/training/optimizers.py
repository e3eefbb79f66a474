"""Optimizers. Each changes NumPy views of the weights in place, one cache-sized chunk at a time."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sockeye_lite.core.options import Options, option
from sockeye_lite.core.plugins import Registry


@dataclass(frozen=True)
class StepSettings:
    count: int  # of steps, this one included
    rate: float
    momentum: float


class Optimizer(ABC):
    options_type: ClassVar[type[Options]] = Options
    slots: ClassVar[tuple[str, ...]] = ()  # arrays of state, shaped like the weights and zero at first
    default_momentum: ClassVar[float | None] = None  # None if it has no use for one
    decouples_decay: ClassVar[bool] = False  # shrink the weights, instead of adding them to the gradient
    whole_matrices: ClassVar[bool] = False  # get each inner matrix as (outputs, inputs); all else comes flat

    def __init__(self, options: Any) -> None:
        self.options = options

    @abstractmethod
    def step(self, weight: np.ndarray, gradient: np.ndarray, state: list[np.ndarray], settings: StepSettings) -> None:
        """Changes `weight` and `state`, and may use `gradient` as scratch. Several threads call this at once."""

    def native_settings(self, settings: StepSettings) -> dict[str, float] | None:
        """Returns the rule's own fields of `ops.updates.Step`, or None if its `step` has no native twin."""
        return None


OPTIMIZERS: Registry[type[Optimizer]] = Registry("optimizer")


@dataclass(frozen=True)
class AdamOptions(Options):
    """Optimizer"""

    adam_beta2: float = option(0.999, "Decay of Adam's squared gradients. --momentum is its beta1.", minimum=0, below=1)
    adam_epsilon: float = option(1e-8, "Added to Adam's denominator.", above=0, config_only=True)


@OPTIMIZERS.register("adam")
class Adam(Optimizer):
    options_type = AdamOptions
    slots = ("mean", "square")
    default_momentum = 0.9

    def step(self, weight: np.ndarray, gradient: np.ndarray, state: list[np.ndarray], settings: StepSettings) -> None:
        mean, square = state
        beta1, beta2 = settings.momentum, self.options.adam_beta2
        correction = math.sqrt(1 - beta2**settings.count)
        mean *= beta1
        mean += (1 - beta1) * gradient
        gradient *= gradient
        gradient *= 1 - beta2
        square *= beta2
        square += gradient
        change = np.sqrt(square, out=gradient)
        change += self.options.adam_epsilon * correction
        np.divide(mean, change, out=change)
        change *= settings.rate * correction / (1 - beta1**settings.count)
        weight -= change

    def native_settings(self, settings: StepSettings) -> dict[str, float] | None:
        if (type(self).step, self.whole_matrices) not in ((Adam.step, False), (Muon.step, True)):
            return None  # a plugin has changed the rule
        return {
            "beta2": self.options.adam_beta2,
            "epsilon": self.options.adam_epsilon,
            "correction": math.sqrt(1 - self.options.adam_beta2**settings.count),
            "momentum_correction": 1 - settings.momentum**settings.count,
            "muon_steps": self.options.muon_steps if self.whole_matrices else 0,
        }


@OPTIMIZERS.register("adamw")
class AdamW(Adam):
    decouples_decay = True


@OPTIMIZERS.register("sgd")
class Sgd(Optimizer):
    slots = ("velocity",)
    default_momentum = 0.0

    def step(self, weight: np.ndarray, gradient: np.ndarray, state: list[np.ndarray], settings: StepSettings) -> None:
        (velocity,) = state
        velocity *= settings.momentum
        velocity += gradient
        weight -= settings.rate * velocity


@OPTIMIZERS.register("adagrad")
class Adagrad(Optimizer):
    slots = ("total",)

    def step(self, weight: np.ndarray, gradient: np.ndarray, state: list[np.ndarray], settings: StepSettings) -> None:
        (total,) = state
        total += gradient * gradient
        weight -= settings.rate * gradient / np.sqrt(total + 1e-7)


@dataclass(frozen=True)
class MuonOptions(AdamOptions):
    """Optimizer"""

    muon_steps: int = option(5, "Newton-Schulz iterations per matrix and update.", minimum=1, config_only=True)


@OPTIMIZERS.register("muon")
class Muon(AdamW):
    """Orthogonalised Nesterov momentum for the inner matrices (Jordan et al., 2024), and AdamW for the rest."""

    options_type = MuonOptions
    whole_matrices = True

    def step(self, weight: np.ndarray, gradient: np.ndarray, state: list[np.ndarray], settings: StepSettings) -> None:
        if weight.ndim == 1:
            return super().step(weight, gradient, state, settings)
        rate = settings.rate * 0.2 * math.sqrt(max(weight.shape))  # AdamW's typical size, so one rate serves both
        velocity = state[0]
        velocity *= settings.momentum
        velocity += gradient
        gradient += settings.momentum * velocity
        weight -= rate * _orthogonalize(gradient, self.options.muon_steps)


def _orthogonalize(matrix: np.ndarray, steps: int) -> np.ndarray:
    """Returns `matrix` made nearly orthogonal by Newton-Schulz iterations.

    Each keeps the singular vectors, and moves each singular value towards 1 by 3.4445 s - 4.775 s^3 + 2.0315 s^5.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix / max(math.sqrt(np.vdot(matrix, matrix)), 1e-20)
    for step in range(steps):
        gram = x.T @ x if tall else x @ x.T
        if step == 0:  # a tighter bound on the largest singular value comes free, and saves about one iteration
            bound = max(math.sqrt(np.vdot(gram, gram)), 1e-20)
            x /= math.sqrt(bound)
            gram /= bound
        polynomial = 2.0315 * (gram @ gram.T) - 4.775 * gram
        polynomial.flat[:: len(gram) + 1] += 3.4445
        x = x @ polynomial if tall else polynomial @ x
    return x
