"""Converts Sockeye's parameters to our names and layout."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.params_file import Arrays
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network

_TARGET_TABLE = "embedding.target.weight"

# Each rule rewrites what the ones before it have left.
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # Embeddings and output layer
    (r"^(?:source_)?(source|target)_embed_weight$", r"embedding.\1.weight"),
    (r"^embedding_(source|target)\.embed_weight$", r"embedding.\1.weight"),
    (r"^source_embed_factor(\d+)_", r"embedding.factors.\1."),
    (r"^embedding_source\.factor(\d{1,4})_", lambda match: f"embedding.factors.{int(match[1]) - 1}."),
    (r"^(?:target_output_|output_layer\.|output_)", "output."),
    (r"^(?:source_pos_embed_|encoder\.pos_embedding\.)", "encoder.positions."),
    (r"^(?:target_pos_embed_|decoder\.pos_embedding\.)", "decoder.positions."),
    # Transformer, Sockeye 1
    (r"^(..coder)_transformer_final_process_norm_", r"\1.final_norm."),
    (r"^(..coder)_transformer_(\d+)_", r"\1.layers.\2."),
    (r"\.att_self_i2h_", ".self_attention.qkv."),
    (r"\.att_self_", ".self_attention."),
    (r"\.att_enc_", ".cross_attention."),
    (r"\.ff_i2h_", ".ffn.up."),
    (r"\.ff_h2o_", ".ffn.down."),
    (r"\.ff_(pre|post)_", r".ffn.\1_"),
    (r"_norm_(gamma|beta)$", r"_norm.\1"),
    # Transformer, Sockeye 2
    (r"\.final_process\.layer_norm\.", ".final_norm."),
    (r"\.(pre|post)_(\w+)\.layer_norm\.", r".\2.\1_norm."),
    (r"\.autoregr_layer\.", ".self_attention."),
    (r"\.enc_attention\.", ".cross_attention."),
    (r"\.ff\.", ".ffn."),
    (r"\.ff1\.", ".up."),
    (r"\.ff2\.", ".down."),
    (r"\.ff_in\.", ".qkv."),
    # Transformer, both
    (r"\.(?:h2o_|ff_out\.)", ".out."),
    (r"\.(?:q2h_|ff_q\.)", ".query."),
    (r"\.(?:k2h_|ff_k\.)", ".key."),
    (r"\.(?:v2h_|ff_v\.)", ".value."),
    (r"\.(?:kv2h_|ff_kv\.)", ".key_value."),
    # RNN
    (r"^encoder_birnn_forward_l0_", "encoder.layers.0.forward."),
    (r"^encoder_birnn_reverse_l0_", "encoder.layers.0.backward."),
    (r"^encoder_rnn_l(\d{1,4})_", lambda match: f"encoder.layers.{int(match[1]) + 1}."),
    (r"^decoder_rnn_l(\d+)_", r"decoder.layers.\1."),
    (r"\.i2h_", ".input."),
    (r"\.h2h_", ".recurrent."),
    (r"^decoder_rnn_enc2decinit_(\d+)_", r"decoder.bridges.\1."),
    (r"^decoder_rnn_hidden_", "decoder.hidden."),
    (r"^(?:decoder_rnn_)?att_(?:e2h|s2t|s2h)_", "decoder.attention.key."),
    (r"^(?:decoder_rnn_)?att_(?:q2h|t2h)_", "decoder.attention.query."),
    (r"^(?:decoder_rnn_)?att_h2s_", "decoder.attention.scorer."),
    # ConvS2S
    (r"^(..coder)_cnn_i2h_", r"\1.input."),
    (r"^(..coder)_cnn_(\d+)_conv_", r"\1.layers.\2.convolution."),
]


def _rename(name: str) -> str:
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)
    return name


def our_name(name: str) -> str:
    """Returns the name of our parameter that holds Sockeye's. Our own names stay as they are."""
    return re.sub(r"\.cross_attention\.(?:key|value)\.", ".cross_attention.key_value.", _rename(name))


def has_sockeye_names(weights: Mapping[str, np.ndarray]) -> bool:
    return "target_output_bias" in weights or "output_layer.bias" in weights


def convert_weights(theirs: Mapping[str, np.ndarray], config: ModelConfig, origin: str) -> Arrays:
    """Returns the converted weights. Those that the model lacks are kept, for the caller to refuse or leave out."""
    weights = {_rename(name): array for name, array in theirs.items()}
    try:
        _join_keys_and_values(weights)
        if any(name.endswith(".ff_kv.weight") for name in theirs):  # since 2.2
            _gather_heads(weights, config)
    except (ValueError, KeyError):
        raise InputError(f"{origin}: the attention parameters do not fit the model's widths and heads.") from None
    for name, array in weights.items():
        if name.endswith(".convolution.weight") and array.ndim == 3:
            weights[name] = array.transpose(0, 2, 1).reshape(len(array), -1)
    _merge_tied_tables(weights, config)
    needed = Network(config).parameters  # Sockeye 2 stores fixed positions too
    return {name: array for name, array in weights.items() if name in needed or not name.endswith(".positions.weight")}


def _join_keys_and_values(weights: Arrays) -> None:
    for name in [name for name in weights if ".cross_attention.key." in name]:
        weights[our_name(name)] = np.concatenate([weights.pop(name), weights.pop(name.replace(".key.", ".value."))])


def _gather_heads(weights: Arrays, config: ModelConfig) -> None:
    """Reorders rows from each head's keys and values in turn to all keys, then all values."""
    for side, prefix in enumerate(("encoder.", "decoder.")):
        heads = getattr(config.side(side).options, "transformer_attention_heads", None)
        for name, array in weights.items():
            if heads and name.startswith(prefix) and name.endswith((".qkv.weight", ".key_value.weight")):
                queries, mixed = np.split(array, [len(array) // 3 if ".qkv." in name else 0])
                gathered = mixed.reshape(heads[side], 2, -1, array.shape[-1]).swapaxes(0, 1).reshape(mixed.shape)
                weights[name] = np.concatenate([queries, gathered])


def _merge_tied_tables(weights: Arrays, config: ModelConfig) -> None:
    """Keeps one copy of a tied matrix, which Sockeye 2 stores under any one of its names, or under all."""
    options = config.options
    for name, tied in (("output.weight", options.ties_output), ("embedding.source.weight", options.ties_embeddings)):
        if tied and name in weights and np.array_equal(weights[name], weights.get(_TARGET_TABLE, weights[name])):
            weights[_TARGET_TABLE] = weights.pop(name)
