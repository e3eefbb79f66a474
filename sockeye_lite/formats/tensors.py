"""Other programs' tensors, which are read one at a time, also from zip files, and the tables that name them."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from sockeye_lite.core import bfloat16
from sockeye_lite.core.errors import InputError, RunError, name_some
from sockeye_lite.core.files import StrPath, reading
from sockeye_lite.core.workers import memory_limit
from sockeye_lite.model.parameters import Parameter

# How each type of number is stored.
STORED_TYPES = {"float32": "<f4", "float16": "<f2", "bfloat16": "<u2"}

# For each of our parameters, the names of the tensors that are stacked along the first axis to make it.
NameTable = dict[str, tuple[str, ...]]


@contextlib.contextmanager
def unzipping(origin: StrPath) -> Iterator[None]:
    """Turns a failure to unpack `origin` into an `InputError`."""
    try:
        with reading(origin):
            yield
    except (InputError, RunError):
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as error:
        raise InputError(f"{origin} is cut off or damaged ({error}). Copy or download it again.") from None


def open_zip(file: Path | IO[bytes], origin: str | None = None) -> zipfile.ZipFile:
    """Opens a zip whose members are stored or deflated. Python unpacks the other kinds without a limit."""
    with unzipping(origin or str(file)):
        archive = zipfile.ZipFile(file)
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in archive.infolist()):
        archive.close()
        raise InputError(f"{origin or file} is compressed by another method than deflate. Unpack it first.")
    return archive


def read_member(archive: zipfile.ZipFile, name: str, limit: int, origin: str | None = None) -> bytes:
    """Returns the content of a member that has at most `limit` bytes."""
    origin = origin or str(archive.filename)
    if archive.getinfo(name).file_size > limit:
        raise InputError(f"{origin}: {name} is larger than {limit:,} bytes, the limit for such a file.")
    with unzipping(origin), archive.open(name) as member:
        return member.read(limit)


@dataclass(frozen=True)
class StoredTensor:
    """A tensor in a file. Its shape is known before anything is allocated."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]  # as float32

    def reshaped(self, *shape: int) -> "StoredTensor":
        return StoredTensor(shape, lambda: self.read().reshape(shape))


def read_numbers(file: IO[bytes], count: int, kind: str, origin: str) -> np.ndarray:
    """Reads `count` numbers of one of `STORED_TYPES` as float32, (count,)."""
    stored = np.empty(count, STORED_TYPES[kind])
    view = stored.view(np.uint8)
    for start in range(0, len(view), 1 << 24):  # a zip member would first make a copy of all that is asked for
        block = view[start : start + (1 << 24)]
        if file.readinto(block) != len(block):  # type: ignore[attr-defined]
            raise InputError(f"{origin} is cut off. Copy or download it again.")
    return bfloat16.widen(stored) if kind == "bfloat16" else stored.astype(np.float32, copy=False)


def require_memory(size: int, origin: str) -> None:
    """Refuses to load `size` bytes of weights if they and their working copy exceed the memory."""
    limit, source = memory_limit()
    if 2 * size > limit:
        raise InputError(
            f"{origin} is too large: loading it takes {2 * size / 1e9:,.1f} GB of memory, "
            f"but {source} {limit / 1e9:,.1f} GB."
        )


def require_tensors(
    table: NameTable, tensors: Mapping[str, StoredTensor], parameters: Mapping[str, Parameter], origin: str
) -> None:
    """Refuses tensors that are missing, left over, of another shape than the config implies, or too large."""
    wanted = {
        part: (parameters[name].shape[0] // len(parts), *parameters[name].shape[1:])
        for name, parts in table.items()
        for part in parts
    }
    if missing := [name for name in wanted if name not in tensors]:
        raise InputError(f"{origin} is incomplete: its weights lack {name_some(missing)}.")
    if extra := sorted(tensors.keys() - wanted.keys()):
        raise InputError(f"{origin} holds {name_some(extra)}, which its configuration has no place for.")
    for name, shape in wanted.items():
        if tensors[name].shape != shape:
            raise InputError(
                f"{origin}: {name} has the shape {tensors[name].shape}, but its configuration says {shape}."
            )
    require_memory(4 * sum(map(math.prod, wanted.values())), origin)


def gather(table: NameTable, tensors: Mapping[str, StoredTensor], origin: str) -> dict[str, np.ndarray]:
    """Reads our parameters from the tensors that `require_tensors` has accepted."""

    def read(parts: Sequence[str]) -> np.ndarray:
        values = np.concatenate([tensors[part].read() for part in parts]) if parts[1:] else tensors[parts[0]].read()
        if not (np.isfinite(values.min()) and np.isfinite(values.max())):
            raise InputError(f"{origin} is damaged: {' or '.join(parts)} holds numbers that are not finite.")
        return values

    return {name: read(parts) for name, parts in table.items()}


def scatter(table: NameTable, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Undoes `gather`: returns views of our parameters under the other program's names."""
    return {
        part: values
        for name, parts in table.items()
        for part, values in zip(parts, np.split(weights[name], len(parts)), strict=True)
    }
