"""A PEFT folder with a LoRA adapter, which is merged into the weights of its base model.

Beside the adapters it may hold whole tensors: resized embeddings, `modules_to_save`, biases, or some tokens' rows.
"""

import contextlib
import functools
import math
import re
from pathlib import Path

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.hub import cached_base
from sockeye_lite.formats.huggingface.json_files import ADAPTER_CONFIG_NAME, CONFIG_NAME, read_object
from sockeye_lite.formats.huggingface.names import OUTPUT_WEIGHT, embedding_names
from sockeye_lite.formats.huggingface.weight_files import ADAPTER_WEIGHT_NAMES, WEIGHT_NAMES, open_tensors
from sockeye_lite.formats.tensors import StoredTensor

PREFIX = "base_model.model."
_FACTOR = re.compile(r"(.+)\.lora_(?:[AB]\.weight|embedding_[AB])")
_TOKEN_ROWS = ".trainable_tokens_delta"
_WRAPPER = re.compile(r"\.(base_layer|token_adapter)(?=\.)")
_COPY = re.compile(r"\.(original_module|modules_to_save)\.")  # the tensor under the plain name is the one in use
# With any of these, merging is more than W + scale x B A.
_REFUSED = (
    *("use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "fan_in_fan_out"),
    *("layer_replication", "target_parameters", "alora_invocation_tokens", "use_qalora"),
)
# The other ways to initialise an adapter change the base's weights too.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_WAY_OUT = "Merge it with PEFT's merge_and_unload, and give that folder."

Tensors = dict[str, StoredTensor]


class Adapter:
    def __init__(self, folder: Path) -> None:
        self._folder, self._origin = folder, folder / ADAPTER_CONFIG_NAME
        self._config = config = read_object(self._origin)
        plain = {"peft_type": ("LORA",), "init_lora_weights": (None, *_PLAIN_STARTS)}
        refused = [key for key, values in plain.items() if config.get(key) not in values]
        if refused := refused + [key for key in _REFUSED if config.get(key)]:
            raise InputError(
                f"{self._origin} has {refused[0]} {config.get(refused[0])}, and only plain LoRA can be merged here. "
                + _WAY_OUT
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

    def merged(self, base: Tensors, stack: contextlib.ExitStack, *, is_t5: bool) -> Tensors:
        """Returns the tensors with the adapter's in them, which are merged when they are read.

        `base` has the source's embedding, the target's and the output matrix, as one object where they are tied.
        """
        shared, source, target = embedding_names(is_t5)
        own = self._tensors_in_use(stack, shared.removesuffix(".weight"))
        factors = {name: own.pop(name) for name in list(own) if _FACTOR.fullmatch(name)}
        rows = {name.removesuffix(_TOKEN_ROWS): own.pop(name) for name in list(own) if name.endswith(_TOKEN_ROWS)}
        for module, values in rows.items():
            name = f"{module}.weight"
            own[name] = self._with_rows(module, own.get(name) or base.get(target if name == shared else name), values)
        if table := own.pop(shared, None):  # it stands for each tied one that has not been saved itself
            own = dict.fromkeys([source, target, *[OUTPUT_WEIGHT] * (base[OUTPUT_WEIGHT] is base[target])], table) | own
        tensors = base | own
        for module in sorted({_FACTOR.sub(r"\1", name) for name in factors}):
            tensors[f"{module}.weight"] = self._adapted(module, tensors.get(f"{module}.weight"), factors)
        return tensors

    def _tensors_in_use(self, stack: contextlib.ExitStack, shared: str) -> Tensors:
        """Returns the stored tensors under the base's names. `shared` is the module of the shared embedding."""
        stored = open_tensors(self._folder, ADAPTER_WEIGHT_NAMES, stack)
        own = {_WRAPPER.sub("", name.removeprefix(PREFIX)): each for name, each in stored.items()}
        if re.search(r"\bshared\b", str(self._config.get("modules_to_save"))):  # the model never reads this copy
            own.pop(f"{shared}.weight", None)
            own = {name.replace(f"{shared}.original_module", shared): each for name, each in own.items()}
        return {name: each for name, each in own.items() if not _COPY.search(name)}

    def _with_rows(self, module: str, table: StoredTensor | None, values: StoredTensor) -> StoredTensor:
        """Returns a table in which the rows of `trainable_token_indices` are `values`."""
        ids = self._config.get("trainable_token_indices")
        if isinstance(ids, dict):  # by module. A tied one has the same
            ids = next((ids[key] for key in ids if module.endswith(key)), next(iter(ids.values()), None))
        if not (
            table
            and isinstance(ids, list)
            and values.shape == (len(ids), *table.shape[1:])
            and all(type(each) is int and 0 <= each < table.shape[0] for each in ids)
        ):
            raise self._misfit(module)

        def read() -> np.ndarray:
            whole = table.read().copy()
            whole[ids] = values.read()
            return whole

        return StoredTensor(table.shape, read)

    def _adapted(self, module: str, weight: StoredTensor | None, factors: Tensors) -> StoredTensor:
        down, up = (factors.get(f"{module}.lora_{letter}.weight") for letter in "AB")
        if not (down or up):
            raise InputError(f"{self._folder} adapts the embedding {module}, which cannot be merged here. {_WAY_OUT}")
        shape = weight.shape if weight else ()
        if not (weight and down and up and up.shape + down.shape == (*shape[:1], self._rank, self._rank, *shape[1:])):
            raise self._misfit(module)
        return StoredTensor(shape, functools.partial(self._merge, weight, down, up))

    def _misfit(self, module: str) -> InputError:
        return InputError(f"{self._folder}: the adapter of {module} does not fit the base model.")

    def _merge(self, weight: StoredTensor, down: StoredTensor, up: StoredTensor) -> np.ndarray:
        merged: np.ndarray = weight.read() + np.float32(self._scale) * (up.read() @ down.read())
        return merged
