"""The two ways in which a command fails. Their messages are written for the user."""

import difflib
import errno
import importlib
import re
from collections.abc import Iterable, Sequence
from types import ModuleType


class InputError(ValueError):
    """Bad flags, config or data. Nothing was changed."""


class RunError(RuntimeError):
    """A failure while running. The last good state is intact."""


def is_out_of_memory(error: BaseException) -> bool:
    """Says whether Python, the system, MXNet or a native operator could not get memory. MXNet says so only in words."""
    words = "Failed to allocate|bad_alloc|out of memory|cudaMalloc|can't start new thread"
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and bool(re.search(words, str(error))))
    )


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """Returns a sentence that proposes the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(wrong, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def name_some(names: Sequence[str], shown: int = 3) -> str:
    """Lists the first few names for a message, and counts the rest."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def import_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs the extra '{extra}' ({error}). In the checkout, run: pip install \".[{extra}]\""
        ) from error
