"""Reads Marian's .npz: its arrays one at a time, and the configuration that is stored among them."""

import functools
import math
import zipfile
from typing import IO, Any

import numpy as np

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.archives import unzipping
from sockeye_lite.formats.tensors import StoredTensor, read_numbers

CONFIG_ARRAY = "special:model.yml"
_TYPES = {"<f4": "float32", "<f2": "float16"}


def open_arrays(archive: zipfile.ZipFile, origin: str) -> tuple[dict[str, StoredTensor], dict[str, Any]]:
    """Returns the weights by name, and the model's configuration. Only headers are read so far."""
    tensors, config = {}, None
    for member in archive.namelist():
        name = member.removesuffix(".npy")
        with unzipping(origin), archive.open(member) as file:
            shape, _, kind = _header(file)
            if name == CONFIG_ARRAY:
                config = safe_yaml.parse_mapping(file.read(safe_yaml.MAX_BYTES + 1).rstrip(b"\0"), f"{origin}: {name}")
            elif kind.str not in _TYPES:
                raise InputError(f"{origin}: {name} has the type {kind}. Only float32 and float16 can be read.")
            else:
                tensors[name] = StoredTensor(shape, functools.partial(_read, archive, member, origin))
    if config is None:
        raise InputError(f"{origin} is no model of Marian: it has no {CONFIG_ARRAY}.")
    return tensors, config


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns an array's shape, whether it is in Fortran's order, and its type."""
    if np.lib.format.read_magic(file) != (1, 0):  # later versions only serve headers that no weights need
        raise ValueError("an array has an unknown version")
    header: tuple[tuple[int, ...], bool, np.dtype] = np.lib.format.read_array_header_1_0(file)
    return header


def _read(archive: zipfile.ZipFile, member: str, origin: str) -> np.ndarray:
    with unzipping(origin), archive.open(member) as file:
        shape, by_columns, kind = _header(file)
        return read_numbers(file, math.prod(shape), _TYPES[kind.str], origin).reshape(
            shape, order="F" if by_columns else "C"
        )
