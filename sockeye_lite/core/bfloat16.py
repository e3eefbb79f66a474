"""bfloat16, which NumPy lacks. It is the upper half of a float32, and is held as uint16."""

import numpy as np


def narrow(values: np.ndarray) -> np.ndarray:
    """Returns the nearest bfloat16 of each finite float32. Ties go to even, as in the native operators."""
    bits = values.view(np.uint32)
    rounded: np.ndarray = (bits + (np.uint32(0x7FFF) + (bits >> 16 & 1))) >> 16
    return rounded.astype(np.uint16)


def widen(bits: np.ndarray) -> np.ndarray:
    """Returns bfloat16 values as float32."""
    words: np.ndarray = np.left_shift(bits, 16, dtype=np.uint32)
    return words.view(np.float32)
