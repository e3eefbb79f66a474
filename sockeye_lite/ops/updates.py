"""The native arithmetic of an update that lies outside the graph. Its references are the NumPy paths of its callers.

Each function is one call for a whole model, on threads of its own, so that nothing queues for the interpreter.
All arrays are contiguous, and change in place.
"""

import ctypes
from collections.abc import Sequence
from pathlib import Path

import numpy as np

# A span of the flat weights. One with rows is a matrix for Muon.
CHUNK = np.dtype([("start", "i8"), ("size", "i4"), ("rows", "i4"), ("rate_factor", "f8"), ("decay", "f8")])

_POINTER, _INTEGER, _REAL, _BOOL = ctypes.c_void_p, ctypes.c_int, ctypes.c_double, ctypes.c_bool
_SIGNATURES = {
    "set_kernel_threads": [_INTEGER],
    "step": [_POINTER, _POINTER, _INTEGER, _BOOL, _INTEGER],
    "squared_norms": [_POINTER, _POINTER, _INTEGER, _POINTER, _INTEGER],
    "add_arrays": [_POINTER, _INTEGER, _INTEGER, _INTEGER],
    "add_look_ups": [_POINTER, _INTEGER, _POINTER, _POINTER, _POINTER, _INTEGER],
}


class Step(ctypes.Structure):
    """The arrays and settings of one step of Adam or Muon, as `training.weight_update` takes it in NumPy."""

    _fields_ = (
        *((name, _POINTER) for name in ("weight", "gradient", "mean", "square", "average")),
        *((name, _REAL) for name in ("scale", "clip", "rate", "momentum", "beta2", "epsilon")),
        *((name, _REAL) for name in ("correction", "momentum_correction", "average_share")),
        ("muon_steps", _INTEGER),
        *((name, _BOOL) for name in ("decouples_decay", "flushes")),
    )


class NativeUpdates:
    def __init__(self, library: Path, in_integers: bool = False) -> None:
        """`in_integers` is for Muon's products."""
        self._in_integers, self._library = in_integers, ctypes.CDLL(str(library))
        for name, types in _SIGNATURES.items():
            function = getattr(self._library, f"sl_{name}")
            function.argtypes, function.restype = types, _BOOL

    def set_kernel_threads(self, count: int) -> None:
        """Sets how many threads serve the native operators that the calling thread runs. No result depends on it."""
        self._library.sl_set_kernel_threads(count)

    def step(self, step: Step, chunks: np.ndarray, threads: int) -> None:
        if not self._library.sl_step(
            ctypes.byref(step), address(chunks, CHUNK), len(chunks), self._in_integers, threads
        ):
            raise MemoryError

    def squared_norms(self, flat: np.ndarray, chunks: np.ndarray, threads: int) -> list[float]:
        squares = np.empty(len(chunks))
        self._library.sl_squared_norms(address(flat), address(chunks, CHUNK), len(chunks), squares.ctypes, threads)
        return list(squares.tolist())

    def add_arrays(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]], threads: int) -> None:
        """Adds the second array of each pair to the first, pair after pair. All have one size."""
        arrays = _addresses([array for pair in pairs for array in pair])
        self._library.sl_add_arrays(arrays, len(pairs), pairs[0][0].size, threads)

    def add_look_ups(self, table: np.ndarray, ids: Sequence[np.ndarray], rows: Sequence[np.ndarray]) -> None:
        """Adds each of `rows` (N, width) to the rows of `table` that its `ids` (N,) name."""
        joined, lengths = np.concatenate(ids, dtype=np.int32), (ctypes.c_int64 * len(ids))(*map(len, ids))
        arguments = address(table), table.shape[1], address(joined, np.int32), _addresses(rows), lengths, len(ids)
        if not self._library.sl_add_look_ups(*arguments):
            raise MemoryError


def address(array: np.ndarray, dtype: type | np.dtype = np.float32) -> int:
    """Returns where a contiguous, writeable array begins. NumPy's `ndpointer` is much slower."""
    if array.dtype != dtype:
        raise TypeError(f"A native update takes {np.dtype(dtype)}, not {array.dtype}.")
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def _addresses(arrays: Sequence[np.ndarray]) -> object:
    return (_POINTER * len(arrays))(*map(address, arrays))
