"""transformers' names for our parameters, and the one layout that the tensors of any file are brought into.

Files differ in which of the tied matrices they keep, and config.json does not always say which are tied.
"""

import math
import re
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.huggingface.config import Config
from sockeye_lite.formats.tensors import NameTable, StoredTensor, require_memory
from sockeye_lite.model.network import Network
from sockeye_lite.ops.rows import sinusoids

OUTPUT_WEIGHT, OUTPUT_BIAS = "lm_head.weight", "final_logits_bias"
_ENDINGS = {"weight": "weight", "bias": "bias", "gamma": "weight", "beta": "bias"}

# The modules of a layer. In T5, {last} is the number of the feed-forward sublayer.
_T5_LAYER = {
    "self_attention.qkv": ("0.SelfAttention.q", "0.SelfAttention.k", "0.SelfAttention.v"),
    "self_attention.out": ("0.SelfAttention.o",),
    "self_attention.norm": ("0.layer_norm",),
    "cross_attention.query": ("1.EncDecAttention.q",),
    "cross_attention.key_value": ("1.EncDecAttention.k", "1.EncDecAttention.v"),
    "cross_attention.out": ("1.EncDecAttention.o",),
    "cross_attention.norm": ("1.layer_norm",),
    "ffn.up": ("{last}.DenseReluDense.wi",),
    "ffn.gated_up": ("{last}.DenseReluDense.wi_0", "{last}.DenseReluDense.wi_1"),
    "ffn.down": ("{last}.DenseReluDense.wo",),
    "ffn.norm": ("{last}.layer_norm",),
}
_T5_STACK = {
    "final_norm": "final_layer_norm",
    "position_bias": "block.0.layer.0.SelfAttention.relative_attention_bias",
}
_BART_LAYER = {
    "self_attention.qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attention.out": ("self_attn.out_proj",),
    "self_attention.norm": ("self_attn_layer_norm",),
    "cross_attention.query": ("encoder_attn.q_proj",),
    "cross_attention.key_value": ("encoder_attn.k_proj", "encoder_attn.v_proj"),
    "cross_attention.out": ("encoder_attn.out_proj",),
    "cross_attention.norm": ("encoder_attn_layer_norm",),
    "ffn.up": ("fc1",),
    "ffn.down": ("fc2",),
    "ffn.norm": ("final_layer_norm",),
}
_BART_STACK = {"final_norm": "layer_norm", "embedding_norm": "layernorm_embedding", "positions": "embed_positions"}

# Leftovers that transformers ignores too.
_UNUSED = re.compile(r"(.*\.version|.*\.embed_positions\.(weights|_float_tensor)|.*EncDecAttention\.relative_att.*)")
_SINUSOID_TOLERANCE = 1e-3  # they may be stored as float16


def embedding_names(is_t5: bool) -> tuple[str, str, str]:
    """Returns the names of the shared embedding, the encoder's and the decoder's."""
    root = "" if is_t5 else "model."
    return f"{root}shared.weight", f"{root}encoder.embed_tokens.weight", f"{root}decoder.embed_tokens.weight"


def name_table(network: Network, *, is_t5: bool) -> NameTable:
    """Returns transformers' tensors for each parameter. A tied matrix has the name of the decoder's embedding."""
    _, source, target = embedding_names(is_t5)
    outer = {
        "embedding.source.weight": source,
        "embedding.target.weight": target,
        "output.weight": OUTPUT_WEIGHT,
        "output.bias": OUTPUT_BIAS,
    }
    gated = network.config.encoder_options.transformer_feed_forward_gated
    return {name: (outer[name],) if name in outer else _in_stack(name, is_t5, gated) for name in network.parameters}


def _in_stack(name: str, is_t5: bool, gated: bool) -> tuple[str, ...]:
    side, *path, ending = name.split(".")
    stack = side if is_t5 else f"model.{side}"
    if path[0] != "layers":
        return (f"{stack}.{(_T5_STACK if is_t5 else _BART_STACK)[path[0]]}.{_ENDINGS[ending]}",)
    module = re.sub("(pre|post)_norm", "norm", ".".join(path[2:]))
    if is_t5:
        parts = _T5_LAYER["ffn.gated_up" if gated and module == "ffn.up" else module]
        modules = [f"block.{path[1]}.layer.{part.format(last=1 if side == 'encoder' else 2)}" for part in parts]
    else:
        modules = [f"layers.{path[1]}.{part}" for part in _BART_LAYER[module]]
    return tuple(f"{stack}.{each}.{_ENDINGS[ending]}" for each in modules)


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
