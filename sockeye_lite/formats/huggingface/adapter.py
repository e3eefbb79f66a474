"""A PEFT folder with a LoRA adapter, which is merged into the weights of its base model."""

import contextlib
import functools
import math
import re
from pathlib import Path

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.hub import cached_base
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

    def base_folder(self) -> Path:
        """Returns the folder of the base model."""
        name = str(self._config.get("base_model_name_or_path"))
        for folder in (self._folder, self._folder / name, Path(name)):
            if (folder / CONFIG_NAME).is_file() and any((folder / each).is_file() for each in WEIGHT_NAMES):
                return folder
        return cached_base(self._config)

    def merged(self, base: dict[str, StoredTensor], stack: contextlib.ExitStack) -> dict[str, StoredTensor]:
        """Returns the tensors of the base, of which those with an adapter are merged when they are read."""
        factors, tensors = open_tensors(self._folder, ADAPTER_WEIGHT_NAMES, stack), dict(base)
        for module in sorted(set(map(self._module_of, factors))):
            down, up = (factors.get(f"{PREFIX}{module}.lora_{letter}.weight") for letter in "AB")
            name = f"{module}.weight" if f"{module}.weight" in base else f"{module.removeprefix('model.')}.weight"
            shape = base[name].shape if name in base else ()
            if not (
                down and up and len(shape) == 2 and up.shape + down.shape == (shape[0], *[self._rank] * 2, shape[1])
            ):
                raise InputError(f"{self._folder}: the adapter of {module} does not fit the base model.")
            tensors[name] = StoredTensor(shape, functools.partial(self._merge, base[name], down, up))
        return tensors

    def _module_of(self, name: str) -> str:
        if not (match := _FACTOR.fullmatch(name)):
            raise InputError(f"{self._folder} holds {name}. Only adapters of the layers' matrices can be merged.")
        return match[1]

    def _merge(self, weight: StoredTensor, down: StoredTensor, up: StoredTensor) -> np.ndarray:
        merged: np.ndarray = weight.read() + np.float32(self._scale) * (up.read() @ down.read())
        return merged
