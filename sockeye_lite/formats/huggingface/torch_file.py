"""Reads PyTorch's pytorch_model.bin, as a zip or in the legacy layout, without PyTorch.

Its pickles may name only what describes a tensor, and get stand-ins of ours for that. Nothing is imported or run.
"""

import collections
import contextlib
import functools
import io
import math
import pickle
import pickletools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import reading
from sockeye_lite.formats.tensors import (
    STORED_TYPES,
    StoredTensor,
    open_zip,
    read_member,
    read_numbers,
    require_memory,
    unzipping,
)

_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_PICKLE_BYTES = 1 << 22  # a tensor takes about 200
_MAX_TUPLES = 30_000  # a tensor takes five. Deeper nesting could exhaust the C stack
_STORAGE_TYPES = {"FloatStorage": "float32", "HalfStorage": "float16", "BFloat16Storage": "bfloat16"}
# EXT would reach objects without asking `find_class`, and DUP shares them.
_REFUSED_OPCODES = {"EXT1", "EXT2", "EXT4", "DUP"}
# Only what these make may be used twice. Shared tuples could nest into one that takes for ever to hash.
_SHARABLE = {"GLOBAL", "STACK_GLOBAL", "REDUCE", "BINUNICODE", "SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}


class _Storage(NamedTuple):
    kind: str
    key: str
    count: int  # type: ignore[assignment]

    @property
    def size(self) -> int:
        return self.count * np.dtype(STORED_TYPES[self.kind]).itemsize


class _View(NamedTuple):
    """A tensor's place in its storage, in elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


_Opener = Callable[[_Storage], contextlib.AbstractContextManager[Any]]


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, origin: Path) -> None:
        super().__init__(io.BytesIO(content))
        self.storages: dict[str, _Storage] = {}
        self._origin = origin

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("collections", "OrderedDict"): lambda: collections.OrderedDict(),
            ("torch._utils", "_rebuild_tensor_v2"): lambda *arguments: _checked(_View(*arguments[:4])),
            ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: _checked(tensor),
            **{("torch", storage): kind for storage, kind in _STORAGE_TYPES.items()},
        }
        if (module, name) not in allowed:
            raise InputError(
                f"{self._origin} refers to {module}.{name}. Only tensors of {', '.join(STORED_TYPES)} are read from "
                "such a file, because anything else could run code."
            )
        return allowed[module, name]

    def persistent_load(self, identity: Any) -> _Storage:
        tag, kind, key, _, count, *view = identity
        if (
            tag != "storage"
            or kind not in STORED_TYPES
            or not isinstance(key, str)
            or not _are_sizes([count])
            or any(view)
        ):
            raise ValueError("a storage is described wrongly")
        return self.storages.setdefault(key, _Storage(kind, key, count))


def open_torch_file(path: Path, stack: contextlib.ExitStack) -> dict[str, StoredTensor]:
    """Returns the tensors of a file by name. They can be read until `stack` closes."""
    with reading(path):
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        is_zip = file.read(2) == b"PK"
        try:
            views, opener = _open_zip(stack.enter_context(open_zip(path)), path) if is_zip else _open_legacy(file, path)
            if not all(isinstance(name, str) and isinstance(view, _View) for name, view in views.items()):
                raise ValueError("it must map names to tensors")
        except InputError:
            raise
        except (
            pickle.UnpicklingError,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            EOFError,
            OverflowError,
        ) as error:
            raise InputError(f"{path} is damaged, or is no file of PyTorch weights: {error}.") from None
    require_memory(max((view.storage.size for view in views.values()), default=0), str(path))
    return {
        name: StoredTensor(view.shape, functools.partial(_read, view, opener, path)) for name, view in views.items()
    }


def _unpickle(content: bytes, origin: Path) -> tuple[Any, dict[str, _Storage], int]:
    """Returns the first pickle in `content`, the storages that it names, and its length."""
    length = _scan(content)
    unpickler = _Unpickler(content, origin)
    return unpickler.load(), unpickler.storages, length


def _scan(content: bytes) -> int:
    """Returns a pickle's length. It refuses one that would take far more time or memory than its size suggests."""
    stream, tuples, maker = io.BytesIO(content), 0, ""
    makers: dict[Any, str] = {}  # of each object in the memo
    for opcode, argument, _ in pickletools.genops(stream):  # it finds lengths that lie, before they are allocated
        name = opcode.name
        tuples += name.startswith("TUPLE")
        too_large = name.endswith(("PUT", "FRAME")) and int(argument or 0) > len(content)
        shares = name.endswith("GET") and makers.get(argument) not in _SHARABLE
        if name in _REFUSED_OPCODES or too_large or shares or tuples > _MAX_TUPLES:
            raise ValueError(f"its pickle misuses the instruction {name}")
        if name.endswith(("PUT", "MEMOIZE")):
            makers[len(makers) if argument is None else argument] = maker
        elif name != "FRAME":
            maker = name
    return stream.tell()


def _open_zip(archive: zipfile.ZipFile, path: Path) -> tuple[dict[str, _View], _Opener]:
    roots = [name.removesuffix("data.pkl") for name in archive.namelist() if name.endswith("/data.pkl")]
    if len(roots) != 1:
        raise ValueError("it has no data.pkl")
    (root,) = roots
    if f"{root}byteorder" in archive.namelist() and read_member(archive, f"{root}byteorder", 16) != b"little":
        raise ValueError("its numbers are big-endian")
    views, storages, _ = _unpickle(read_member(archive, f"{root}data.pkl", _MAX_PICKLE_BYTES), path)
    for storage in storages.values():
        if archive.getinfo(f"{root}data/{storage.key}").file_size != storage.size:
            raise ValueError(f"the storage {storage.key} has the wrong size")

    @contextlib.contextmanager
    def opener(storage: _Storage) -> Iterator[Any]:
        with unzipping(path), archive.open(f"{root}data/{storage.key}") as member:
            yield member

    return views, opener


def _open_legacy(file: BinaryIO, path: Path) -> tuple[dict[str, _View], _Opener]:
    """Five pickles come first: a magic number, a version, the system, the tensors and the order of the storages."""
    file.seek(0)
    head, position, values = file.read(_MAX_PICKLE_BYTES), 0, []
    storages: dict[str, _Storage] = {}
    for _ in range(5):
        value, named, length = _unpickle(head[position:], path)
        values.append(value)
        storages |= named
        position += length
        if values[0] != _MAGIC:
            raise ValueError("it does not begin as one")
    starts = {}
    for key in values[4]:
        starts[key] = position + 8  # after its own count
        position += 8 + storages[key].size
    if position > file.seek(0, io.SEEK_END) or starts.keys() != storages.keys():
        raise InputError(f"{path} is cut off. Copy or download it again.")

    @contextlib.contextmanager
    def opener(storage: _Storage) -> Iterator[Any]:
        file.seek(starts[storage.key])
        yield file

    return values[3], opener


def _are_sizes(numbers: Any) -> bool:
    return all(type(number) is int and 0 <= number < 1 << 48 for number in numbers)


def _span(view: _View) -> int:
    """Returns the number of elements from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))


def _checked(view: Any) -> _View:
    if not (
        isinstance(view, _View)
        and isinstance(view.storage, _Storage)
        and type(view.shape) is type(view.strides) is tuple
        and len(view.shape) <= 8
        and _are_sizes([view.offset, *view.shape, *view.strides])
        and view.offset + _span(view) <= view.storage.count
        and 0 < math.prod(view.shape) <= view.storage.count
    ):
        raise ValueError("a tensor does not lie within its storage")
    return view


def _read(view: _View, opener: _Opener, path: Path) -> np.ndarray:
    storage = view.storage
    with reading(path), opener(storage) as file:
        file.seek(view.offset * (storage.size // storage.count), io.SEEK_CUR)
        numbers = read_numbers(file, _span(view), storage.kind, str(path))
    return np.ascontiguousarray(
        np.lib.stride_tricks.as_strided(numbers, view.shape, [4 * each for each in view.strides])
    )
