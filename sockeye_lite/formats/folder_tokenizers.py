"""Reads the tokenizers of a model folder, and refuses files that are lost, damaged or another model's.

From format 2 on, `config` lists the files with their checksums. An older folder is judged by what else it holds.
"""

import codecs
import logging
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.model.bundle import originals_among
from sockeye_lite.tokenization.fitted_model import WORD_START
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

FILES_KEY = "files"
_ADVICE = "Restore it from a copy of the model, or by repeating the command that trained it."


def checksums(contents: Mapping[str, bytes]) -> dict[str, str]:
    """Returns the list of these files as `config` holds it."""
    return {name: _checksum(content) for name, content in contents.items()}


def load_tokenizers(folder: Path) -> TokenizerSet:
    return load_small_files(folder)[0]


def load_small_files(folder: Path) -> tuple[TokenizerSet, dict[str, bytes]]:
    """Returns a folder's tokenizers, and the originals of an imported ancestor."""
    config = folder / C.CONFIG_NAME
    listed = _optional_mapping(config).get(FILES_KEY)
    if listed is None:
        tokenizers = TokenizerSet.load(folder)
        _require_own_subwords(folder, tokenizers)
        return tokenizers, {}
    if not isinstance(listed, dict) or not all(re.fullmatch(r"[\w.-]+", name) for name in listed):
        raise InputError(f"{config}: '{FILES_KEY}' must give the checksum of each file by its name.")
    contents = {name: _read_checked(folder / name, listed[name]) for name in listed}
    return TokenizerSet.from_files(contents, folder), originals_among(contents)


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _optional_mapping(path: Path) -> dict[str, Any]:
    return safe_yaml.load_mapping(path) if os.path.isfile(path) else {}


def _read_checked(path: Path, checksum: str) -> bytes:
    if not os.path.isfile(path):
        raise InputError(f"{path} is missing. {_ADVICE}")
    content = files.read_bytes(path)
    if _checksum(content) != checksum:
        content = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")  # as git on Windows leaves text
        if _checksum(content) != checksum:
            raise InputError(f"{path} is damaged or another model's: its checksum does not match. {_ADVICE}")
    return content


def _require_own_subwords(folder: Path, tokenizers: TokenizerSet) -> None:
    """Checks the subword models of a folder that does not list its files."""
    state = folder / C.TRAINING_STATE_DIRNAME / "checksums"
    recorded = files.read_bytes(state).decode(errors="replace") if os.path.isfile(state) else ""
    sides = (tokenizers.source, tokenizers.target)
    for side, name in enumerate((C.SOURCE_SUBWORDS_NAME, C.TARGET_SUBWORDS_NAME)):
        path, tokenizer = folder / name, sides[side]
        if entry := re.search(rf"^([0-9a-f]{{8}}) {re.escape(name)}$", recorded, re.MULTILINE):
            _read_checked(path, entry[1])
        elif isinstance(tokenizer, SentencePieceTokenizer):
            _require_pieces_of_vocab(path, tokenizer, sides[1 - side])
        elif not recorded and any(token.startswith(WORD_START) for token in tokenizer.vocab.entries):
            _require_split_beforehand(path, side)


def _require_pieces_of_vocab(path: Path, tokenizer: Tokenizer, other_side: Tokenizer) -> None:
    """Refuses a subword model that could not have written the tokens of its vocabulary."""
    writers = [tokenizer, other_side] if tokenizer.vocab == other_side.vocab else [tokenizer]
    tokens = tokenizer.vocab.entries[len(C.SPECIAL_SYMBOLS) :]
    strange = [token for token in tokens if not any(_could_write(each, token) for each in writers)]
    if len(strange) > len(tokens) / 100:
        args = _optional_mapping(path.with_name(C.ARGS_NAME))
        if not (args.get("source-vocab") or args.get("target-vocab")):  # a user's own vocabulary may hold anything
            raise InputError(f"{path} is another model's: it lacks the vocabulary's {name_some(strange)}. {_ADVICE}")


def _could_write(tokenizer: Tokenizer, token: str) -> bool:
    if not isinstance(tokenizer, SentencePieceTokenizer):
        return True
    number_of, unknown = tokenizer.processor.piece_to_id, tokenizer.processor.unk_id()
    # A run of characters that the model has never seen becomes one token.
    return number_of(token) != unknown or all(number_of(character) == unknown for character in token)


def _require_split_beforehand(path: Path, side: int) -> None:
    """Judges a vocabulary of pieces without a subword model, which is right only if the user split the text."""
    args = _optional_mapping(path.with_name(C.ARGS_NAME))
    subwords = args.get("subwords")
    if not subwords or not isinstance(subwords, list) or args.get("params") or args.get("prepared-data"):
        logger.warning(
            "The vocabulary holds subwords, but there is no %s. The text must come split as in training.", path
        )
    elif subwords[-side] != "none":  # one value serves both sides
        raise InputError(f"{path} is missing. {_ADVICE}")
