"""A sequence-to-sequence trainer for CPUs. docs/python.md lists the public names; all others are private."""

import importlib
from typing import TYPE_CHECKING, Any

from sockeye_lite.core.backend import prepare_for_mxnet as _prepare_for_mxnet
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.options import Options, option

if TYPE_CHECKING:
    from sockeye_lite.api import Model, fit, load

__version__ = "0.3.0"
__all__ = ["InputError", "Model", "Options", "RunError", "__version__", "fit", "load", "option"]

_prepare_for_mxnet()


def __getattr__(name: str) -> Any:
    """Imports the front door on first use, so that a command's --help does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'sockeye_lite' has no attribute '{name}'")
    return getattr(importlib.import_module("sockeye_lite.api"), name)
