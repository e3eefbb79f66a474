"""Shows progress on stderr: a live bar on a terminal, and plain lines anywhere else."""

import collections
import contextlib
import datetime
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any

from sockeye_lite.training import Extension, Priority, StepReport, TrainerState

logger = logging.getLogger(__name__)

_LINE_SECONDS = 10
_RECENT_UPDATES = 20


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float | None, str], None]]:
    """Shows a bar, and gives a function that updates it with the share that is done (or None) and a text."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns: list[Any] = [BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)]
    console = Console(stderr=True, highlight=False)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
    bar.start()
    try:
        task = bar.add_task("", total=None)
        yield lambda share, text: bar.update(
            task, total=None if share is None else 1, completed=share, description=text
        )
    finally:
        with contextlib.suppress(OSError):  # the terminal may have hung up
            bar.stop()


class TrainingProgress(Extension):
    priority = Priority.DISPLAY

    def __init__(self, *, live: bool) -> None:
        self._live = live and sys.stderr.isatty()
        self._recent: collections.deque[StepReport] = collections.deque(maxlen=_RECENT_UPDATES)
        self._open = contextlib.ExitStack()

    def start(self, trainer: TrainerState) -> None:
        self._first_share, self._first_second = _share_done(trainer) or 0, trainer.progress.seconds
        self._next_line = trainer.progress.seconds
        if self._live:
            self._show = self._open.enter_context(progress_bar())

    def __call__(self, trainer: TrainerState) -> None:
        if not trainer.step.skipped:
            self._recent.append(trainer.step)
        if self._recent and self._live:
            self._show(_share_done(trainer), self._describe(trainer))
        elif self._recent and trainer.progress.seconds >= self._next_line:
            self._next_line = trainer.progress.seconds + _LINE_SECONDS
            logger.info("%s", self._describe(trainer))

    def close(self) -> None:
        self._open.close()

    def _describe(self, trainer: TrainerState) -> str:
        progress, share = trainer.progress, _share_done(trainer)
        tokens = sum(step.tokens for step in self._recent)
        parts = [
            f"update {progress.updates}",
            f"epoch {progress.epochs:.2f}",
            f"loss {sum(step.loss for step in self._recent) / tokens:.3f}",
            f"{tokens / sum(step.seconds for step in self._recent):,.0f} tokens/s",
        ]
        if share and share > self._first_share:
            left = (progress.seconds - self._first_second) * (1 - share) / (share - self._first_share)
            parts.append(f"{datetime.timedelta(seconds=round(min(left, 1e9)))} left")
        return "  ".join(parts)


def _share_done(trainer: TrainerState) -> float | None:
    return trainer.limits.share_done(trainer.progress, trainer.history)
