"""The training loop. Validation, logging and saving are all extensions of it."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.core.backend import return_freed_memory
from sockeye_lite.core.process import stop_signals
from sockeye_lite.core.stateful import State
from sockeye_lite.metrics import METRICS, perplexity
from sockeye_lite.training.ensemble import Model
from sockeye_lite.training.extension import (
    Extension,
    Interval,
    Priority,
    TrainerState,
    Trigger,
    at_checkpoint,
    every_update,
)
from sockeye_lite.training.history import Checkpoint, History
from sockeye_lite.training.limits import Limits, Progress

logger = logging.getLogger(__name__)

_UNSHOWN = {"updates", "samples", "converged", "skipped-updates", "gradient-norm", "accuracy-train"}


class StopSignals:
    """While entered, records the first signal in `received`. A SIGINT after that interrupts at once."""

    def __init__(self) -> None:
        self.received = 0
        self._outer_handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopSignals":
        if threading.current_thread() is threading.main_thread():
            self._outer_handlers = {each: signal.signal(each, self._note) for each in stop_signals()}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._outer_handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = self.received or number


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


def log_outcome(
    trainer: TrainerState, best: Checkpoint | None, already_finished: bool, has_final_weights: bool
) -> None:
    """Says why a run has ended, and which checkpoint is its model, unless its end has made other weights."""
    if not trainer.finished:
        logger.info(
            "Stopped by a signal after update %d. The same command goes on from there.", trainer.progress.updates
        )
        return
    key, last, kept = trainer.history.metric.key, trainer.history.checkpoints[-1], "No checkpoint is left"
    if best:
        kept = f"The best checkpoint is {best.number}, with {key} {best.values.get(key, math.nan):.4g}"
    if best and best is not last and not has_final_weights:
        logger.info(
            "The model stays that of update %d, because the %d later updates did no better on the validation data: "
            "checkpoint %d has %s %.4g. To translate with that one anyway, give --checkpoints %d.",
            *(best.values["updates"], last.values["updates"] - best.values["updates"]),
            *(last.number, key, last.values.get(key, math.nan), last.number),
        )
    if already_finished:
        logger.info("A limit holds even if the command leaves it out. To train on, raise it or give it as none.")
    logger.info("%s: %s. %s.", "Already finished" if already_finished else "Finished", trainer.stop_reason, kept)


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
        for member in self.model.members:
            member.compact()
        return_freed_memory()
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
