"""A live progress bar on a terminal."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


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
