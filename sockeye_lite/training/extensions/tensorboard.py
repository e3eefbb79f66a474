"""Writes events for TensorBoard.

Each process of a run writes a file of its own. The training state holds how far that file had come, so that a resumed
run can cut off what a killed one wrote after its last save.
"""

import contextlib
import os
import re
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files
from sockeye_lite.core.errors import import_extra
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.stateful import State
from sockeye_lite.training.extension import EXTENSIONS, Extension, Priority
from sockeye_lite.training.extensions.scalars import checkpoint_scalars, update_scalars
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.triggers import Interval, Trigger, at_checkpoint, every_update

_FILE_NAME = "events.out.tfevents.{:05d}.sockeye-lite"  # TensorBoard reads files in the order of their names
_FILE_NUMBER = re.compile(r"events\.out\.tfevents\.(\d+)\.sockeye-lite")
_FLUSH_INTERVAL = Interval("5seconds")
_HISTOGRAM_BINS = 30


@dataclass(frozen=True)
class TensorBoardOptions(Options):
    """TensorBoard"""

    tensorboard_interval: Interval = option("1", "Record loss, rate, gradient norm and batch size this often.")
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
        if self.options.tensorboard_interval(trainer):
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
