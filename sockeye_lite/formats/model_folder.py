"""Our own model folder. That of a model with adapters holds the frozen base once, and each params file only adapters.

From format 2 on, `config` lists the files with their checksums. An older folder is judged by what else it holds.
"""

import codecs
import contextlib
import json
import logging
import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import __version__
from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.formats import params_file
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.params_file import folder_of, has_config, params_of
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.bundle import ModelBundle, originals_among
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.ensemble import join_members, split_members
from sockeye_lite.tokenization.subwords import WORD_START, SentencePieceTokenizer
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.upgrades import FORMAT, require_readable

logger = logging.getLogger(__name__)

FILES_KEY = "files"
_ADVICE = "Restore it from a copy of the model, or by repeating the command that trained it."

_MAKER_KEY = "sockeye-lite"
_BASE_KEY = "base"
_ENSEMBLE_KEY = "ensemble"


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


@FORMATS.register("sockeye-lite")
class ModelFolder(ModelFormat):
    main_file = C.CONFIG_NAME
    is_self_contained = is_lossless = keeps_languages = True

    def recognizes(self, path: Path) -> bool:
        return has_config(folder_of(path))

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        folder = folder_of(path)
        config_path = folder / C.CONFIG_NAME
        if not config_path.is_file():
            raise InputError(f"{folder} is not a model folder: it has no {C.CONFIG_NAME}.")
        stored = safe_yaml.load_mapping(config_path)
        others, generation = stored.get(_ENSEMBLE_KEY) or [], stored.get("decoding") or {}
        models: list[Any] = [stored.get("model"), *(others if isinstance(others, list) else [None])]
        require_readable(config_path, stored.get("format") or 1)
        if not all(isinstance(each, dict) for each in (*models, generation)):
            raise InputError(f"{config_path} does not describe a model.")
        try:
            configs = list(map(ModelConfig.from_values, models))
        except InputError as error:
            raise InputError(f"{config_path}: {error}") from None
        weights = load_with_base(_params_of(path, checkpoint))
        if base := base_checksum(weights):
            require_base(folder, base, stored.get(_BASE_KEY))
        tokenizers, originals = load_small_files(folder)
        members = split_members(weights)
        if len(members) != len(configs):
            raise InputError(f"{config_path} describes {len(configs)} model(s), but the params hold {len(members)}.")
        first, *rest = (
            ModelBundle(config, tokenizers, own, generation, originals, f"{config_path}, under 'decoding'")
            for config, own in zip(configs, members, strict=True)
        )
        return replace(first, others=rest)

    def write(self, model: ModelBundle, folder: Path) -> None:
        for name, content in describing_files(model, base_checksum(model.weights)).items():
            files.write_flushed(folder / name, content)
        joined = join_members([member.weights for member in model.members])
        for name, weights in zip((C.PARAMS_BASE_NAME, C.PARAMS_BEST_NAME), split_base(joined), strict=True):
            if weights:
                files.write_flushed(folder / name, params_file.encode_weights(weights))


def _params_of(path: Path, checkpoint: int | None) -> Path:
    """Returns the params file to load. A run that stopped before its first checkpoint gives its saved weights."""
    if checkpoint is None and path.is_dir() and not any(path.glob("params.[0-9]*[0-9]")):
        state = path / C.TRAINING_STATE_DIRNAME
        if not (path / C.PARAMS_BEST_NAME).exists() and (updates := _saved_updates(state)):
            logger.warning("%s has no checkpoint, so the weights that update %d saved are used.", path, updates)
            return state / C.TRAINING_STATE_PARAMS_NAME
    return params_of(path, checkpoint)


def _saved_updates(state: Path) -> int:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return int(json.loads((state / "state.json").read_bytes())["trainer"]["progress"]["updates"])
    return 0


def describing_files(model: ModelBundle, base: str | None = None, **more: Any) -> dict[str, bytes]:
    """Returns all files of a model folder but the params, in the order in which to write them.

    `version` comes first, as it marks the folder as ours. `config` comes after the files that it lists, and
    has `more` entries. `base` is the `base_checksum` of the weights as they were stored.
    """
    listed = model.small_files()
    config = {
        "format": FORMAT,
        "model": model.config.to_values(),
        FILES_KEY: checksums(listed),
        "decoding": dict(model.generation),
        **more,
    }
    if model.others:
        config[_ENSEMBLE_KEY] = [other.config.to_values() for other in model.others]
    if base:
        config[_BASE_KEY] = base
    return {
        C.VERSION_NAME: safe_yaml.dump({_MAKER_KEY: __version__, "format": FORMAT}),
        **listed,
        C.CONFIG_NAME: safe_yaml.dump(config),
    }


def is_ours(folder: Path) -> bool:
    """Says whether sockeye-lite began to write this folder."""
    try:
        with open(folder / C.VERSION_NAME, "rb") as file:
            return file.read(len(_MAKER_KEY)) == _MAKER_KEY.encode()
    except OSError:
        return False
