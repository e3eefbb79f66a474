"""Prepares the process of a command for signals, and for standard streams that are closed.

The package imports this module first, so it must import nothing that takes time.
"""

import contextlib
import os
import shutil
import signal
import sys
import threading
from typing import NoReturn

UNFINISHED_FILES: set[os.PathLike[str]] = set()  # outputs that are being written aside, which an exit removes


def stop_signals() -> list[signal.Signals]:
    """Returns the signals that ask a command to stop. Under nohup, SIGHUP is ignored and stays so."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def exit_on_signals() -> None:
    """Makes those signals exit at once, while there is nothing to save. Atomic writes make that safe."""
    for number in stop_signals():
        signal.signal(number, exit_now)


def exit_now(number: int, _frame: object = None) -> NoReturn:
    for path in list(UNFINISHED_FILES):
        with contextlib.suppress(OSError):
            remove = shutil.rmtree if os.path.isdir(path) else os.unlink
            remove(path)
    with contextlib.suppress(OSError):
        if os.isatty(2):
            os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    os._exit(128 + number)


def prepare_if_command() -> None:
    """Prepares the process if it is one of our commands. A program that only imports the package is left alone."""
    own_arguments = len(sys.argv) - 1  # during `python -m MODULE`, only `orig_argv` names the module
    program = os.path.basename(sys.orig_argv[-own_arguments - 1]) if len(sys.orig_argv) > own_arguments >= 0 else ""
    if program.startswith(("sockeye-lite-", "sockeye_lite.cli.")):
        exit_on_signals()
        _occupy_closed_streams()
        _watch_signals()


def _occupy_closed_streams() -> None:
    """Opens /dev/null for each closed standard stream, or else the next file that is opened would take its place.

    Input and output are opened the wrong way round, so that using them is still an error.
    """
    for name, mode, flags in (("stdin", "r", os.O_WRONLY), ("stdout", "w", os.O_RDONLY), ("stderr", "w", os.O_WRONLY)):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)  # the lowest free one, which is this stream's
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace", closefd=False))


def _watch_signals() -> None:
    """Exits from a thread, because Python runs no handler while the main thread is in a long call into C++."""
    arrived, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)

    def watch() -> None:
        while True:
            (number,) = os.read(arrived, 1)
            if signal.getsignal(number) is exit_now:
                exit_now(number)

    threading.Thread(target=watch, name="sockeye-lite signals", daemon=True).start()
