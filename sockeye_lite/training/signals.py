"""SIGINT, SIGTERM and SIGHUP ask a run to save and stop."""

import signal
import threading
from typing import Any

from sockeye_lite.core.process import stop_signals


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
