"""Extensions: the callbacks that the trainer runs between updates."""

import enum
from typing import Any, ClassVar

from sockeye_lite.core.options import Options
from sockeye_lite.core.registry import Registry
from sockeye_lite.core.stateful import Stateful
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.triggers import Trigger, every_update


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
