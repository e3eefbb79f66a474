"""PEFT folders with a LoRA adapter. One that is read is merged into its base model.

Beside the adapters it may hold whole tensors: resized embeddings, `modules_to_save`, biases, or some tokens' rows.
"""

import contextlib
import functools
import logging
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.formats.conversion import with_epsilon
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.huggingface.config import EPSILON, Family
from sockeye_lite.formats.huggingface.files import (
    ADAPTER_CONFIG_NAME,
    ADAPTER_WEIGHT_NAMES,
    CONFIG_NAME,
    WEIGHT_NAMES,
    open_tensors,
    read_object,
)
from sockeye_lite.formats.huggingface.hub import cached_base
from sockeye_lite.formats.huggingface.layout import OUTPUT_BIAS, OUTPUT_WEIGHT, embedding_names, name_table
from sockeye_lite.formats.huggingface.tokenizer_writer import export_tokenizer, to_json
from sockeye_lite.formats.huggingface.writer import exported_tensors, save_tensors
from sockeye_lite.formats.params_file import folder_of
from sockeye_lite.formats.tensors import StoredTensor
from sockeye_lite.model.adapters import adapter_parts, is_adapter
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.network import Network

logger = logging.getLogger(__name__)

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


@dataclass(frozen=True)
class PeftOptions(Options):
    """Export"""

    base_model: str | None = option(
        None, "The name or folder by which peft finds the adapters' base. Default: the --params of the training."
    )


@FORMATS.register("peft")
class PeftFormat(ModelFormat):
    options_type = PeftOptions
    main_file = ADAPTER_CONFIG_NAME
    keeps_adapters = True

    def write(self, model: ModelBundle, folder: Path) -> None:
        adapters = model.config.adapters
        if not adapters.lora_rank:
            raise InputError(
                "The model has no adapters, because it was not trained with --lora-rank. "
                "--format transformers writes a whole model."
            )
        family = Family(model)
        base, revision = self._base(model)
        weights = {name: array for name, array in model.weights.items() if is_adapter(name)}
        if family.rescales:  # as the export of its base is
            weights = with_epsilon(weights, model.config, EPSILON)
        tensors: dict[str, np.ndarray] = {}
        modules = set()
        for name, parts in name_table(Network(model.config.without_adapters()), is_t5=family.is_t5).items():
            for part, (a, b) in zip(parts, adapter_parts(weights, name), strict=False):
                module = part.removesuffix(".weight")
                tensors |= {f"{PREFIX}{module}.lora_A.weight": a, f"{PREFIX}{module}.lora_B.weight": b}
                modules.add(module.rpartition(".")[2])
        alpha = adapters.lora_alpha or adapters.lora_rank
        config = {
            "peft_type": "LORA",
            "task_type": "SEQ_2_SEQ_LM",
            "base_model_name_or_path": base,
            "revision": revision or None,
            "r": adapters.lora_rank,
            "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
            "target_modules": sorted(modules),
            "inference_mode": True,
        }
        contents = {ADAPTER_CONFIG_NAME: to_json(config)}
        if adapters.base_vocab_sizes:
            tables, tokenizer_files = _new_vocabulary(model, family)
            tensors, contents = tensors | tables, contents | tokenizer_files
        elif family.name in ("mbart", "m2m_100"):  # their tokenizers hold the languages
            contents |= export_tokenizer(model, family.positions).files
        save_tensors(tensors, folder / ADAPTER_WEIGHT_NAMES[0])
        for name, content in contents.items():
            files.write_flushed(folder / name, content)

    def _base(self, model: ModelBundle) -> tuple[str, str | None]:
        """Returns the name of the base model, and its revision on the hub if one was chosen."""
        name = self.options.base_model or _recorded_parent(self.source, model)
        if not name.startswith(C.HUB_PREFIX):
            return name, None
        repository, _, revision = name.removeprefix(C.HUB_PREFIX).partition("@")
        return repository, revision or None


def _new_vocabulary(model: ModelBundle, family: Family) -> tuple[dict[str, np.ndarray], dict[str, bytes]]:
    """Returns the tables of tokens, as PEFT saves those of a resized model, and the tokenizer's files."""
    if not model.config.options.ties_embeddings:
        raise InputError(
            "Fine-tuning added tokens, and PEFT cannot resize a base with two embeddings. "
            "--format transformers writes the whole model."
        )
    tokenizer = export_tokenizer(model, family.positions, for_adapters=True)
    rows = len(tokenizer.target)
    if rows > max(model.config.adapters.base_vocab_sizes):
        logger.info(
            "There are new tokens, so call resize_token_embeddings(%d) on the base before PEFT loads them.", rows
        )
    tensors, _ = exported_tensors(model.merged(), family, tokenizer, (rows, rows))
    shared = embedding_names(family.is_t5)[0]
    tensors.setdefault(OUTPUT_WEIGHT, tensors[shared])
    tables = {PREFIX + name: tensors[name] for name in (shared, OUTPUT_WEIGHT, OUTPUT_BIAS) if name in tensors}
    return tables, tokenizer.files


def _recorded_parent(source: Path | None, model: ModelBundle) -> str:
    """Returns the --params with which a model was trained, if transformers can load the frozen weights from there."""
    path = folder_of(source) / C.ARGS_NAME if source else None
    arguments = safe_yaml.load_mapping(path) if path and path.is_file() else {}
    parent = arguments.get("params")
    if not isinstance(parent, str):
        raise InputError(f"The model has no {C.ARGS_NAME} that names its parent. Name that with --base-model.")
    for name in ("params-from", "source-embeddings", "target-embeddings"):
        if arguments.get(name):
            raise InputError(
                f"{flag_of(name)} changed the frozen weights, so the adapters fit no base that PEFT can load. "
                "--format transformers writes the whole model."
            )
    is_gone = not parent.startswith(C.HUB_PREFIX) and not Path(parent).exists()
    is_plain = Path(parent, CONFIG_NAME).is_file() and not Path(parent, ADAPTER_CONFIG_NAME).exists()
    if CONFIG_NAME not in model.originals or not (is_gone or is_plain or parent.startswith(C.HUB_PREFIX)):
        raise InputError(
            f"transformers cannot load the parent, {parent}. "
            "Export that with --format transformers, and name the result with --base-model."
        )
    if is_gone:
        logger.warning("The parent is no longer at %s. --base-model names its new place.", parent)
    return parent
