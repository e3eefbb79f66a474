"""Marian's names for our parameters. Its layers count from 1, its matrices are (in, out), and its vectors (1, n)."""

import re

import numpy as np

from sockeye_lite.formats.tensors import NameTable, StoredTensor
from sockeye_lite.model.network import Network

SHARED_EMBEDDING, OUTPUT_WEIGHT, OUTPUT_BIAS = "Wemb", "decoder_ff_logit_out_Wt", "decoder_ff_logit_out_b"
_KINDS = {"weight": "W", "bias": "b", "gamma": "scale", "beta": "bias"}
_LAYER = {
    "self_attention.qkv": ("self_{}q", "self_{}k", "self_{}v"),
    "self_attention.out": ("self_{}o",),
    "self_attention.post_norm": ("self_Wo_ln_{}",),
    "cross_attention.query": ("context_{}q",),
    "cross_attention.key_value": ("context_{}k", "context_{}v"),
    "cross_attention.out": ("context_{}o",),
    "cross_attention.post_norm": ("context_Wo_ln_{}",),
    "ffn.up": ("ffn_{}1",),
    "ffn.down": ("ffn_{}2",),
    "ffn.post_norm": ("ffn_ffn_ln_{}",),
}


def name_table(network: Network) -> NameTable:
    """Returns Marian's arrays for each parameter."""
    outer = {
        "embedding.source.weight": "encoder_Wemb",
        "embedding.target.weight": SHARED_EMBEDDING if network.config.options.ties_embeddings else "decoder_Wemb",
        "output.weight": OUTPUT_WEIGHT,
        "output.bias": OUTPUT_BIAS,
    }
    return {name: (outer[name],) if name in outer else _in_layer(name) for name in network.parameters}


def _in_layer(name: str) -> tuple[str, ...]:
    side, _, number, sublayer, module, kind = name.split(".")
    return tuple(f"{side}_l{int(number) + 1}_{each.format(_KINDS[kind])}" for each in _LAYER[f"{sublayer}.{module}"])


def is_transposed(name: str) -> bool:
    """Says whether Marian stores this array as (in, out), where ours is (out, in)."""
    return bool(re.search("_W[qkvo12]$", name))


def in_our_layout(tensors: dict[str, StoredTensor]) -> dict[str, StoredTensor]:
    """Returns Marian's arrays under its own names, but with the shapes of our parameters."""

    def convert(name: str, tensor: StoredTensor) -> tuple[str, StoredTensor]:
        early_output = name == OUTPUT_WEIGHT[:-1]  # early versions stored it like the other matrices
        if is_transposed(name) or early_output:
            turned = StoredTensor(tensor.shape[::-1], lambda: np.ascontiguousarray(tensor.read().T))
            return OUTPUT_WEIGHT if early_output else name, turned
        return name, tensor.reshaped(tensor.shape[1]) if len(tensor.shape) == 2 and tensor.shape[0] == 1 else tensor

    return dict(convert(*each) for each in tensors.items())
