"""`TrainerState`: all of a `Trainer` that triggers and extensions may read or call."""

import re
from collections.abc import Mapping
from pathlib import Path

from sockeye_lite.checkpoints.history import History
from sockeye_lite.core.stateful import Stateful
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.progress import Progress
from sockeye_lite.training.training_ensemble import Model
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

    def _has_checkpoint(self) -> bool:
        return any(last.values["updates"] == self.progress.updates for last in self.history.checkpoints[-1:])
