"""Calls the functions of ops/csrc/decoding/exports.cc."""

import ctypes
import functools
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np

from sockeye_lite.core.errors import RunError
from sockeye_lite.inference.options import UNLIMITED
from sockeye_lite.ops.native import Unavailable, find_library


@functools.cache
def load() -> ctypes.CDLL:
    """Returns the library of the native operators, or raises `Unavailable`."""
    _, path = find_library()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Unavailable(f"{path} does not load: {error}") from error


def call(name: str, *arguments: Any) -> None:
    """Calls sl_`name`. Arrays must be contiguous and of the type that it expects. A mapping becomes `Settings`."""
    function = getattr(load(), f"sl_{name}")
    function.restype = ctypes.c_char_p
    if failure := function(*map(_as_argument, arguments)):
        raise MemoryError if b"bad_alloc" in failure else RunError(failure.decode())


class Handle:
    """Owns an object in C++, which is one of weights, transformer, ensemble, search and batch."""

    def __init__(self, kind: str, *arguments: Any, uses: object = None) -> None:
        """The object may point to its `arguments` and into what it `uses`, so those live as long as it does."""
        self._kind, self._kept = kind, (arguments, uses)
        self.pointer = ctypes.c_void_p()
        call(f"{kind}_new", ctypes.byref(self.pointer), *arguments)
        weakref.finalize(self, getattr(load(), f"sl_{kind}_free"), self.pointer).atexit = False

    def __call__(self, action: str, *arguments: Any) -> None:
        call(f"{self._kind}_{action}", self.pointer, *arguments)


def int32(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)


def _as_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes
    if isinstance(value, Handle):
        return value.pointer
    if isinstance(value, Mapping):
        value = "".join(f"{name} {_as_words(each)}\n" for name, each in value.items())
    return value.encode() if isinstance(value, str) else value


def _as_words(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return str(min(int(value), UNLIMITED) if isinstance(value, int) else value)
