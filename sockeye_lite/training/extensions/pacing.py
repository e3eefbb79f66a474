"""Corrects the length of a run as it goes, so that it ends when its time budget does."""

import dataclasses
import logging
import time
from collections.abc import Callable

from sockeye_lite.training.extension import Extension, Priority, TrainerState

logger = logging.getLogger(__name__)

_WINDOW = 0.2  # of what is left. The speed over so much of the run decides the next correction
_FEWEST_UPDATES = 3
_TOLERANCE = 0.01  # of the budget
_REHEARSAL = 0.5  # of the run. Before that, outputs are too unlike the final ones to be timed


class Pacing(Extension):
    """Its decisions go into the trainer's limits, which the state and `args.yaml` record."""

    priority = Priority.REACT
    saved = ("set_up",)

    def __init__(
        self,
        budget: float,
        fitting: Callable[[float, float, int, float | None], int],
        rehearse: Callable[[TrainerState], float],
        started: float | None,
    ) -> None:
        """`fitting` is `Length.fitting_total` for the model, and `rehearse` times the translations that end a run.

        The time since `started`, by `time.perf_counter`, counts too. That of a mere restart does not.
        """
        self._budget, self._fitting, self._rehearse, self._started = budget, fitting, rehearse, started
        self._translating: float | None = None  # what those take, in updates
        self.set_up = 0.0  # the seconds that were spent outside the training loop
        self._window: tuple[int, float] | None = None  # its updates and their seconds

    def start(self, trainer: TrainerState) -> None:
        if self._started is not None:
            self.set_up += trainer.model.communicator.broadcast_json(time.perf_counter() - self._started)

    def __call__(self, trainer: TrainerState) -> None:
        if self._window is None or trainer.stop_reason:  # the first update of a process is slow
            self._window = 0, 0.0
            return
        seconds = self._window[1] + trainer.model.communicator.broadcast_json(trainer.step.seconds)
        count, done, total = self._window[0] + 1, trainer.progress.updates, trainer.limits.max_updates or 0
        left = self._budget - self.set_up - trainer.progress.seconds
        if count < _FEWEST_UPDATES or (seconds < _WINDOW * left and count < _WINDOW * (total - done)):
            self._window = count, seconds
            return
        update, self._window = seconds / count, (0, 0.0)
        if self._translating is None and done >= _REHEARSAL * total:
            self._translating = trainer.model.communicator.broadcast_json(self._rehearse(trainer) / update)
        fitting = self._fitting(left, update, done, self._translating and self._translating / total)
        if abs(fitting - total) * update > _TOLERANCE * self._budget:
            logger.info("To keep the time budget, the run ends at update %d.", fitting)
            trainer.limits, schedule = trainer.limits.replanned(done, fitting), trainer.model.lr_scheduler
            history = trainer.limits.planned_lengths
            schedule.length = dataclasses.replace(schedule.length, total=fitting, history=history)
