"""Writes the adapters of a LoRA model as a folder that PEFT loads on top of the base model."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.formats.equivalents import with_epsilon
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.huggingface.adapter import PREFIX
from sockeye_lite.formats.huggingface.config_writer import EPSILON, Family
from sockeye_lite.formats.huggingface.json_files import ADAPTER_CONFIG_NAME, CONFIG_NAME
from sockeye_lite.formats.huggingface.names import OUTPUT_BIAS, OUTPUT_WEIGHT, embedding_names, name_table
from sockeye_lite.formats.huggingface.tokenizer_writer import export_tokenizer, to_json
from sockeye_lite.formats.huggingface.weight_files import ADAPTER_WEIGHT_NAMES
from sockeye_lite.formats.huggingface.writer import exported_tensors, save_tensors
from sockeye_lite.formats.params_folder import folder_of
from sockeye_lite.model.adapters import adapter_parts, is_adapter
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.network import Network

logger = logging.getLogger(__name__)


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
