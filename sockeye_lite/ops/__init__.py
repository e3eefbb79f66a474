"""The operators that models call: one interface over MXNet's own (reference) and ours in C++ (native)."""

import logging

from sockeye_lite.core.backend import Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.ops.native import NativeOperators, Unavailable, bfloat16_is_native, load_library
from sockeye_lite.ops.reference import Operators
from sockeye_lite.ops.rows import Dropout, Packing, Rows

__all__ = ["Dropout", "Operators", "Packing", "Rows", "choose_operators"]

logger = logging.getLogger(__name__)


def choose_operators(kernels: str, context: Context, dtype: str | None = None) -> Operators:
    """Returns the operators that `kernels` names. With auto, these are the native ones wherever they can run."""
    dtype = dtype or "float32"
    try:
        if kernels == "reference":
            raise Unavailable("--kernels reference asks for them")
        if context.device_type != "cpu":
            raise Unavailable("the native operators run on the CPU only")
        logger.info("Kernels: native, built for %s.", load_library())
        if dtype == "bfloat16" and not bfloat16_is_native():
            logger.warning("--dtype bfloat16 is emulated here, which is slower than float32. It needs AVX-512 BF16.")
        return NativeOperators(dtype)
    except Unavailable as reason:
        if kernels == "native":
            raise InputError(f"--kernels native cannot be used: {reason}.") from None
        if dtype != "float32":
            message = f"--dtype {dtype} needs the native operators, but they are not used: {reason}."
            raise InputError(f"{message} --dtype float32 works without them.") from None
        logger.info("Kernels: reference, MXNet's own operators, because %s.", reason)
        return Operators()
