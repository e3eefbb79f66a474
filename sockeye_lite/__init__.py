"""A sequence-to-sequence trainer for CPUs. docs/python.md lists the public names; all others are private."""

from sockeye_lite.core.backend import prepare_for_mxnet as _prepare_for_mxnet
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.options import Options, option

__version__ = "0.2.0"
__all__ = ["InputError", "Options", "RunError", "__version__", "option"]

_prepare_for_mxnet()
