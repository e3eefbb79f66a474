"""Says early how long a run will take, and whether a limit will end it before its learning rate has decayed."""

import logging
from datetime import timedelta

from sockeye_lite.core.options import flag_of
from sockeye_lite.training.extension import Extension, Priority, TrainerState

logger = logging.getLogger(__name__)

_SECONDS = 3  # of training that the forecast rests on

_FIRST_SHARE = 0.1  # of the limit. The first updates are slow, so an earlier forecast would be wrong
_TOLERANCE = 0.05


class Forecast(Extension):
    """Logs once when the first checkpoint and the end are to be expected."""

    priority = Priority.DISPLAY
    saved = ("done",)

    done = False

    def __call__(self, trainer: TrainerState) -> None:
        progress = trainer.progress
        if self.done or not (progress.seconds >= _SECONDS or trainer.checkpoint_due):
            return
        self.done, seconds, interval = True, progress.seconds, trainer.model.lr_scheduler.length.checkpoint_interval
        share = trainer.limits.share_done(progress, trainer.history)
        times = {"an epoch": seconds / progress.epochs} if progress.epochs else {}
        if interval and (share or 0) * interval < progress.updates:
            times["a checkpoint"] = seconds / progress.updates * interval
        times |= {"the whole run": seconds / share} if share else {}
        shown = ", ".join(f"{timedelta(seconds=round(min(time, 1e9)))} for {name}" for name, time in times.items())
        ending = "" if share else " The run ends only when validation stops improving."
        logger.info("Expected time: %s.%s", shown, ending)


class ScheduleCheck(Extension):
    """A schedule takes its length from --max-updates or --max-num-epochs. Any other limit can cut it short."""

    priority = Priority.DISPLAY
    _warned = False

    def __call__(self, trainer: TrainerState) -> None:
        schedule, updates = trainer.model.lr_scheduler, trainer.progress.updates
        if self._warned or not (schedule.needs_total and schedule.length.total):
            return
        name, share = trainer.limits.nearest(trainer.progress, trainer.history) or ("", 0)
        counted = name in ("max_updates", "max_num_epochs")
        if not counted and share >= _FIRST_SHARE and updates / schedule.length.total < share - _TOLERANCE:
            self._warned = True
            logger.warning(
                "%s ends this run near update %d, but the learning rate schedule decays until update %d. "
                "Raise the limit and resume, or fit the schedule with --max-updates %d.",
                *(flag_of(name), updates / share, schedule.length.total, updates / share),
            )
