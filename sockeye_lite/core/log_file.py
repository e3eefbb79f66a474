"""A copy of the package's log in a run's folder."""

import contextlib
import logging
from pathlib import Path

from sockeye_lite.core.errors import is_out_of_memory
from sockeye_lite.core.files import writing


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
