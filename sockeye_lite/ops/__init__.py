"""What models call: one interface over stock MXNet operators and fused C++ ones."""

import logging

from sockeye_lite.core.backend import Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.ops.native import NativeOperators, Unavailable, load_library
from sockeye_lite.ops.reference import Operators
from sockeye_lite.ops.rows import Dropout, Packing, Rows

__all__ = ["Dropout", "Operators", "Packing", "Rows", "choose_operators"]

logger = logging.getLogger(__name__)


def choose_operators(kernels: str, context: Context) -> Operators:
    """`kernels` is auto, native or reference."""
    try:
        if kernels == "reference":
            raise Unavailable("--kernels reference asks for them")
        if context.device_type != "cpu":
            raise Unavailable("the fused operators run on the CPU only")
        logger.info("Kernels: native, fused operators for %s.", load_library())
        return NativeOperators()
    except Unavailable as reason:
        if kernels == "native":
            raise InputError(f"--kernels native cannot be used: {reason}.") from None
        logger.info("Kernels: reference, MXNet's stock operators, because %s.", reason)
        return Operators()
