"""Reads the small files of a Hugging Face folder, within size limits."""

import json
from pathlib import Path
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import reading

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
