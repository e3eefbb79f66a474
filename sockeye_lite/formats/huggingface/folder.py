"""A Hugging Face model folder: config.json, weights, tokenizer files and generation settings."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.files import (
    ADAPTER_CONFIG_NAME,
    ADAPTER_WEIGHT_NAMES,
    CONFIG_NAME,
    GENERATION_NAME,
    TOKENIZER_NAMES,
    WEIGHT_NAMES,
    open_tensors,
    parse_object,
    read_small,
)
from sockeye_lite.formats.huggingface.generation import EXPORTED_SETTINGS, from_generation_config
from sockeye_lite.formats.huggingface.layout import arrange, follow_resizing, name_table, with_all_tables
from sockeye_lite.formats.huggingface.peft import Adapter
from sockeye_lite.formats.huggingface.tokenizer_writer import to_json
from sockeye_lite.formats.huggingface.tokenizers import read_tokenizers
from sockeye_lite.formats.huggingface.writer import write_folder
from sockeye_lite.formats.params_file import has_config
from sockeye_lite.formats.tensors import gather, require_tensors
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.pretrained import SENTINEL
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

_MARKS = (CONFIG_NAME, ADAPTER_CONFIG_NAME, *WEIGHT_NAMES, *ADAPTER_WEIGHT_NAMES)
# These models do not say how long their targets are. This allows three times the source, as Marian does.
LENGTH_RATIO = (2.0, 0.5)


@FORMATS.register("transformers")
class HuggingFaceFolder(ModelFormat):
    main_file = CONFIG_NAME
    kept_search = EXPORTED_SETTINGS

    def recognizes(self, path: Path) -> bool:
        if not path.is_dir():
            return path.name in _MARKS or path.suffix == ".safetensors"
        return not has_config(path) and any((path / name).is_file() for name in _MARKS)

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        if checkpoint is not None:
            raise InputError(f"{path} is a Hugging Face model, which has no checkpoints to choose from.")
        if path.is_file():
            raise InputError(f"{path} is only one file of a Hugging Face model. Give its folder, {path.parent}.")
        adapter = Adapter(path) if (path / ADAPTER_CONFIG_NAME).is_file() else None
        folder = adapter.base_folder() if adapter else path
        files = _files_with_adapter(folder, path) if adapter else _small_files(folder)
        if CONFIG_NAME not in files:
            raise InputError(f"{folder} is incomplete: it has no {CONFIG_NAME}.")
        config = Config(parse_object(files[CONFIG_NAME], folder / CONFIG_NAME), str(folder / CONFIG_NAME))
        settings_name = GENERATION_NAME if GENERATION_NAME in files else CONFIG_NAME
        settings = parse_object(files[settings_name], folder / settings_name)

        with contextlib.ExitStack() as stack:
            tensors = with_all_tables(open_tensors(folder, WEIGHT_NAMES, stack), config)
            if adapter:
                tensors = adapter.merged(tensors, stack, is_t5=config.is_t5)
                if sizes := follow_resizing(tensors, config):
                    config.values |= sizes
                    files[CONFIG_NAME] = to_json(parse_object(files[CONFIG_NAME], folder / CONFIG_NAME) | sizes)
            values = arrange(tensors, config)
            values = config.architecture() | values | _vocab_sizes(config.vocab_sizes)
            network = Network(ModelConfig.imported(values, config.origin))
            table = name_table(network, is_t5=config.is_t5)
            require_tensors(table, tensors, network.parameters, str(path))
            weights = gather(table, tensors, str(path))

        rows = _drop_zero_start(weights, network, config)
        tokenizers = read_tokenizers(files, folder, config, settings, rows)
        if rows != config.vocab_sizes:
            values["zero_start_id"] = tokenizers.target.special.bos
        values |= _vocab_sizes(rows) | {"max_seq_len": _max_lengths(config, tokenizers), "length_ratio": LENGTH_RATIO}
        generation = _generation(settings, str(folder / settings_name), tokenizers)
        generation |= {"text_handling": True} if _only_translates(config, tokenizers) else {}
        spec = ModelConfig.imported(values, config.origin)
        return ModelBundle(spec, tokenizers, weights, generation, files, str(folder / settings_name)).untied_by_vocab()

    def write(self, model: ModelBundle, folder: Path) -> None:
        write_folder(model, folder)


def _small_files(folder: Path) -> dict[str, bytes]:
    names = (CONFIG_NAME, GENERATION_NAME, *TOKENIZER_NAMES)
    return {name: read_small(folder / name) for name in names if (folder / name).is_file()}


def _files_with_adapter(base: Path, adapter: Path) -> dict[str, bytes]:
    """Returns the small files of both. A tokenizer that was saved with the adapter comes before any of the base's."""
    files, own = _small_files(base), _small_files(adapter)
    if own.keys() & {"vocab.json", "spiece.model", "sentencepiece.bpe.model"}:
        files.pop("tokenizer.json", None)
    return files | own


def _vocab_sizes(rows: tuple[int, int]) -> dict[str, Any]:
    return {"source_vocab_size": rows[0], "target_vocab_size": rows[1]}


def _drop_zero_start(weights: dict[str, np.ndarray], network: Network, config: Config) -> tuple[int, int]:
    """Removes the last row if it only stands for Marian's start, and returns the rows left for source and target.

    The converter from Marian adds that row of zeros. Without it, training cannot move it, and it is in no softmax.
    A row that training in transformers has moved stays, and is computed as it is there.
    """
    source, target = config.vocab_sizes
    start = config.values["decoder_start_token_id"]
    if config.model_type != "marian" or start != target - 1 or weights[network.target_table.name][-1].any():
        return source, target
    tables = [network.target_table, network.head.weight, network.head.bias]
    tables += [network.source_table] * config.shares_embeddings
    for name in {table.name for table in tables if table}:
        weights[name] = weights[name][:-1]
    return source - config.shares_embeddings, target - 1


def _max_lengths(config: Config, tokenizers: TokenizerSet) -> tuple[int, int]:
    """Returns the longest texts that go in whole. ByT5 was trained on 1,024 bytes, whatever its config says."""
    positions = max(config.positions, 1024) if tokenizers.source.model is None else config.positions
    length = tokenizers.source.max_tokens or max(1, positions - (1 if config.is_t5 else 2))
    return length, length


def _only_translates(config: Config, tokenizers: TokenizerSet) -> bool:
    """True for Marian, M2M-100, NLLB and mBART-50. T5, BART and the first mBART also summarise whole texts."""
    is_mbart50 = config.model_type == "mbart" and tokenizers.source.settings["language_place"] == "before"
    return config.model_type in ("marian", "m2m_100") or (
        is_mbart50 and bool(tokenizers.source.settings["language_tokens"])
    )


def _generation(settings: dict[str, Any], origin: str, tokenizers: TokenizerSet) -> dict[str, Any]:
    """Returns the search's defaults, without bans of the row that `_drop_zero_start` removed."""
    generation, rows = from_generation_config(settings, origin), len(tokenizers.target_vocab)
    if "suppress_tokens" in generation:
        generation["suppress_tokens"] = [each for each in generation["suppress_tokens"] if each != rows]
    # The output is that of transformers' skip_special_tokens.
    has_sentinels = any(map(SENTINEL.fullmatch, tokenizers.target_vocab.entries))
    return generation | dict.fromkeys(["strip_unknown_words", *["strip_sentinels"] * has_sentinels], True)
