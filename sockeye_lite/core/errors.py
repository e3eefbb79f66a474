"""The two ways in which a command fails. Their messages are written for the user."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from types import ModuleType


class InputError(ValueError):
    """Bad flags, config or data. Nothing was changed."""


class RunError(RuntimeError):
    """A failure while running. The last good state is intact."""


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
