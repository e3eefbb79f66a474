"""The package's log: a copy of it in a run's folder, and a way to mute it."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from sockeye_lite.core.errors import is_out_of_memory
from sockeye_lite.core.files import writing


@contextlib.contextmanager
def muted(active: bool = True) -> Iterator[None]:
    """Drops the messages of a step that is only a trial, or that would repeat those of another."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING * active))
    try:
        yield
    finally:
        logging.disable(before)


class LogFile(logging.Handler):
    """A log handler that holds lines back until `open`, so that a refused run writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._path: Path | None = None
        self._pending: list[str] = []

    def __enter__(self) -> "LogFile":
        logging.getLogger("sockeye_lite").addHandler(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        logging.getLogger("sockeye_lite").removeHandler(self)
        if isinstance(error, Exception):
            message = "Out of memory." if is_out_of_memory(error) else str(error)
            self.emit(logging.makeLogRecord({"levelname": "ERROR", "msg": message}))

    def open(self, path: Path) -> None:
        self._path = path
        with writing(path):
            self._write(path)

    def emit(self, record: logging.LogRecord) -> None:
        self._pending.append(self.format(record) + "\n")
        if self._path:
            with contextlib.suppress(OSError):  # the next save reports a full disk
                self._write(self._path)

    def _write(self, path: Path) -> None:
        lines, self._pending = self._pending, []
        with open(path, "a", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(lines)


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


@contextlib.contextmanager
def logged_to_stderr(level: int) -> Iterator[None]:
    """Does what `log_to_stderr` does, for one call of the library."""
    logger = logging.getLogger("sockeye_lite")
    before = logger.level, list(logger.handlers)
    log_to_stderr(level)
    try:
        yield
    finally:
        logger.setLevel(before[0])
        logger.handlers = before[1]
