"""Extensions that every trainer has: they turn updates into checkpoints."""

import logging
from typing import TYPE_CHECKING

from sockeye_lite.checkpoints.history import Checkpoint
from sockeye_lite.metrics import perplexity
from sockeye_lite.training.extension import Extension, Priority
from sockeye_lite.training.triggers import Trigger, at_checkpoint, every_update

if TYPE_CHECKING:
    from sockeye_lite.training.trainer import Trainer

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

    def __call__(self, trainer: "Trainer") -> None:
        if every_update(trainer) and trainer.step.skipped:
            self.skipped += 1
        elif every_update(trainer):
            for key in ("tokens", "surprise", "correct", "seconds"):
                self.sums[key] = self.sums.get(key, 0) + getattr(trainer.step, key)
            trainer.report({"gradient-norm": trainer.step.gradient_norm})
        if at_checkpoint(trainer):
            self._report(trainer, self.sums)
            self.sums = {}

    def _report(self, trainer: "Trainer", sums: dict[str, float]) -> None:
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
                    "perplexity-train": perplexity(sums["surprise"], sums["tokens"]),
                    "accuracy-train": sums["correct"] / sums["tokens"],
                    "target-tokens-per-second": round(sums["tokens"] / sums["seconds"], 1),
                }
            )


class RecordCheckpoint(Extension):
    """Adds what was reported to the history, and tells the schedule."""

    priority = Priority.RECORD

    @property
    def trigger(self) -> Trigger:
        return at_checkpoint

    def __call__(self, trainer: "Trainer") -> None:
        history, first = trainer.history, not trainer.progress.updates
        regular = first or trainer.checkpoint_interval(trainer)
        checkpoint = Checkpoint(0 if first else history.last_number + 1, trainer.reported, regular)
        history.checkpoints.append(checkpoint)
        trainer.reported = {}
        if regular:
            trainer.model.lr_scheduler.on_checkpoint(improved=history.not_improved() == 0)
        checkpoint.values["converged"] = trainer.limits.converged(history)
        shown = (f"{key}={value:.6g}" for key, value in sorted(checkpoint.values.items()) if key not in _UNSHOWN)
        best = " (best)" if history.best_first()[0] is checkpoint else ""
        logger.info(
            "Checkpoint %d%s after %d updates: %s", checkpoint.number, best, trainer.progress.updates, " ".join(shown)
        )
