"""Shows a run in TensorBoard and in Weights & Biases.

Each process of a run writes a file of its own. The training state holds how far that file had come, so that a resumed
run can cut off what a killed one wrote after its last save.
"""

import contextlib
import logging
import os
import re
import secrets
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sockeye_lite import constants as C
from sockeye_lite.core import files
from sockeye_lite.core.errors import import_extra
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.stateful import State
from sockeye_lite.training.extension import (
    EXTENSIONS,
    Extension,
    Interval,
    Priority,
    TrainerState,
    Trigger,
    at_checkpoint,
    every_update,
)

logger = logging.getLogger(__name__)

_FILE_NAME = "events.out.tfevents.{:05d}.sockeye-lite"  # TensorBoard reads files in the order of their names
_FILE_NUMBER = re.compile(r"events\.out\.tfevents\.(\d+)\.sockeye-lite")
_FLUSH_INTERVAL = Interval("5seconds")
_HISTOGRAM_BINS = 30

_PATIENCE = 30  # seconds to wait for the service at the start and at the end
_HOLDING_PATHS = ("monitor", "params-from", "plugin")
_SETTINGS = {
    **dict.fromkeys(("login_timeout", "init_timeout", "finish_timeout"), _PATIENCE),
    "console": "off",  # the log quotes validation sentences
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,  # the command line, its paths and the machine's names
    "x_disable_stats": True,  # they name the host
    "x_save_requirements": False,  # an editable install is listed with its path
    "host": "hidden",
    "symlink": False,  # a model folder has none
    "silent": True,
}


def update_scalars(trainer: TrainerState) -> dict[str, float]:
    step = trainer.step
    return {
        "update/loss": step.loss / step.tokens,
        "update/learning-rate": step.learning_rate,
        "update/gradient-norm": step.gradient_norm,
        "update/batch-tokens": step.tokens,
        "update/batch-sentences": step.sentences,
    }


def checkpoint_scalars(trainer: TrainerState) -> dict[str, float]:
    return {f"checkpoint/{key}": float(value) for key, value in trainer.history.checkpoints[-1].values.items()}


@dataclass(frozen=True)
class DashboardOptions(Options):
    """Dashboards"""

    dashboard_interval: Interval | None = option(
        None, "Record loss, rate, gradient norm and batch size this often. Default: 1 for tensorboard, 10 for wandb."
    )


@dataclass(frozen=True)
class TensorBoardOptions(DashboardOptions):
    """Dashboards"""

    tensorboard_histogram_interval: Interval = option(
        "500", "Record each parameter's mean, deviation and histogram this often."
    )


@EXTENSIONS.register("tensorboard")
class TensorBoard(Extension):
    options_type = TensorBoardOptions
    priority = Priority.DISPLAY
    saved = ("end",)

    def __init__(self, options: TensorBoardOptions | None = None) -> None:
        super().__init__(options)
        self._summary = import_extra("tensorboardX.summary", "tensorboard")
        self._file: _EventFile | None = None
        self.end: list[int] | None = None  # the number and size of the latest file

    @property
    def trigger(self) -> Trigger:
        return lambda trainer: every_update(trainer) or at_checkpoint(trainer)

    def start(self, trainer: TrainerState) -> None:
        if trainer.output is None:
            return
        folder = trainer.output / C.TENSORBOARD_DIRNAME
        files.make_folder(folder)
        with files.writing(folder):
            paths = {int(match[1]): path for path in folder.iterdir() if (match := _FILE_NUMBER.fullmatch(path.name))}
            if self.end:
                _rewind(paths, *self.end)
        self._file = _EventFile(folder, max(paths, default=0) + 1, trainer.progress.updates + 1)

    def __call__(self, trainer: TrainerState) -> None:
        if self._file:
            values = [value for summary in self._summaries(trainer) for value in summary.value]
            if values:
                self._file.write(step=trainer.progress.updates, summary={"value": values})
            if _FLUSH_INTERVAL(trainer):
                self._file.flush()

    def _summaries(self, trainer: TrainerState) -> Iterator[Any]:
        scalar = self._summary.scalar
        if (self.options.dashboard_interval or every_update)(trainer):
            yield from (scalar(*each) for each in update_scalars(trainer).items())
        if self.options.tensorboard_histogram_interval(trainer):
            for name, array in trainer.model.checkpoint_params.items():
                yield scalar(f"parameter-mean/{name}", array.mean())
                yield scalar(f"parameter-deviation/{name}", array.std())
                if np.isfinite(array).all():
                    yield self._summary.histogram(f"parameter/{name}", array, _HISTOGRAM_BINS)
        if at_checkpoint(trainer):
            yield from (scalar(*each) for each in checkpoint_scalars(trainer).items())
            if trainer.samples:
                yield self._summary.text("samples", _as_code_block(trainer.samples))

    def state_dict(self) -> State:
        if self._file:
            self.end = [self._file.number, self._file.flush()]
        return super().state_dict()

    def close(self) -> None:
        if self._file:
            self._file.close()


