"""The training state: a checksummed folder that is replaced as a whole, with the previous one kept as a fallback."""

import json
import logging
import mmap
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.stateful import State
from sockeye_lite.formats import params_file
from sockeye_lite.upgrades import FORMAT, upgrade_state

logger = logging.getLogger(__name__)

_VALUES_NAME, _ARRAYS_NAME, _CHECKSUMS_NAME = "state.json", "arrays", "checksums"
_LARGE_WEIGHTS_BYTES = 100_000_000
_ARRAY_KEY = "$array"
_COPIED_BYTES = 1 << 16  # a part may keep a small array, which must not keep the whole file mapped


@dataclass(frozen=True)
class SavedState:
    """The content of each file of a state: raw weights, all `Stateful` parts, and the tokenizers.

    The large files are never copied in memory. A state to be saved holds views of the live arrays. A loaded one maps
    the file of its arrays, and leaves the weights for the model to read.
    """

    files: Mapping[str, Any]

    @classmethod
    def of(cls, state: State, weights: Mapping[str, np.ndarray], tokenizer_files: Mapping[str, bytes]) -> "SavedState":
        arrays: params_file.Arrays = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            if not isinstance(value, np.ndarray):
                raise TypeError(f"A state holds JSON values and NumPy arrays, not {type(value).__name__}.")
            arrays[name := str(len(arrays))] = value
            return {_ARRAY_KEY: name}

        values = json.dumps({"format": FORMAT, **state}, default=set_aside).encode()
        return cls(
            {
                C.TRAINING_STATE_PARAMS_NAME: params_file.encode_weights(weights),
                _VALUES_NAME: values,
                _ARRAYS_NAME: params_file.encode_parts(arrays),
                **tokenizer_files,
            }
        )

    def values(self) -> State:
        arrays = params_file.decode(self.files[_ARRAYS_NAME], _ARRAYS_NAME)
        arrays = {
            name: array if array.nbytes > _COPIED_BYTES and array.flags.writeable else array.copy()
            for name, array in arrays.items()
        }
        state: State = json.loads(
            self.files[_VALUES_NAME], object_hook=lambda each: arrays[each[_ARRAY_KEY]] if _ARRAY_KEY in each else each
        )
        return upgrade_state(state)


class StateStore:
    """Saves and loads the training state of a run folder."""

    def __init__(self, folder: Path) -> None:
        self.current = folder / C.TRAINING_STATE_DIRNAME
        self._next = folder / f"{C.TRAINING_STATE_DIRNAME}.next"
        self._previous = folder / f"{C.TRAINING_STATE_DIRNAME}.previous"
        self.loaded_from: Path | None = None

    def load(self) -> SavedState | None:
        """Returns the newest whole state, or None if none was ever saved. It changes nothing."""
        faults = []
        for folder in (self._next, self.current, self._previous):
            if not folder.exists():
                continue
            try:
                state = _read(folder)
            except InputError as fault:
                faults += [] if folder == self._next else [str(fault)]  # an unfinished save is no fault
                continue
            if folder == self._previous:
                logger.warning("%s Going on from %s.", faults[0] if faults else f"{self.current} is missing.", folder)
            self.loaded_from = folder
            return state
        if faults:
            raise InputError(
                f"No whole training state is left. {' '.join(faults)} "
                "To go on from a checkpoint, pass it as --params with a new --output."
            )
        return None

    def save(self, state: SavedState) -> None:
        if self.loaded_from == self._next:  # finish the save that was interrupted
            self._rotate()
        files.remove(self._next)
        files.make_folder(self._next)
        for name, content in state.files.items():
            files.write_flushed(self._next / name, content)
        files.write_flushed(self._next / _CHECKSUMS_NAME, _checksums(state.files))
        files.flush_folder(self._next)
        self._rotate()

    def shrink(self) -> None:
        """Drops a large state's fallback, and its optimizer's moments, which are two thirds of it.

        It is for a run whose learning rate has decayed. If that goes on, it warms up again in any case.
        """
        weights = self.current / C.TRAINING_STATE_PARAMS_NAME
        if weights.stat().st_size < _LARGE_WEIGHTS_BYTES or not (state := self.load()):
            return
        model = (values := state.values())["trainer"]["model"]
        if used := [each["optimizer"] for each in model.get("members", [model]) if each["optimizer"]["count"]]:
            for optimizer in used:
                optimizer |= {"count": 0, "slots": {}}
            others = {name: each for name, each in state.files.items() if name not in (_VALUES_NAME, _ARRAYS_NAME)}
            self.save(SavedState.of(values, params_file.load_weights(weights), others))
        files.remove(self._previous)

    def _rotate(self) -> None:
        if self.current.exists():
            keep_current = self.loaded_from != self._previous  # otherwise it is damaged
            files.remove(self._previous if keep_current else self.current)
            if keep_current:
                files.move_folder(self.current, self._previous)
        files.move_folder(self._next, self.current)
        self.loaded_from = self.current


def _checksums(contents: Mapping[str, files.Content]) -> bytes:
    return _sealed(b"".join(b"%08x %s\n" % (files.checksum(each), name.encode()) for name, each in contents.items()))


def _sealed(lines: bytes) -> bytes:
    """Adds a last line with the checksum of the others."""
    return lines + b"%08x\n" % zlib.crc32(lines)


def _read(folder: Path) -> SavedState:
    listing = files.read_bytes(folder / _CHECKSUMS_NAME)
    entries = re.findall(rb"^([0-9a-f]{8}) ([\w.]+)$", listing, re.MULTILINE)
    if not entries or listing != _sealed(listing[:-9]):
        raise InputError(f"{folder / _CHECKSUMS_NAME} is damaged.")
    contents = {}
    for checksum, name in entries:
        path = folder / name.decode()
        if files.checksum(files.read_blocks(path)) != int(checksum, 16):
            raise InputError(f"{path} is damaged: its checksum does not match.")
        if path.name != C.TRAINING_STATE_PARAMS_NAME:
            contents[path.name] = _mapped(path) if path.name == _ARRAYS_NAME else files.read_bytes(path)
    return SavedState(contents)


def _mapped(path: Path) -> memoryview:
    """Maps a file into memory. A change to that memory leaves the file as it is."""
    with files.reading(path), open(path, "rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
