"""A PEFT folder with a LoRA adapter, which is merged into the weights of its base model."""

import contextlib
import functools
import math
import re
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.hub import download
from sockeye_lite.formats.huggingface.json_files import ADAPTER_CONFIG_NAME, CONFIG_NAME, read_object
from sockeye_lite.formats.huggingface.weight_files import ADAPTER_WEIGHT_NAMES, WEIGHT_NAMES, open_tensors
from sockeye_lite.formats.tensors import StoredTensor

PREFIX = "base_model.model."
_FACTOR = re.compile(re.escape(PREFIX) + r"((?:model\.)?(?:en|de)coder\.(?:layers|block)\..+)\.lora_[AB]\.weight")
# With any of these, merging is more than W + scale x B A.
_REFUSED = (
    *("use_dora", "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "fan_in_fan_out"),
    *("layer_replication", "trainable_token_indices", "target_parameters", "alora_invocation_tokens", "use_qalora"),
)
# The other ways to initialise an adapter change the base's weights too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")


class Adapter:
    def __init__(self, folder: Path) -> None:
        self._folder, self._origin = folder, folder / ADAPTER_CONFIG_NAME
        self._config = config = read_object(self._origin)
        plain = {"peft_type": ("LORA",), "bias": (None, "none"), "init_lora_weights": (None, *_PLAIN_STARTS)}
        refused = [key for key, values in plain.items() if config.get(key) not in values]
        if refused := refused + [key for key in _REFUSED if config.get(key)]:
            raise InputError(
                f"{self._origin} has {refused[0]} {config.get(refused[0])}, and only plain LoRA can be merged here. "
                "Merge it with PEFT's merge_and_unload, and give that folder."
            )
        self._rank, alpha = config.get("r"), config.get("lora_alpha")
        if type(self._rank) is not int or self._rank < 1 or type(alpha) not in (int, float):
            raise InputError(f"{self._origin} must give r and lora_alpha as numbers.")
        self._scale = config["lora_alpha"] / (math.sqrt(self._rank) if config.get("use_rslora") else self._rank)
        self._from_hub = folder.parent.name == "snapshots"

    def base_folder(self) -> Path:
        """Returns the folder of the base model. Only an adapter from the hub may fetch its base from there."""
        name = str(self._config.get("base_model_name_or_path"))
        for folder in (self._folder, self._folder / name, Path(name)):
            if (folder / CONFIG_NAME).is_file() and any((folder / each).is_file() for each in WEIGHT_NAMES):
                return folder
        revision = self._config.get("revision")
        return download(C.HUB_PREFIX + name + (f"@{revision}" if revision else ""), cached_only=not self._from_hub)

    def merged(self, base: dict[str, StoredTensor], stack: contextlib.ExitStack) -> dict[str, StoredTensor]:
        """Returns the tensors of the base, of which those with an adapter are merged when they are read."""
        factors, tensors = open_tensors(self._folder, ADAPTER_WEIGHT_NAMES, stack), dict(base)
        for name in factors:
            if not (match := _FACTOR.fullmatch(name)):
                raise InputError(f"{self._folder} holds {name}. Only adapters of the layers' matrices can be merged.")
            target = next(
                (each for each in (match[1], match[1].removeprefix("model.")) if f"{each}.weight" in base), ""
            )
            weight, (down, up) = (
                base.get(f"{target}.weight"),
                (factors.get(f"{PREFIX}{match[1]}.lora_{letter}.weight") for letter in "AB"),
            )
            if not (weight and down and up) or (down.shape, up.shape) != (
                (self._rank, *weight.shape[1:]),
                (*weight.shape[:1], self._rank),
            ):
                raise InputError(f"{self._folder}: the adapter of {match[1]} does not fit the base model.")
            tensors[f"{target}.weight"] = StoredTensor(weight.shape, functools.partial(self._merge, weight, down, up))
        return tensors

    def _merge(self, weight: StoredTensor, down: StoredTensor, up: StoredTensor) -> np.ndarray:
        merged: np.ndarray = weight.read() + np.float32(self._scale) * (up.read() @ down.read())
        return merged
