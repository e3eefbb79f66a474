"""Triggers say when an extension runs. Each is a function of the trainer, so it has no state to save."""

import math
import re
from collections.abc import Callable

from sockeye_lite.training.progress import Progress
from sockeye_lite.training.trainer_state import TrainerState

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
