"""Finds and reads the files of a Hugging Face folder: small ones within limits, and weights in any number of shards."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import reading
from sockeye_lite.formats.huggingface.torch_file import open_torch_file
from sockeye_lite.formats.tensors import STORED_TYPES, StoredTensor, read_numbers
from sockeye_lite.model.bundle import ModelBundle

CONFIG_NAME = "config.json"
GENERATION_NAME = "generation_config.json"
ADAPTER_CONFIG_NAME = "adapter_config.json"
TOKENIZER_NAMES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "target_vocab.json", "merges.txt"),
    *("spiece.model", "sentencepiece.bpe.model", "source.spm", "target.spm"),
)
MAX_BYTES = 100_000_000  # NLLB's tokenizer.json has a third of this
_LFS_POINTER = b"version https://git-lfs"

INDEX_SUFFIX = ".index.json"
# In the order of preference.
WEIGHT_NAMES = tuple(name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", INDEX_SUFFIX))
ADAPTER_WEIGHT_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
_SAFETENSORS_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def read_small(path: Path) -> bytes:
    """Returns the content of a file that holds no weights."""
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for such a file.")
        refuse_pointer(path)
        return path.read_bytes()


def refuse_pointer(path: Path) -> None:
    """Refuses what `git clone` leaves in place of a large file if Git LFS is not installed."""
    with reading(path), open(path, "rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise InputError(f"{path} is only a Git LFS pointer. Run `git lfs pull` in that folder.")


def parse_object(content: bytes, origin: Path) -> dict[str, Any]:
    try:
        values = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{origin} is not valid JSON: {error}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{origin} must hold a JSON object.")
    return values


def read_object(path: Path) -> dict[str, Any]:
    return parse_object(read_small(path), path)


def open_tensors(folder: Path, names: Sequence[str], stack: contextlib.ExitStack) -> dict[str, StoredTensor]:
    """Returns the tensors in the first of `names` that the folder has. They can be read until `stack` closes."""
    name = next((name for name in names if (folder / name).is_file()), None)
    if name is None:
        plain = [name for name in names if not name.endswith(INDEX_SUFFIX)]
        raise InputError(f"{folder} is incomplete: it has no {' and no '.join(plain)}.")
    tensors: dict[str, StoredTensor] = {}
    for shard in shard_names(folder / name) if name.endswith(INDEX_SUFFIX) else [name]:
        if not (folder / shard).is_file():
            raise InputError(f"{folder} is incomplete: {name} lists {shard}, which is missing.")
        refuse_pointer(folder / shard)
        tensors |= (_open_safetensors if shard.endswith(".safetensors") else open_torch_file)(folder / shard, stack)
    return tensors


def shard_names(index: Path) -> list[str]:
    """Returns the files that an index lists. They must lie beside it."""
    files = read_object(index).get("weight_map")
    if not isinstance(files, dict) or not all(re.fullmatch(r"\w[\w.-]*", str(name)) for name in files.values()):
        raise InputError(f"{index} must have a weight_map that names files of its own folder.")
    return sorted(set(map(str, files.values())))


def _open_safetensors(path: Path, stack: contextlib.ExitStack) -> dict[str, StoredTensor]:
    """The library checks the header against the file. We read the numbers, since it cannot give NumPy bfloat16."""
    import safetensors

    with reading(path):
        try:
            with safetensors.safe_open(path, "numpy") as checked:
                names = checked.keys()
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is cut off or damaged ({error}). Copy or download it again.") from None
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    tensors = {}
    for name in names:
        shape, kind, start = tuple(header[name]["shape"]), header[name]["dtype"], header[name]["data_offsets"][0]
        tensors[name] = StoredTensor(shape, functools.partial(_read, file, file.tell() + start, shape, kind, name))
    return tensors


def _read(file: BinaryIO, start: int, shape: tuple[int, ...], kind: str, name: str) -> np.ndarray:
    if kind not in _SAFETENSORS_TYPES:
        raise InputError(f"{file.name}: {name} has the type {kind}. Only {', '.join(STORED_TYPES)} can be read.")
    with reading(file.name):
        file.seek(start)
        return read_numbers(file, math.prod(shape), _SAFETENSORS_TYPES[kind], file.name).reshape(shape)


def original(model: ModelBundle, name: str) -> dict[str, Any]:
    """Returns the content of a JSON file of the model's imported ancestor, or nothing."""
    return dict(json.loads(model.originals.get(name, b"{}")))
