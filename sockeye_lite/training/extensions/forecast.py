"""Says early how long a run will take."""

import logging
from datetime import timedelta

from sockeye_lite.training.extension import Extension, Priority
from sockeye_lite.training.trainer_state import TrainerState

logger = logging.getLogger(__name__)

_SECONDS = 3  # of training that the forecast rests on


class Forecast(Extension):
    """Logs once when the first checkpoint and the end are to be expected, with some `advice`."""

    priority = Priority.DISPLAY
    saved = ("done",)

    def __init__(self, checkpoint_updates: float | None, advice: str = "") -> None:
        """`checkpoint_updates` is the interval between checkpoints, if that is known in updates."""
        self._checkpoint_updates, self._advice = checkpoint_updates, advice
        self.done = False

    def __call__(self, trainer: TrainerState) -> None:
        progress = trainer.progress
        if self.done or not (progress.seconds >= _SECONDS or trainer.checkpoint_due):
            return
        self.done, seconds = True, progress.seconds
        share = trainer.limits.share_done(progress, trainer.history)
        times = {"an epoch": seconds / progress.epochs} if progress.epochs else {}
        if self._checkpoint_updates and (share or 0) * self._checkpoint_updates < progress.updates:
            times["a checkpoint"] = seconds / progress.updates * self._checkpoint_updates
        times |= {"the whole run": seconds / share} if share else {}
        shown = ", ".join(f"{timedelta(seconds=round(min(time, 1e9)))} for {name}" for name, time in times.items())
        ending = "" if share else " The run ends only when validation stops improving."
        logger.info("Expected time: %s.%s%s", shown, ending, self._advice)
