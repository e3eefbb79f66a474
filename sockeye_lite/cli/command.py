"""What all commands share: logging, output and exit codes."""

import contextlib
import io
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, TextIO

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.files import writing

Arguments = Sequence[str] | None


class _StderrHandler(logging.Handler):
    """Logs to `sys.stderr`. It looks that up for each line, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        with contextlib.suppress(OSError):  # a run outlives its terminal
            print(label + record.getMessage(), file=sys.stderr, flush=True)


_HANDLER = _StderrHandler()


def log_to_stderr(level: int = logging.INFO) -> None:
    """Shows log lines from `level` up. The logger itself stays at INFO, so that a run's log file is complete."""
    _HANDLER.setLevel(level)
    logging.getLogger("sockeye_lite").setLevel(logging.INFO)
    logging.getLogger("sockeye_lite").addHandler(_HANDLER)


def execute(name: str, command: Callable[[], int | None], on_failure: Callable[[int], None] = lambda _: None) -> int:
    """Runs a command, and turns each expected failure into one message and an exit code."""
    log_to_stderr()
    try:
        return command() or 0
    except (InputError, RunError, MemoryError) as error:
        print(f"sockeye-lite-{name}: error: {str(error) or 'Out of memory.'}", file=sys.stderr, flush=True)
        on_failure(code := 2 if isinstance(error, InputError) else 1)
        return code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain on its way out
        return 0
    except KeyboardInterrupt:
        _exit_now(signal.SIGINT, None)


def exit_on_signals() -> None:
    """Makes SIGINT and SIGTERM exit at once, while there is nothing to save. Atomic writes make that safe."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit_now)


def _exit_now(number: int, _frame: object) -> NoReturn:
    if sys.stderr.isatty():
        os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    os._exit(128 + number)


@contextlib.contextmanager
def results_stream(path: str | None, inputs: Sequence[str | None] = ()) -> Iterator[TextIO]:
    """Opens standard output or a file for results, as UTF-8 whatever the locale."""
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")
        with writing("standard output"):
            yield sys.stdout
            sys.stdout.flush()
        return
    if os.path.isfile(path) and any(each and os.path.exists(each) and os.path.samefile(each, path) for each in inputs):
        raise InputError(f"{path} is an input too, and writing to it would destroy it.")
    with writing(path), open(path, "w", encoding="utf-8", errors="replace", newline="\n") as file:
        yield file