def _rewind(paths: dict[int, Path], last: int, size: int) -> None:
    """Cuts off the events after a saved state. Later files are emptied, since TensorBoard hangs on removed ones."""
    for number, path in paths.items():
        if number >= last:
            os.truncate(path, min(size, path.stat().st_size) if number == last else 0)


def _as_code_block(samples: list[dict[str, str]]) -> str:
    """Indents the samples, because TensorBoard renders any other text as Markdown."""
    blocks = ("\n".join(f"{key + ':':<11}{text}" for key, text in sample.items()) for sample in samples)
    return textwrap.indent("\n\n".join(blocks), "    ")


class _EventFile:
    """An event file. Its first event creates it, and no background thread writes to it."""

    def __init__(self, folder: Path, number: int, next_step: int) -> None:
        self.number = number
        self._path = folder.absolute() / _FILE_NAME.format(number)  # tensorboardX takes "s3:..." for an address
        self._next_step = next_step
        self._writer: Any = None

    def write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event, SessionLog
        from tensorboardX.record_writer import RecordWriter

        with files.writing(self._path):
            if self._writer is None:
                self._writer = RecordWriter(str(self._path))
                self.write(file_version="brain.Event:2")
                # A TensorBoard that is open has read the events that were cut off. This makes it forget them.
                self.write(step=self._next_step, session_log=SessionLog(status=SessionLog.START))
            self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def flush(self) -> int:
        """Flushes the file and returns its size."""
        if self._writer is None:
            return 0
        with files.writing(self._path):
            self._writer.flush()
            return self._path.stat().st_size

    def close(self) -> None:
        if self._writer:
            with contextlib.suppress(OSError):  # all that a state counts on has been flushed
                self._writer.close()
            self._writer = None


@EXTENSIONS.register("wandb")
class WeightsAndBiases(Extension):
    """The training state holds the id of the W&B run, so that a resumed run continues it."""

    options_type = DashboardOptions
    priority = Priority.DISPLAY
    saved = ("run_id",)

    def __init__(self, options: DashboardOptions | None = None) -> None:
        super().__init__(options)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # the client reads this when it is imported
        self._interval = self.options.dashboard_interval or Interval(10)
        self._wandb = import_extra("wandb", "wandb")
        self.run_id: str | None = None
        self._run: Any = None
        self._trainer: TrainerState | None = None
        self._next_step: int | None = None  # None while nothing can be sent

    @property
    def trigger(self) -> Trigger:
        return lambda trainer: self._interval(trainer) or at_checkpoint(trainer)

    def start(self, trainer: TrainerState) -> None:
        if trainer.output is None or trainer.finished:
            return
        self._trainer, self.run_id = trainer, self.run_id or secrets.token_hex(6)
        args = trainer.output / C.ARGS_NAME
        with self._tolerating_failure():
            self._run = self._wandb.init(
                id=self.run_id,
                resume="allow",
                reinit="create_new",
                project=os.environ.get("WANDB_PROJECT") or "sockeye-lite",
                name=os.environ.get("WANDB_NAME") or trainer.output.resolve().name,
                dir=trainer.output,
                config=_without_folders(yaml.safe_load(args.read_bytes())) if args.is_file() else None,
                settings=self._wandb.Settings(**_SETTINGS),
            )
            self._next_step = self._run.step
            for link in filter(Path.is_symlink, (trainer.output / C.WANDB_DIRNAME).glob("*/logs/*")):
                link.unlink()  # the client links its own log, whatever the settings say
            logger.info("Weights & Biases: run %s, %s.", self.run_id, "offline" if self._run.offline else self._run.url)

    def __call__(self, trainer: TrainerState) -> None:
        # After a kill, the service has the first of the updates that are repeated. Their values are the same.
        if self._next_step is None or trainer.progress.updates < self._next_step:
            return
        values = update_scalars(trainer) if self._interval(trainer) else {}
        values |= checkpoint_scalars(trainer) if at_checkpoint(trainer) else {}
        with self._tolerating_failure():
            self._run.log(values, step=trainer.progress.updates, commit=True)

    def close(self) -> None:
        if self._run is not None and self._trainer:
            with self._tolerating_failure():
                self._run.finish(exit_code=0 if self._trainer.finished else 1)

    @contextlib.contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._next_step = None
            logger.warning("Weights & Biases failed, and gets no more metrics until the run is resumed: %s", error)


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Cuts each path among a run's settings down to its base name, also within NAME=SOURCE,TARGET."""

    def shortened(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [shortened(name, item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith("/"):  # args.yaml holds most paths whole
            return Path(value).name
        return re.sub(r"[^=,]*/(?=[^,])", "", value) if name in _HOLDING_PATHS else value

    return {name: shortened(name, value) for name, value in settings.items()}
