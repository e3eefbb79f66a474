"""Writes a model as a folder that transformers loads."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.core import files
from sockeye_lite.formats.conversion import position_table, preprocessing_script, with_all_biases, with_epsilon
from sockeye_lite.formats.format import source_prefix
from sockeye_lite.formats.huggingface.config import EPSILON, Family
from sockeye_lite.formats.huggingface.files import CONFIG_NAME, GENERATION_NAME, WEIGHT_NAMES
from sockeye_lite.formats.huggingface.generation import to_generation_config
from sockeye_lite.formats.huggingface.layout import OUTPUT_BIAS, OUTPUT_WEIGHT, embedding_names, name_table
from sockeye_lite.formats.huggingface.tokenizer_writer import (
    PAD,
    ExportedTokenizer,
    export_tokenizer,
    to_json,
    token_names,
)
from sockeye_lite.formats.tensors import scatter
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.vocab import SpecialIds

NEVER = -1000.0  # the bias of a row that our model lacks. float16 holds it too


class Description:
    """All that transformers reads of a model but its weights. Making one refuses a model that has no family there."""

    def __init__(self, model: ModelBundle) -> None:
        self._model, self.family = model, Family(model)
        self.tokenizer = export_tokenizer(model, self.family.positions)
        # Only Marian can have two vocabularies of different sizes.
        sizes = [len(self.tokenizer.source), len(self.tokenizer.target)]
        self.sizes = sizes if self.family.name == "marian" else [max(sizes)] * 2

    def files(self, more_config: Mapping[str, Any]) -> dict[str, bytes]:
        generation = _generation(self._model, self.tokenizer.target, self.family.positions)
        config = {**self.family.values, **more_config, "vocab_size": self.sizes[0], "prefix": None}
        config |= {key: generation[key] for key in ("decoder_start_token_id", "eos_token_id", "pad_token_id")}
        config["forced_eos_token_id"] = generation.get("forced_eos_token_id")
        if self.family.name == "marian":
            config["decoder_vocab_size"] = self.sizes[1]
        if prefix := source_prefix(self._model):
            config["prefix"] = prefix + " "
        contents = {CONFIG_NAME: to_json(config), GENERATION_NAME: to_json(generation)}
        return contents | self.tokenizer.files | preprocessing_script(self._model)


def write_folder(model: ModelBundle, folder: Path) -> None:
    description = Description(model)
    tensors, tying = exported_tensors(model, description.family, description.tokenizer, description.sizes)
    save_tensors(tensors, folder / WEIGHT_NAMES[0])
    for name, content in description.files(tying).items():
        files.write_flushed(folder / name, content)


def save_tensors(tensors: Mapping[str, np.ndarray], path: Path) -> None:
    import safetensors.numpy

    contiguous = {name: np.ascontiguousarray(array, np.float32) for name, array in tensors.items()}
    try:  # not through `save`, which holds two more copies in memory
        safetensors.numpy.save_file(contiguous, path, {"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(path.parent.stat().st_mode & 0o666)  # the library lets only the owner read it
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def origins_of(model: ModelBundle, tokenizer: ExportedTokenizer, sizes: Sequence[int]) -> list[np.ndarray]:
    """Returns our id for each exported one of the source and of the target, or -1 if our vocabulary lacks its token."""
    return list(map(_origins, token_names(model), (tokenizer.source, tokenizer.target), sizes))


def _origins(names: Sequence[str], entries: Sequence[str], rows: int) -> np.ndarray:
    ids = {entry: number for number, entry in enumerate(names)}
    return np.array([ids.get(entry, -1) for entry in entries] + [-1] * (rows - len(entries)))


def _renumbered(table: np.ndarray, origins: np.ndarray, filler: np.ndarray | float) -> np.ndarray:
    if np.array_equal(origins, np.arange(len(table))):
        return table
    rows = table[origins]
    rows[origins < 0] = filler
    return rows


def exported_tensors(
    model: ModelBundle, family: Family, tokenizer: ExportedTokenizer, sizes: Sequence[int]
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns the weights under transformers' names, and the keys of config.json that say which are tied.

    The tables have the `tokenizer`'s ids, and these `sizes` for source and target.
    """
    source_ids, target_ids = origins_of(model, tokenizer, sizes)
    if family.takes_any_positions:
        model = _with_position_tables(with_all_biases(model), family)
    network, options, weights = Network(model.config), model.config.options, model.weights
    tensors = scatter(name_table(network, is_t5=family.is_t5), weights)
    for side in ("encoder", "decoder") if family.takes_any_positions else ():
        if (table := weights.get(f"{side}.positions.weight")) is not None:
            tensors[f"model.{side}.embed_positions.weight"] = table
    if options.output_bias:
        tensors[OUTPUT_BIAS] = _renumbered(tensors[OUTPUT_BIAS], target_ids, NEVER)[None]

    source, target, output = (
        weights[each.name] for each in (network.source_table, network.target_table, network.head.weight)
    )
    unknown = source[model.tokenizers.source.special.unk]
    source, target = _renumbered(source, source_ids, unknown), _renumbered(target, target_ids, 0)
    output = target if options.ties_output else _renumbered(output, target_ids, 0)
    shared_name, source_name, target_name = embedding_names(family.is_t5)
    for name in (source_name, target_name, OUTPUT_WEIGHT):
        tensors.pop(name, None)
    tying = {"tie_word_embeddings": options.ties_embeddings and options.ties_output}
    if family.name == "marian":
        tying = {
            "tie_word_embeddings": options.ties_output,
            "share_encoder_decoder_embeddings": options.ties_embeddings,
        }
    if family.is_t5:  # it takes the scale of its output from the tying
        scales = model.config.encoder_options.transformer_scale_output
        tying = {"tie_word_embeddings": scales, "scale_decoder_outputs": scales}
    if options.ties_embeddings or family.name != "marian":
        tensors[shared_name] = target
    if not (options.ties_embeddings and (options.ties_output or family.is_t5)):
        tensors |= {source_name: target if options.ties_embeddings else source, target_name: target}
    if not (options.ties_output and tying["tie_word_embeddings"]):
        tensors[OUTPUT_WEIGHT] = output
    return tensors, tying


