"""Our own model folder."""

import contextlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from sockeye_lite import __version__
from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats import params_file
from sockeye_lite.formats.base_file import base_checksum, load_with_base, require_base, split_base
from sockeye_lite.formats.folder_tokenizers import FILES_KEY, checksums, load_small_files
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.params_folder import folder_of, has_config, params_of
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.ensemble import join_members, split_members

logger = logging.getLogger(__name__)

FORMAT = 2
_MAKER_KEY = "sockeye-lite"
_BASE_KEY = "base"
_ENSEMBLE_KEY = "ensemble"


@FORMATS.register("sockeye-lite")
class ModelFolder(ModelFormat):
    main_file = C.CONFIG_NAME
    is_lossless = keeps_languages = True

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
        if stored.get("format") not in (None, "1", str(FORMAT)):
            raise InputError(
                f"{config_path} has format {stored['format']}, and this version reads {FORMAT}. Upgrade sockeye-lite."
            )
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
        for name, content in describing_files(model).items():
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


def describing_files(model: ModelBundle) -> dict[str, bytes]:
    """Returns all files of a model folder but the params, in the order in which to write them.

    `version` comes first, as it marks the folder as ours. `config` comes after the files that it lists.
    """
    listed = model.small_files()
    config = {
        "format": FORMAT,
        "model": model.config.to_values(),
        FILES_KEY: checksums(listed),
        "decoding": dict(model.generation),
    }
    if model.others:
        config[_ENSEMBLE_KEY] = [other.config.to_values() for other in model.others]
    if base := base_checksum(model.weights):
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
