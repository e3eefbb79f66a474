"""The params of a model with adapters. Its folder holds the frozen base once, and each params file only adapters."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats import params_file
from sockeye_lite.formats.params_folder import folder_of
from sockeye_lite.model.adapters import is_adapter


def split_base(weights: Mapping[str, np.ndarray]) -> tuple[params_file.Arrays, params_file.Arrays]:
    """Returns the base, and the weights that a params file holds. A model without adapters has no base."""
    adapters = {name: array for name, array in weights.items() if is_adapter(name)}
    others = {name: array for name, array in weights.items() if name not in adapters}
    return (others, adapters) if adapters else ({}, others)


def base_checksum(weights: Mapping[str, np.ndarray]) -> str | None:
    """Returns the checksum by which `config` and the training state know a model's base, if it has one."""
    base, _ = split_base(weights)
    return f"{files.checksum(params_file.encode_parts(base)):08x}" if base else None


def require_base(folder: Path, found: str | None, recorded: str | None) -> None:
    """Refuses the base in `folder` if the checksum that was `found` for it is not the `recorded` one."""
    if found != recorded:
        raise InputError(
            f"{folder / C.PARAMS_BASE_NAME} is another model's: its checksum does not match. "
            "Restore it from a copy of the model."
        )


def load_with_base(path: files.StrPath) -> params_file.Arrays:
    """Reads a params file. If it holds only adapters, the base of the folder that it lies in is added."""
    weights = params_file.load_weights(path)
    if not weights or not all(map(is_adapter, weights)):
        return weights
    base = folder_of(Path(path)) / C.PARAMS_BASE_NAME
    if not os.path.isfile(base):
        raise InputError(
            f"{os.fspath(path)} holds only adapters, and their base {base} is missing. "
            "Keep the file in its model folder, or restore the base from a copy of the model."
        )
    return params_file.load_weights(base) | weights
