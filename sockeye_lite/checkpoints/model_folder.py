"""A model as inference needs it, and the files that describe it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import __version__
from sockeye_lite import constants as C
from sockeye_lite.checkpoints.params_file import Arrays, load_weights
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.codec import Codec
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import Parameter

FORMAT = 1
_MAKER_KEY = "sockeye-lite"


@dataclass(frozen=True, eq=False)
class SavedModel:
    config: ModelConfig
    codec: Codec
    weights: Arrays
    decoding: Mapping[str, Any] = field(default_factory=dict)  # its defaults for the flags of translate


def describing_files(config: ModelConfig, codec: Codec, decoding: Mapping[str, Any]) -> dict[str, bytes]:
    """All of a model folder but the params. `version` comes first: it marks the folder as ours."""
    return {
        C.VERSION_NAME: safe_yaml.dump({_MAKER_KEY: __version__, "format": FORMAT}),
        C.CONFIG_NAME: safe_yaml.dump({"format": FORMAT, "model": config.to_values(), "decoding": dict(decoding)}),
        **codec.to_files(),
    }


def is_ours(folder: Path) -> bool:
    try:
        with open(folder / C.VERSION_NAME, "rb") as file:
            return file.read(len(_MAKER_KEY)) == _MAKER_KEY.encode()
    except OSError:
        return False


def read_own_model(folder: Path, params: Path) -> SavedModel:
    path = folder / C.CONFIG_NAME
    stored = safe_yaml.load_mapping(path)
    model, decoding = stored.get("model"), stored.get("decoding") or {}
    if stored.get("format") not in (None, str(FORMAT)):
        raise InputError(
            f"{path} has format {stored['format']}, and this version reads {FORMAT}. Upgrade sockeye-lite."
        )
    if not isinstance(model, dict) or not isinstance(decoding, dict):
        raise InputError(f"{path} does not describe a model.")
    try:
        config = ModelConfig.from_values(model)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SavedModel(config, Codec.load(folder), load_weights(params), decoding)


def require_consistent(model: SavedModel, params: Path) -> None:
    data, codec = model.config.data, model.codec
    expected = (data.source_vocab_size, data.target_vocab_size, *data.factor_vocab_sizes)
    found = tuple(map(len, (codec.source_vocab, codec.target_vocab, *codec.factor_vocabs)))
    if found != expected:
        raise InputError(f"The vocabularies in {params.parent} have {found} entries, but its config says {expected}.")
    require_fit(model.weights, Network(model.config).parameters, str(params))


def require_fit(
    weights: Mapping[str, np.ndarray],
    parameters: Mapping[str, Parameter],
    origin: str,
    *,
    allow_missing: bool = False,
    ignore_extra: bool = False,
    advice: tuple[str, str] = ("", ""),
) -> None:
    """`advice` follows the message about missing and about extra parameters."""
    for name, parameter in parameters.items():
        if name in weights and weights[name].shape != parameter.shape:
            raise InputError(
                f"{origin}: {name} has the shape {weights[name].shape}, but the model needs {parameter.shape}."
            )
    missing, extra = (
        [name for name in parameters if name not in weights],
        [name for name in weights if name not in parameters],
    )
    if missing and not allow_missing:
        raise InputError(f"{origin} lacks {name_some(missing)}.{advice[0]}")
    if extra and not ignore_extra:
        raise InputError(f"{origin} holds {name_some(extra)}, which the model lacks.{advice[1]}")


def name_some(names: list[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
