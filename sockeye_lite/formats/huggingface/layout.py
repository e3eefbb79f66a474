"""Brings the tensors of a file into the one layout of `name_table`, and says what they reveal about the model.

Files differ in which of the tied matrices they keep, and config.json does not always say which are tied.
"""

import math
import re
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.huggingface.names import OUTPUT_BIAS, OUTPUT_WEIGHT, embedding_names
from sockeye_lite.formats.tensors import StoredTensor, require_memory
from sockeye_lite.ops.position_tables import sinusoids

# Leftovers that transformers ignores too.
_UNUSED = re.compile(r"(.*\.version|.*\.embed_positions\.(weights|_float_tensor)|.*EncDecAttention\.relative_att.*)")
_SINUSOID_TOLERANCE = 1e-3  # they may be stored as float16


def with_all_tables(stored: dict[str, StoredTensor], config: Config) -> dict[str, StoredTensor]:
    """Returns the tensors under their full names, with both embeddings and the output matrix, tied or not."""
    tensors = {_full_name(name, config): each for name, each in stored.items() if not _UNUSED.fullmatch(name)}
    shared_name, source_name, target_name = embedding_names(config.is_t5)
    shared, source, target, output = (
        tensors.pop(name, None) for name in (shared_name, source_name, target_name, OUTPUT_WEIGHT)
    )
    may_tie = config.get("tie_word_embeddings", bool)
    if config.shares_embeddings:
        any_one = shared or target or source or (output if may_tie else None)
        source, target = source or any_one, target or any_one
    else:
        target = target or (output if may_tie else None)
    if may_tie and (not output or config.ignores_output_matrix):
        output = target
    if not (source and target and output):
        missing = OUTPUT_WEIGHT if source and target else target_name if source else source_name
        raise InputError(f"{config.origin} needs {missing}, which the weights lack.")
    return tensors | {source_name: source, target_name: target, OUTPUT_WEIGHT: output}


def arrange(tensors: dict[str, StoredTensor], config: Config) -> dict[str, Any]:
    """Leaves those of `with_all_tables` that `name_table` names, and returns the keys of our config that follow."""
    require_memory(4 * max(math.prod(each.shape) for each in tensors.values()), config.origin)
    values = _tie(tensors, config)
    values["output_bias"] = config.model_type in ("marian", "bart", "mbart")
    if values["output_bias"]:
        rows = config.vocab_sizes[1]
        bias = tensors.get(OUTPUT_BIAS, StoredTensor((1, rows), lambda: np.zeros(rows, np.float32)))
        tensors[OUTPUT_BIAS] = bias.reshaped(rows) if bias.shape == (1, rows) else bias
    if config.model_type == "marian":
        values |= _marian_positions(tensors, config)
    return values


def follow_resizing(tensors: dict[str, StoredTensor], config: Config) -> dict[str, int]:
    """Returns the keys of config.json that an adapter has changed by resizing, and fits the output's bias to them."""
    source, target = (sum(tensors[name].shape[:1]) for name in embedding_names(config.is_t5)[1:])
    if (source, target) == config.vocab_sizes:
        return {}
    if (bias := tensors.get(OUTPUT_BIAS)) and (kept := math.prod(bias.shape)) != target:
        padding = (0, max(0, target - kept))  # new tokens get zeros, as in transformers
        tensors[OUTPUT_BIAS] = StoredTensor((target,), lambda: np.pad(bias.read().ravel()[:target], padding))
    return {"vocab_size": source} | ({"decoder_vocab_size": target} if config.model_type == "marian" else {})


def _full_name(name: str, config: Config) -> str:
    """A model that was saved without its output layer, as bart-base was, lacks the prefix `model.`."""
    return f"model.{name}" if not config.is_t5 and name.startswith(("encoder.", "decoder.", "shared.")) else name


def _tie(tensors: dict[str, StoredTensor], config: Config) -> dict[str, Any]:
    """Keeps each embedding once. Matrices are tied if the config allows it and they are equal."""
    _, source_name, target_name = embedding_names(config.is_t5)
    target = tensors[target_name]
    ties_source = config.shares_embeddings and _equal(tensors[source_name], target)
    ties_output = config.get("tie_word_embeddings", bool) and _equal(tensors[OUTPUT_WEIGHT], target)
    if ties_source:
        del tensors[source_name]
    if ties_output:
        del tensors[OUTPUT_WEIGHT]
    kind = "src_" * ties_source + "trg" + "_softmax" * ties_output
    return {"weight_tying": True, "weight_tying_type": kind} if kind != "trg" else {}


def _equal(first: StoredTensor, second: StoredTensor) -> bool:
    return first is second or (first.shape == second.shape and np.array_equal(first.read(), second.read()))


def _marian_positions(tensors: dict[str, StoredTensor], config: Config) -> dict[str, Any]:
    """transformers uses a stored table of positions. Ours are computed if it holds sinusoids that we know."""
    names = [f"model.{side}.embed_positions.weight" for side in ("encoder", "decoder")]
    shape = (config.positions, config.size("d_model"))
    stored = [tensors[name] for name in names if name in tensors]
    if not stored:
        return {}
    for endpoint in (False, True) if all(each.shape == shape for each in stored) and shape[1] % 2 == 0 else ():
        table = sinusoids(np.arange(shape[0]), shape[1], endpoint=endpoint)
        if all(np.abs(each.read() - table).max() < _SINUSOID_TOLERANCE for each in stored):
            for name in names:
                tensors.pop(name, None)
            return {"transformer_sinusoid_endpoint": endpoint}
    return {"transformer_positional_embedding_type": "learned", "transformer_position_table_size": shape[0]}
