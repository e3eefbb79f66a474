"""The training loop. Validation, logging and saving are all extensions of it."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.checkpoints.history import History
from sockeye_lite.core.stateful import State
from sockeye_lite.metrics import METRICS
from sockeye_lite.training.extension import Extension
from sockeye_lite.training.extensions.recording import RecordCheckpoint, TrainingStatistics
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.progress import Progress
from sockeye_lite.training.signals import StopSignals
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.training_ensemble import Model
from sockeye_lite.training.triggers import Interval, Trigger


@dataclass(frozen=True)
class _Entry:
    extension: Extension
    trigger: Trigger
    priority: int


class _Function(Extension):
    def __init__(self, function: Callable[[Any], None]) -> None:
        self._function = function

    def __call__(self, trainer: TrainerState) -> None:
        self._function(trainer)


class Trainer(TrainerState):
    """Alternates between an update of the model and the extensions whose triggers fire."""

    def __init__(
        self,
        model: Model,
        limits: Limits,
        *,
        checkpoint_interval: Interval | str | int = 4000,
        optimized_metric: str = "perplexity",
        validate_first: bool = False,
        output: Path | None = None,
    ) -> None:
        """`output` is the folder for extensions' files. It is None on all ranks but the first."""
        super().__init__(model, limits, History(METRICS[optimized_metric]), output)
        self.checkpoint_interval = Interval(str(checkpoint_interval))
        self._validate_first = validate_first
        self._entries: dict[str, _Entry] = {}
        self.extend(TrainingStatistics())
        self.extend(RecordCheckpoint(lambda state: self.checkpoint_interval(state)))

    def extend(
        self,
        extension: Extension | Callable[["Trainer"], None],
        *,
        trigger: Trigger | str | int | None = None,
        priority: int | None = None,
        name: str | None = None,
    ) -> None:
        """Adds an extension, whose state is saved under `name`. A `trigger` in text or a number is an `Interval`."""
        name = name or str(getattr(extension, "__name__", type(extension).__name__))
        if name in self._entries:
            raise ValueError(f"There is already an extension named {name}. Give this one another name.")
        extension = extension if isinstance(extension, Extension) else _Function(extension)
        trigger = extension.trigger if trigger is None else trigger
        entry = _Entry(
            extension,
            trigger if callable(trigger) else Interval(trigger),
            extension.priority if priority is None else priority,
        )
        self._entries = dict(sorted({**self._entries, name: entry}.items(), key=lambda item: -item[1].priority))

    def run(self) -> None:
        """Trains until `finished`, or until a signal sets `signal`."""
        with StopSignals() as signals, contextlib.ExitStack() as cleanup:
            for entry in self._entries.values():
                cleanup.callback(entry.extension.close)
                entry.extension.start(self)
            origin = time.perf_counter() - self.progress.seconds
            while True:
                self._agree_on(time.perf_counter() - origin, signals.received)
                self._run_extensions()
                if self.signal or self.finished:
                    self.signal = self.signal or signals.received  # a caller with more to do must hear of a late one
                    return
                if not self.stop_reason:
                    self._update()

    def _update(self) -> None:
        self.step = step = self.model.update()
        before, epochs = self.progress, self.model.train_iter.epochs
        self.progress = Progress(
            self.model.updates, epochs, before.tokens + step.tokens, before.samples + step.sentences, before.seconds
        )

    def _agree_on(self, seconds: float, signal: int) -> None:
        """Shares rank 0's clock and any rank's signal, so that all ranks take the same decisions."""
        clocks, signals = self.model.communicator.gather(np.array([seconds, signal])).T
        self.signal = int(signals.max())
        if self.progress.updates > self.previous.updates:
            self.progress = dataclasses.replace(self.progress, seconds=float(clocks[0]))

    def _run_extensions(self) -> None:
        wanted = (
            self.checkpoint_interval(self) or self.stop_reason or (self._validate_first and not self.progress.updates)
        )
        self.checkpoint_due = bool(wanted) and not self._has_checkpoint()
        for entry in self._entries.values():
            if entry.trigger(self):
                entry.extension(self)
        self.previous = self.progress

    def state_dict(self) -> State:
        return {
            "progress": dataclasses.asdict(self.progress),
            "reported": dict(self.reported),
            "samples": self.samples,
            "history": self.history.state_dict(),
            "model": self.model.state_dict(),
            "extensions": {name: entry.extension.state_dict() for name, entry in self._entries.items()},
        }

    def load_state_dict(self, state: State) -> None:
        """Restores a state. Call this after `extend`. Extensions that the state does not know begin afresh."""
        self.progress = self.previous = Progress(**state["progress"])
        self.reported, self.samples = dict(state["reported"]), state["samples"]
        self.history.load_state_dict(state["history"])
        self.model.load_state_dict(state["model"])
        for name, entry in self._entries.items():
            if name in state["extensions"]:
                entry.extension.load_state_dict(state["extensions"][name])
