"""Finds the files that a command's options name, so that no command writes over a file that it reads.

Files are compared by identity, which sees through links, other spellings of a path and the shell's redirections.
"""

import contextlib
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, link_chain, reading, require_reachable
from sockeye_lite.core.options import Option

File = StrPath | TextIO

# The names that models, runs and prepared data use. A folder may hold the user's other files too, such as translations.
_PART_OF_A_FOLDER = re.compile(
    r"version|config|log|metrics|index|lengths|training_state.*|params\..+|vocab\..+|merges\.txt"
    r"|(samples|data|tokenizer.*|.*config|.*\.index|.*_tokens.*)\.json|.+\.(ids|model|spm|safetensors|bin|npz|ya?ml)"
)
_CATALOGUE = re.compile(r".+\.(po|mo|xlf|\w*xliff)(\.\w+)?")  # a folder of them is a corpus
_SETTINGS = re.compile(r"config|(adapter_)?config\.json|.+\.npz\.(decoder\.)?yml|decoder\.yml")
_WEIGHTS = re.compile(r"params\..+|.+\.(safetensors|bin|npz)")
# A params file that one of these options names is read together with the folder around it.
_MODEL_OPTIONS = ("model", "models", "params", "params_from")


class Input(str):
    """The type for a path that a command reads and that is no declared option, such as a positional argument."""

    @property
    def paths(self) -> list[str]:
        return [self]


def check_command(values: Mapping[str, Any], declared: Mapping[str, Option]) -> None:
    """Refuses paths that cannot be reached, and an output file that is an input too.

    Every option with `path=True` is an input, except `output` and those whose names end in `_output`.
    """
    outputs: list[File] = [path for name in filter(_is_output, values) for path in _paths(name, values, declared)]
    if values.get("output") in (None, "-"):
        outputs.append(sys.stdout)
    require_not_read(outputs, [sys.stdin, *inputs_of(values, declared)])


def inputs_of(values: Mapping[str, Any], declared: Mapping[str, Option]) -> Iterator[Path]:
    """Yields the files that these options make a command read."""
    for name in (name for name in values if not _is_output(name)):
        for path in _paths(name, values, declared):
            yield path
            if os.path.isdir(path):
                yield from parts_of(path)
                yield from filter(lambda each: _CATALOGUE.fullmatch(each.name), path.rglob("*"))
            elif name in _MODEL_OPTIONS and os.path.isfile(path):
                in_state = path.parent.name.startswith(C.TRAINING_STATE_DIRNAME)
                folder = path.parent.parent if in_state else path.parent
                yield from parts_of(folder) if os.path.isfile(folder / C.CONFIG_NAME) else ()


def parts_of(folder: Path, names: re.Pattern[str] = _PART_OF_A_FOLDER) -> Iterator[Path]:
    """Yields the entries of a folder that have one of these names, and all files below them."""
    with reading(folder):
        entries = sorted(filter(names.fullmatch, os.listdir(folder))) if folder.is_dir() else []
    for entry in entries:
        yield folder / entry
        yield from (Path(parent, name) for parent, _, below in os.walk(folder / entry) for name in below)


def require_not_read(outputs: Iterable[File], inputs: Iterable[File]) -> None:
    """Refuses to go on if one of the `outputs` is one of the `inputs`."""
    read = {_identity(each): each for each in inputs}
    for output in outputs:
        if (identity := _identity(output)) and identity in read:
            name, other = _name(output), _name(read[identity])
            also = "" if other == name else f" ({other})"
            raise InputError(f"{name} is an input too{also}, and writing would destroy it. Choose another --output.")


def require_no_part_of_a_model(output: StrPath) -> None:
    """Refuses to write results over a file of any model, such as the base that an adapter names."""
    for path in link_chain(output) if os.path.isfile(output) else ():  # a model in the hub's cache consists of links
        with contextlib.suppress(OSError):
            names = os.listdir(path.parent) if _PART_OF_A_FOLDER.fullmatch(path.name) else []
            if any(map(_SETTINGS.fullmatch, names)) and any(map(_WEIGHTS.fullmatch, names)):
                raise InputError(
                    f"{os.fspath(output)} is a part of the model in {path.parent}, and writing would destroy it. "
                    "Choose another --output."
                )


def _is_output(name: str) -> bool:
    return name == "output" or name.endswith("_output")


def _paths(name: str, values: Mapping[str, Any], declared: Mapping[str, Option]) -> list[Path]:
    """Returns the paths in one option's value. A value that only contains some, as NAME=PATH does, has `paths`."""
    value, paths = values[name], []
    for item in value if isinstance(value, list | tuple) else [value] if value else []:
        if name == "plugin":
            paths.append(item if item.endswith(".py") else item.replace(".", "/") + ".py")
        else:
            paths += [item] if name in declared and declared[name].path else getattr(item, "paths", [])
    for path in paths:
        require_reachable(path)
    return [Path(path) for path in paths if path != "-"]


def _identity(file: File) -> tuple[int, int] | None:
    """Returns the device and inode of a regular file. A terminal, a pipe or /dev/null has nothing to destroy."""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # it does not exist, or is a stream in memory
        status = os.stat(file if isinstance(file, str | os.PathLike) else file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _name(file: File) -> str:
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return "standard input" if file is sys.stdin else "standard output"
