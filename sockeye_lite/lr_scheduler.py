"""Learning rate schedules."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.plugins import Registry
from sockeye_lite.core.stateful import Stateful

__all__ = ["SCHEDULERS", "LearningRateScheduler", "RunLength", "create_scheduler"]

SCHEDULERS: Registry[type["LearningRateScheduler"]] = Registry("learning rate scheduler")


@dataclass(frozen=True)
class RateOptions(Options):
    """Learning rate"""

    initial_learning_rate: float = option(
        0.0002,
        "The rate that the schedule scales.",
        minimum=0,
        unless="learning_rate_scheduler_type fixed-step",
    )
    learning_rate_scheduler_type: str = option("plateau-reduce", "The schedule.", choices=SCHEDULERS)
    learning_rate_warmup: int = option(0, "Updates over which the rate rises linearly.", minimum=0)


@dataclass(frozen=True)
class RunLength:
    """The length of a run and of its checkpoint interval, in updates. None means unknown."""

    total: int | None = None
    checkpoint_interval: float | None = None
    history: tuple[tuple[int, int], ...] = ()  # each total that was planned, with the update after which it held

    def total_at(self, update: int) -> int | None:
        """Returns the total that was planned when this update was made."""
        return next((total for start, total in reversed(self.history) if start < update), self.total)


@SCHEDULERS.register("constant")
class LearningRateScheduler(Stateful):
    """A constant rate after the warm-up. Subclasses override `factor`."""

    options_type: ClassVar[type[Options]] = Options
    needs_total: ClassVar[bool] = False
    last_update: int | None = None  # set by a schedule that ends the run

    def __init__(self, rate: RateOptions | None = None, options: Any = None, length: RunLength | None = None) -> None:
        rate = rate or RateOptions()
        self.base_rate = rate.initial_learning_rate
        self.warmup = rate.learning_rate_warmup
        self.options: Any = options or self.options_type()
        self.length = length or RunLength()
        if self.needs_total and self.length.total is None:
            raise InputError(
                f"The schedule {rate.learning_rate_scheduler_type} needs the run's length: "
                "set --max-updates or --max-num-epochs."
            )

    def __call__(self, update: int) -> float:
        """Returns the learning rate of this update, counted from 1."""
        warming = (update + 1) / (self.warmup + 1) if update < self.warmup else math.inf
        # A run that is made longer warms up again.
        rising = (
            self.factor(start) + (update - start) / (self.warmup + 1)
            for start, _ in self.length.history
            if 0 < start < update
        )
        return self.base_rate * min(warming, *rising, self.factor(update))

    def factor(self, update: int) -> float:
        """Returns what the initial learning rate is multiplied by in this update."""
        return 1.0

    def on_checkpoint(self, improved: bool) -> None:
        """Is called at each regular checkpoint, with whether it was the best so far."""

    def remaining(self, update: int) -> float:
        """Returns the share of the run that is left before this update: 1 at first, and never quite 0."""
        total = max(1, self.length.total_at(update) or 0)
        return max(1, total - update + 1) / total


def create_scheduler(values: Any, length: RunLength | None = None) -> LearningRateScheduler:
    """Returns the schedule for a mapping or namespace of flags, such as `{"initial_learning_rate": 0.003}`."""
    rate = RateOptions.pick(values)
    scheduler = SCHEDULERS[rate.learning_rate_scheduler_type]
    return scheduler(rate, scheduler.options_type.pick(values), length)


@dataclass(frozen=True)
class PlateauOptions(Options):
    """Learning rate"""

    learning_rate_reduce_factor: float = option(0.7, "plateau-reduce multiplies the rate by this.", above=0, maximum=1)
    learning_rate_reduce_num_not_improved: int = option(
        8, "It does so after this many checkpoints without a new best.", minimum=1
    )


@SCHEDULERS.register("plateau-reduce")
class PlateauReduce(LearningRateScheduler):
    options_type = PlateauOptions
    saved = ("reduction", "not_improved")
    reduction = 1.0
    not_improved = 0

    def factor(self, update: int) -> float:
        return self.reduction

    def on_checkpoint(self, improved: bool) -> None:
        self.not_improved = 0 if improved else self.not_improved + 1
        if self.not_improved >= self.options.learning_rate_reduce_num_not_improved:
            self.reduction *= self.options.learning_rate_reduce_factor
            self.not_improved = 0


@dataclass(frozen=True)
class HalfLifeOptions(Options):
    """Learning rate"""

    learning_rate_half_life: float = option(10.0, "Checkpoints after which fixed-rate-* has halved the rate.", above=0)


@SCHEDULERS.register("fixed-rate-inv-t")
class InverseTime(LearningRateScheduler):
    options_type = HalfLifeOptions

    def __init__(self, rate: RateOptions | None = None, options: Any = None, length: RunLength | None = None) -> None:
        super().__init__(rate, options, length)
        if self.length.checkpoint_interval is None:
            raise InputError("--learning-rate-half-life needs a --checkpoint-interval in updates, epochs or tokens.")
        self.half_life: float = self.options.learning_rate_half_life * self.length.checkpoint_interval

    def factor(self, update: int) -> float:
        return 1 / (1 + update / self.half_life)


@SCHEDULERS.register("fixed-rate-inv-sqrt-t")
class InverseRoot(InverseTime):
    def factor(self, update: int) -> float:
        return 1 / math.sqrt(1 + 3 * update / self.half_life)


@SCHEDULERS.register("noam")
class Noam(LearningRateScheduler):
    """Peaks at the initial rate when the warm-up ends, then falls with the root of the update."""

    def factor(self, update: int) -> float:
        peak = max(1, self.warmup)
        return min(update / peak, math.sqrt(peak / update))


@dataclass(frozen=True)
class LinearDecayOptions(Options):
    """Learning rate"""

    learning_rate_decay_fraction: float = option(
        0.7,
        "linear-decay holds the rate, then lowers it to zero over this last share of the run.",
        above=0,
        maximum=1,
        config_only=True,
    )


@SCHEDULERS.register("linear-decay")
class LinearDecay(LearningRateScheduler):
    options_type = LinearDecayOptions
    needs_total = True

    def factor(self, update: int) -> float:
        return min(1.0, self.remaining(update) / float(self.options.learning_rate_decay_fraction))


@SCHEDULERS.register("cosine")
class Cosine(LearningRateScheduler):
    """Half a cosine from the end of the warm-up to the end of the run."""

    needs_total = True

    def factor(self, update: int) -> float:
        left = min(1.0, self.remaining(update) / self.remaining(self.warmup + 1))
        return (1 - math.cos(math.pi * left)) / 2


class _Steps(str):
    def __init__(self, text: str) -> None:
        try:
            self.steps = [
                (float(rate), int(updates)) for rate, updates in (part.split(":") for part in text.split(","))
            ]
        except ValueError:
            self.steps = []
        if not self.steps or not all(0 <= rate < math.inf and updates > 0 for rate, updates in self.steps):
            raise ValueError("rate:updates,rate:updates and so on")


@dataclass(frozen=True)
class FixedStepOptions(Options):
    """Learning rate"""

    learning_rate_schedule: _Steps | None = option(None, "For fixed-step: rate:updates,... The run stops at its end.")


@SCHEDULERS.register("fixed-step")
class FixedStep(LearningRateScheduler):
    options_type = FixedStepOptions

    def __init__(self, rate: RateOptions | None = None, options: Any = None, length: RunLength | None = None) -> None:
        super().__init__(rate, options, length)
        if self.options.learning_rate_schedule is None or self.warmup:
            raise InputError("The schedule fixed-step needs --learning-rate-schedule, and takes no warm-up.")
        self.steps: list[tuple[float, int]] = self.options.learning_rate_schedule.steps
        self.last_update = sum(updates for _, updates in self.steps)

    def __call__(self, update: int) -> float:
        for rate, updates in self.steps:
            if update <= updates:
                return rate
            update -= updates
        return self.steps[-1][0]
