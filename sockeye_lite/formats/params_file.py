"""Params files, which are named arrays in MXNet's format, and their places in our folders and Sockeye's.

We read and write them ourselves, because MXNet trusts the sizes in a file and misses a full disk. A CRC-32 of the rest
goes into the header's reserved word, which `mx.nd.load` ignores.
"""

import math
import os
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.files import StrPath, checksum, read_bytes, reading

Arrays = dict[str, np.ndarray]
Parts = list[bytes | memoryview]

MAX_ARRAYS = 100_000
MAX_AXES = 8
MAX_NAME_BYTES = 4096

_FILE_MAGIC = 0x112
_CHECKSUM_MARK = int.from_bytes(b"SLcs", "little")
_VERSION_1, _VERSION_2, _VERSION_3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_TYPES = [np.dtype(name) for name in ("<f4", "<f8", "<f2", "u1", "<i4", "i1", "<i8", "?")]
_HEADER = struct.Struct("<QII")


def encode_parts(arrays: Mapping[str, np.ndarray]) -> Parts:
    """Returns the content of a file of arrays. The parts are views of the arrays: write them before those change."""
    parts: Parts = [struct.pack("<Q", len(arrays))]
    for array in map(np.ascontiguousarray, arrays.values()):
        dense, cpu = 0, (1, 0)
        header = (_VERSION_2, dense, array.ndim, *array.shape, *cpu, _TYPES.index(array.dtype))
        parts += [struct.pack(f"<Iii{array.ndim}qiii", *header), array.reshape(-1).view(np.uint8).data]
    parts.append(struct.pack("<Q", len(arrays)))
    for name in map(str.encode, arrays):
        parts += [struct.pack("<Q", len(name)), name]
    return [_HEADER.pack(_FILE_MAGIC, _CHECKSUM_MARK, checksum(parts)), *parts]


def encode(arrays: Mapping[str, np.ndarray]) -> bytes:
    return b"".join(encode_parts(arrays))


def encode_weights(weights: Mapping[str, np.ndarray]) -> Parts:
    """Returns the `encode_parts` of a params file, and refuses weights that are not finite."""
    if broken := _first_not_finite(weights):
        raise RunError(f"Training diverged: {broken} is not finite, so it is not saved. Lower --initial-learning-rate.")
    return encode_parts(weights)


def decode(content: bytes | memoryview, origin: StrPath) -> Arrays:
    """Returns the arrays as views of `content`, so that a header cannot claim any memory."""
    reader = _Reader(content, origin)
    mark, stored = reader.header()
    if (mark, stored) not in ((0, 0), (_CHECKSUM_MARK, zlib.crc32(memoryview(content)[_HEADER.size :]))):
        raise reader.damaged("its checksum does not match")
    arrays = [reader.array() for _ in range(reader.count(MAX_ARRAYS, "arrays"))]
    names = [reader.name() for _ in range(reader.count(MAX_ARRAYS, "names"))]
    if len(set(names)) != len(names) or len(names) != len(arrays):
        raise reader.damaged("its arrays do not each have a name of their own")
    if reader.place != len(content):
        raise reader.damaged("it goes on after its end")
    return dict(zip(names, arrays, strict=True))


def load_weights(path: StrPath) -> Arrays:
    """Reads finite float32 arrays, without the name prefixes of MXNet's Module."""
    with reading(path), open(path, "rb") as file:
        _Reader(file.read(_HEADER.size), path).header()  # before reading all of some other, huge file
    arrays = decode(read_bytes(path), path)
    weights = {
        name.removeprefix("arg:").removeprefix("aux:"): array.astype(np.float32, copy=False)
        for name, array in arrays.items()
    }
    if broken := _first_not_finite(weights):
        raise InputError(f"{os.fspath(path)}: {broken} holds values that are not finite. Use an earlier checkpoint.")
    return weights


def _first_not_finite(weights: Mapping[str, np.ndarray]) -> str | None:
    return next((name for name, array in weights.items() if not np.isfinite(array).all()), None)


class _Reader:
    def __init__(self, content: bytes | memoryview, origin: StrPath) -> None:
        self._content = memoryview(content)
        self._origin = os.fspath(origin)
        self.place = 0

    def damaged(self, reason: str) -> InputError:
        return InputError(f"{self._origin} is damaged or not a params file: {reason}.")

    def header(self) -> tuple[int, int]:
        magic, mark, stored = self._numbers(_HEADER.format)
        if magic != _FILE_MAGIC:
            raise self.damaged("it does not begin as MXNet's files do")
        return mark, stored

    def count(self, limit: int, what: str, layout: str = "<Q") -> int:
        (count,) = self._numbers(layout)
        if count > limit:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def name(self) -> str:
        try:
            return str(self._take(self.count(MAX_NAME_BYTES, "bytes in a name")), "utf-8")
        except UnicodeDecodeError:
            raise self.damaged("a name is not UTF-8") from None

    def array(self) -> np.ndarray:
        (version,) = self._numbers("<I")
        if version in (_VERSION_2, _VERSION_3) and self._numbers("<i") != (0,):
            raise self.damaged("it holds a sparse array")
        oldest = version not in (_VERSION_1, _VERSION_2, _VERSION_3)
        self.place -= 4 * oldest  # that format has no version, and begins with the number of axes
        shape = self._numbers(f"<{self.count(MAX_AXES, 'axes', '<I')}{'I' if oldest else 'Q'}")
        *_device, type_number = self._numbers("<iiI")
        if type_number >= len(_TYPES) or math.prod(filter(None, shape)) >= 2**56:
            raise self.damaged("an array has an impossible type or shape")
        kind = _TYPES[type_number]
        return np.frombuffer(self._take(math.prod(shape) * kind.itemsize), kind).reshape(shape)

    def _numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def _take(self, size: int) -> memoryview:
        if size > len(self._content) - self.place:
            raise self.damaged("it ends before the data that it announces")
        self.place += size
        return self._content[self.place - size : self.place]


def folder_of(path: Path) -> Path:
    """Returns the model folder that `path` is, or that it lies in."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name.startswith(C.TRAINING_STATE_DIRNAME) else path.parent


def has_config(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (C.CONFIG_NAME, C.VERSION_NAME))


def params_of(path: Path, checkpoint: int | None) -> Path:
    """Returns the params file to load: `path` itself, or else the folder's best checkpoint or the chosen one."""
    if path.is_file():
        if checkpoint is not None:
            raise InputError(f"{path} is a params file, so no checkpoint can be chosen from it.")
        return path
    params = path / (C.PARAMS_BEST_NAME if checkpoint is None else C.PARAMS_NAME.format(checkpoint))
    if not params.exists():
        present = sorted(each.name for each in path.glob("params.*"))
        raise InputError(f"{params} does not exist. The folder has {', '.join(present) or 'no checkpoint yet'}.")
    return params
