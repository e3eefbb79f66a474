"""Extensions, which the trainer runs between updates: what they see of it, and the triggers that say when they run."""

import enum
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from sockeye_lite.core.options import Options
from sockeye_lite.core.plugins import Registry
from sockeye_lite.core.stateful import Stateful
from sockeye_lite.training.ensemble import Model
from sockeye_lite.training.history import History
from sockeye_lite.training.limits import Limits, Progress
from sockeye_lite.training.training_model import StepReport


class TrainerState(Stateful):
    step: StepReport  # of the latest update

    def __init__(self, model: Model, limits: Limits, history: History, output: Path | None) -> None:
        self.model = model
        self.limits = limits
        self.history = history
        self.output = output
        self.progress = Progress()
        self.previous = self.progress  # when the extensions last ran
        self.reported: dict[str, float] = {}  # for the next checkpoint
        self.samples: list[dict[str, str]] = []  # a few of the latest validation outputs: source, reference, output
        self.checkpoint_due = False
        self.signal = 0  # the one that stops the run, as all ranks agree
        self._requested_stop: str | None = None

    def report(self, values: Mapping[str, float]) -> None:
        """Records values for the next checkpoint: its row of `metrics`, the log and TensorBoard. The latest wins."""
        for key, value in values.items():
            if not re.fullmatch(r"[^\s=]+", key):
                raise ValueError(f"A reported key holds neither whitespace nor '=', unlike {key!r}.")
            self.reported[key] = value if isinstance(value, int) else float(value)

    def request_stop(self, reason: str) -> None:
        """Ends the run with a last checkpoint. All ranks must ask in the same update."""
        self._requested_stop = reason

    @property
    def stop_reason(self) -> str | None:
        last = self.model.lr_scheduler.last_update
        if last is not None and self.progress.updates >= last:
            return "the learning rate schedule has ended"
        return self._requested_stop or self.limits.reason(self.progress, self.history)

    @property
    def finished(self) -> bool:
        return self.stop_reason is not None and self._has_checkpoint()

    @property
    def has_decayed(self) -> bool:
        """Whether the run has reached the end of a schedule that lowers the learning rate to zero."""
        schedule = self.model.lr_scheduler
        return schedule.needs_total and schedule.length.total == self.progress.updates

    def _has_checkpoint(self) -> bool:
        return any(last.values["updates"] == self.progress.updates for last in self.history.checkpoints[-1:])


Trigger = Callable[[TrainerState], bool]


def every_update(trainer: TrainerState) -> bool:
    return trainer.progress.updates > trainer.previous.updates


def at_checkpoint(trainer: TrainerState) -> bool:
    return trainer.checkpoint_due


class Interval:
    """Fires each time that a total passes a multiple: `500` updates, `2epochs`, `1e6tokens` or `90seconds`.

    A unit may be shortened to its first letter.
    """

    def __init__(self, text: str | int) -> None:
        match = re.fullmatch(r"(\d*\.?\d+(?:e\d\d?)?) ?([a-z]*)", str(text))
        units = [each for each in ("updates", "epochs", "tokens", "seconds") if match and each.startswith(match[2])]
        if not match or not units or float(match[1]) <= 0:
            raise ValueError("a number of updates, or an interval such as 2epochs, 1e6tokens or 90seconds")
        self.length, self.unit = float(match[1]), units[0]

    def __call__(self, trainer: TrainerState) -> bool:
        return self._count(trainer.progress) > self._count(trainer.previous)

    def _count(self, progress: Progress) -> int:
        return math.floor(getattr(progress, self.unit) / self.length + 1e-9)  # 1 / 0.1 must not fall short of 10

    def __str__(self) -> str:
        return f"{self.length:.9f}".rstrip("0").rstrip(".") + ("" if self.unit == "updates" else self.unit)

    def __eq__(self, other: object) -> bool:
        return str(self) == str(other)


class Priority(enum.IntEnum):
    """The order of extensions. Higher ones run first."""

    REPORT = 400  # calls `Trainer.report`
    RECORD = 300  # makes a checkpoint of what was reported
    REACT = 200  # reads the checkpoint
    DISPLAY = 100
    SAVE = 0  # last, so that the state holds all that the others did


class Extension(Stateful):
    """A callback of the training loop. It runs on every rank, whenever its trigger fires."""

    options_type: ClassVar[type[Options]] = Options
    priority: int = Priority.REPORT

    def __init__(self, options: Any = None) -> None:
        self.options: Any = self.options_type() if options is None else options

    @property
    def trigger(self) -> Trigger:
        return every_update

    def start(self, trainer: TrainerState) -> None:
        """Is called before the first update of this process, and after any state is loaded."""

    def __call__(self, trainer: TrainerState) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Is called when the run ends, in whatever way."""


EXTENSIONS: Registry[type[Extension]] = Registry("extension")
