"""bfloat16, which NumPy lacks. It is the upper half of a float32, and is held as uint16."""

import numpy as np


def narrow(values: np.ndarray) -> np.ndarray:
    """Returns the nearest bfloat16 of each finite float32. Ties go away from zero."""
    rounded: np.ndarray = (values.view(np.uint32) + np.uint32(0x8000)) >> 16
    return rounded.astype(np.uint16)


def widen(bits: np.ndarray) -> np.ndarray:
    """Returns bfloat16 values as float32."""
    words: np.ndarray = np.left_shift(bits, 16, dtype=np.uint32)
    return words.view(np.float32)
