"""The arithmetic of an update that lies outside the graph: the reference in NumPy, and its native twin.

All arrays are contiguous and change in place. An optimizer's are float32 of one shape, and `gradient` is its scratch.
"""

import ctypes
import math
from pathlib import Path

import numpy as np


class Updates:
    """The reference updates, in NumPy."""

    def adam(
        self,
        weight: np.ndarray,
        gradient: np.ndarray,
        mean: np.ndarray,
        square: np.ndarray,
        betas: tuple[float, float],
        epsilon: float,
        rate: float,
    ) -> None:
        """Takes one step of Adam. `epsilon` and `rate` include the correction of the moments' bias."""
        mean *= betas[0]
        mean += (1 - betas[0]) * gradient
        gradient *= gradient
        gradient *= 1 - betas[1]
        square *= betas[1]
        square += gradient
        change = np.sqrt(square, out=gradient)
        change += epsilon
        np.divide(mean, change, out=change)
        change *= rate
        weight -= change

    def muon(
        self, weight: np.ndarray, gradient: np.ndarray, velocity: np.ndarray, momentum: float, steps: int, rate: float
    ) -> None:
        """Takes one step of Muon: Nesterov momentum, orthogonalised in `steps` iterations."""
        velocity *= momentum
        velocity += gradient
        gradient += momentum * velocity
        weight -= rate * orthogonalize(gradient, steps)

    def add_rows(self, table: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> None:
        """Adds `rows` (N, width), one after the other, to the rows `ids` (N,) of `table`."""
        np.add.at(table, ids, rows)

    def squared_norm(self, values: np.ndarray) -> float:
        return float(np.vdot(values, values))


def orthogonalize(matrix: np.ndarray, steps: int) -> np.ndarray:
    """Returns `matrix` made nearly orthogonal by Newton-Schulz iterations.

    Each keeps the singular vectors, and moves each singular value towards 1 by 3.4445 s - 4.775 s^3 + 2.0315 s^5.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix / max(math.sqrt(np.vdot(matrix, matrix)), 1e-20)
    for step in range(steps):
        gram = x.T @ x if tall else x @ x.T
        if step == 0:  # a tighter bound on the largest singular value comes free, and saves about one iteration
            bound = max(math.sqrt(np.vdot(gram, gram)), 1e-20)
            x /= math.sqrt(bound)
            gram /= bound
        polynomial = 2.0315 * (gram @ gram.T) - 4.775 * gram
        polynomial.flat[:: len(gram) + 1] += 3.4445
        x = x @ polynomial if tall else polynomial @ x
    return x


class NativeUpdates(Updates):
    """The updates in C++. Each is one call, so threads do not queue for the interpreter between small steps."""

    def __init__(self, library: Path) -> None:
        pointer, integer, real, functions = ctypes.c_void_p, ctypes.c_int, ctypes.c_double, ctypes.CDLL(str(library))
        self._adam, self._muon, self._add_rows = functions.sl_adam, functions.sl_muon, functions.sl_add_rows
        self._adam.argtypes, self._adam.restype = [*[pointer] * 4, integer, *[real] * 4], None
        self._muon.argtypes, self._muon.restype = [*[pointer] * 3, integer, integer, real, integer, real], ctypes.c_bool
        self._add_rows.argtypes, self._add_rows.restype = [*[pointer] * 3, integer, integer], None
        self._squared_norm = functions.sl_squared_norm
        self._squared_norm.argtypes, self._squared_norm.restype = [pointer, integer], real

    def adam(
        self,
        weight: np.ndarray,
        gradient: np.ndarray,
        mean: np.ndarray,
        square: np.ndarray,
        betas: tuple[float, float],
        epsilon: float,
        rate: float,
    ) -> None:
        self._adam(*map(_pointer, (weight, gradient, mean, square)), weight.size, *betas, epsilon, rate)

    def muon(
        self, weight: np.ndarray, gradient: np.ndarray, velocity: np.ndarray, momentum: float, steps: int, rate: float
    ) -> None:
        if not self._muon(*map(_pointer, (weight, gradient, velocity)), *weight.shape, momentum, steps, rate):
            raise MemoryError

    def add_rows(self, table: np.ndarray, ids: np.ndarray, rows: np.ndarray) -> None:
        self._add_rows(_pointer(table), _pointer(ids.astype(np.int64), np.int64), _pointer(rows), *rows.shape)

    def squared_norm(self, values: np.ndarray) -> float:
        return float(self._squared_norm(_pointer(values), values.size))


def _pointer(array: np.ndarray, dtype: type = np.float32) -> object:
    """Returns a pointer to a contiguous, writeable array, which it keeps alive. NumPy's `ndpointer` is much slower."""
    if array.dtype != dtype:
        raise TypeError(f"A native update takes {dtype.__name__}, not {array.dtype}.")
    return ctypes.byref(ctypes.c_char.from_buffer(array.data))
