"""Warns if a limit will end the run before its learning rate has decayed."""

import logging

from sockeye_lite.core.options import flag_of
from sockeye_lite.training.extension import Extension, Priority
from sockeye_lite.training.trainer_state import TrainerState

logger = logging.getLogger(__name__)

_FIRST_SHARE = 0.1  # of the limit. The first updates are slow, so an earlier forecast would be wrong
_TOLERANCE = 0.05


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