def _with_position_tables(model: ModelBundle, family: Family) -> ModelBundle:
    """Adds the tables of positions to the weights, unless they are those that Marian's class computes itself."""
    options = model.config.encoder_options
    if not (family.rescales or options.transformer_sinusoid_endpoint or options.transformer_position_offset):
        return model
    sides = enumerate(("encoder", "decoder"))
    weights = {
        **model.weights,
        **{f"{name}.positions.weight": position_table(model, side, family.positions) for side, name in sides},
    }
    return replace(model, weights=with_epsilon(weights, model.config, EPSILON) if family.rescales else weights)


def _generation(model: ModelBundle, entries: Sequence[str], positions: int) -> dict[str, Any]:
    """Returns generation_config.json, for a target vocabulary with these `entries`."""
    target, language = model.tokenizers.target, model.tokenizers.prompt.target_lang
    exported = {entry: number for number, entry in enumerate(entries)}
    ids = [exported[entry] for entry in token_names(model)[1]]
    values, special = dict(model.generation), SpecialIds(*(ids[each] for each in target.special))
    frame = target.frame(language, "--target-lang") if language else None
    if frame and frame.language in frame.before:
        values["forced_tokens"] = frame.before
    elif frame and frame.after:
        special = special._replace(bos=ids[frame.after[-1]])
    for key in ("forced_tokens", "suppress_tokens", "begin_suppress_tokens"):
        values[key] = [ids[int(each)] for each in values.get(key) or ()]
    words = values.get("bad_words_ids") or ()
    values["bad_words_ids"] = [" ".join(str(ids[int(each)]) for each in str(word).split()) for word in words]
    if model.config.options.zero_start_id is not None:
        special = special._replace(pad=exported[PAD], bos=exported[PAD])
        values["suppress_tokens"].append(exported[PAD])
    return to_generation_config(values, special, positions - 2)
