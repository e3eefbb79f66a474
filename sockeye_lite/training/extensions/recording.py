"""Extensions that every trainer has: they turn updates into checkpoints, of which the log names the best."""

import logging
import math

from sockeye_lite.checkpoints.history import Checkpoint
from sockeye_lite.core.stateful import State
from sockeye_lite.metrics import perplexity
from sockeye_lite.training.extension import Extension, Priority
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.triggers import Trigger, at_checkpoint, every_update

logger = logging.getLogger(__name__)

_UNSHOWN = {"updates", "samples", "converged", "skipped-updates", "gradient-norm", "accuracy-train"}


class TrainingStatistics(Extension):
    """Reports on the updates since the last checkpoint."""

    saved = ("sums", "skipped")

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.skipped = 0

    @property
    def trigger(self) -> Trigger:
        return lambda trainer: every_update(trainer) or at_checkpoint(trainer)

    def __call__(self, trainer: TrainerState) -> None:
        if every_update(trainer) and trainer.step.skipped:
            self.skipped += 1
        elif every_update(trainer):
            for key in ("tokens", "nll", "correct", "seconds"):
                self.sums[key] = self.sums.get(key, 0) + getattr(trainer.step, key)
            trainer.report({"gradient-norm": trainer.step.gradient_norm})
        if at_checkpoint(trainer):
            self._report(trainer, self.sums)
            self.sums = {}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.sums = {"nll" if key == "surprise" else key: value for key, value in self.sums.items()}  # in format 1

    def _report(self, trainer: TrainerState, sums: dict[str, float]) -> None:
        progress = trainer.progress
        trainer.report(
            {
                "updates": progress.updates,
                "epoch": int(progress.epochs),
                "samples": progress.samples,
                "time-elapsed": round(progress.seconds, 3),
                "learning-rate": trainer.model.lr_scheduler(max(1, progress.updates)),
                "skipped-updates": self.skipped,
            }
        )
        if sums:
            trainer.report(
                {
                    "perplexity-train": perplexity(sums["nll"], sums["tokens"]),
                    "accuracy-train": sums["correct"] / sums["tokens"],
                    "target-tokens-per-second": round(sums["tokens"] / sums["seconds"], 1),
                }
            )


class RecordCheckpoint(Extension):
    """Adds what was reported to the history, and tells the schedule."""

    priority = Priority.RECORD

    def __init__(self, interval: Trigger) -> None:
        """`interval` fires at the regular checkpoints, as opposed to one that only ends the run."""
        self._interval = interval

    @property
    def trigger(self) -> Trigger:
        return at_checkpoint

    def __call__(self, trainer: TrainerState) -> None:
        history, first = trainer.history, not trainer.progress.updates
        regular = first or self._interval(trainer)
        checkpoint = Checkpoint(0 if first else history.last_number + 1, trainer.reported, regular)
        history.checkpoints.append(checkpoint)
        trainer.reported = {}
        if regular and checkpoint.is_validated(history.metric):
            trainer.model.lr_scheduler.on_checkpoint(improved=history.not_improved() == 0)
        checkpoint.values["converged"] = trainer.limits.converged(history)
        shown = (f"{key}={value:.6g}" for key, value in sorted(checkpoint.values.items()) if key not in _UNSHOWN)
        best = " (best)" if history.best_first()[0] is checkpoint else ""
        logger.info(
            "Checkpoint %d%s after %d updates: %s", checkpoint.number, best, trainer.progress.updates, " ".join(shown)
        )


def log_outcome(trainer: TrainerState, best: Checkpoint | None, already_finished: bool) -> None:
    """Says why a run has ended, and which checkpoint is its model."""
    if not trainer.finished:
        logger.info(
            "Stopped by a signal after update %d. The same command goes on from there.", trainer.progress.updates
        )
        return
    key, last, kept = trainer.history.metric.key, trainer.history.checkpoints[-1], "No checkpoint is left"
    if best:
        kept = f"The best checkpoint is {best.number}, with {key} {best.values.get(key, math.nan):.4g}"
    if best and best is not last:
        logger.info(
            "The model stays that of update %d, because the %d later updates did no better on the validation data: "
            "checkpoint %d has %s %.4g. To translate with that one anyway, give --checkpoints %d.",
            *(best.values["updates"], last.values["updates"] - best.values["updates"]),
            *(last.number, key, last.values.get(key, math.nan), last.number),
        )
    if already_finished:
        logger.info("A limit holds even if the command leaves it out. To train on, raise it or give it as none.")
    logger.info("%s: %s. %s.", "Already finished" if already_finished else "Finished", trainer.stop_reason, kept)
