"""Marian's settings, parameter names and .npz file, beside ours."""

import functools
import math
import re
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.tensors import NameTable, StoredTensor, read_numbers, unzipping
from sockeye_lite.model.network import Network

ACTIVATIONS = {"relu": "relu", "swish": "swish1", "gelu": "gelu_exact"}
EPSILON = 1e-6
_SWITCHES = (
    *("right-left", "ulr", "transformer-no-projection", "transformer-pool", "transformer-no-bias", "alibi"),
    *("transformer-no-affine", "transformer-train-position-embeddings", "transformer-disable-position-embeddings"),
)
# The values of each option that our Transformer computes. The first is Marian's default.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "transformer-decoder-autoreg": ("self-attention",),
    "transformer-preprocess": ("",),
    "transformer-postprocess": ("dan",),
    "transformer-postprocess-emb": ("d",),
    "transformer-postprocess-top": ("",),
    "transformer-ffn-depth": ("2",),
    "transformer-decoder-ffn-depth": ("0", "2"),
    "transformer-ffn-activation": ("swish", "relu", "gelu"),
    "transformer-attention-mask": ("default",),
    "transformer-tied-layers": ([],),
    "lemma-dim-emb": ("0",),
    "factors-dim-emb": ("0",),
    **dict.fromkeys(_SWITCHES, ("false",)),
}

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

CONFIG_ARRAY = "special:model.yml"
_TYPES = {"<f4": "float32", "<f2": "float16"}


def architecture(config: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Returns the keys of our config that describe the two stacks."""
    config = {key: value for key, value in config.items() if value is not None}
    if config.get("type") != "transformer":
        raise InputError(f"{origin} has the type {config.get('type')}, and only transformer can be opened.")
    for key, supported in _SUPPORTED.items():
        if config.get(key, supported[0]) not in supported:
            listed = " or ".join(f"'{each}'" for each in supported)
            raise InputError(f"{origin} has {key} '{config[key]}', and only {listed} can be computed.")
    inner = config.get("transformer-dim-ffn", 2048)
    decoder_inner = config.get("transformer-decoder-dim-ffn", "0")
    options = {
        "model_size": config.get("dim-emb", 512),
        "attention_heads": config.get("transformer-heads", 8),
        "feed_forward_num_hidden": (inner, inner if decoder_inner == "0" else decoder_inner),
        "activation_type": ACTIVATIONS[config.get("transformer-ffn-activation", "swish")],
        "preprocess": ":",
        "postprocess": "drn",
        "attention_bias": True,
        "norm_epsilon": EPSILON,
        "scale_embeddings": True,
        "sinusoid_endpoint": True,
        # A model seldom stores its dropouts. These are OPUS-MT's.
        "dropout_prepost": config.get("transformer-dropout", 0.1),
        "dropout_attention": config.get("transformer-dropout-attention", 0),
        "dropout_act": config.get("transformer-dropout-ffn", 0),
    }
    return {
        "num_layers": (config.get("enc-depth", 1), config.get("dec-depth", 1)),
        **{f"transformer_{name}": value for name, value in options.items()},
    }


def generation(decoder: Mapping[str, Any], unk_id: int) -> dict[str, Any]:
    """Returns the search's defaults: those of decoder.yml, or else Marian's own."""
    return {
        "beam_size": decoder.get("beam-size") or 12,
        "length_penalty_alpha": decoder.get("normalize") or 0,
        "max_output_length_factor": decoder.get("max-length-factor") or 3,
        "eos_at_limit": "none",
        "suppress_tokens": [] if decoder.get("allow-unk") == "true" else [unk_id],
        "text_handling": True,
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


def open_arrays(archive: zipfile.ZipFile, origin: str) -> tuple[dict[str, StoredTensor], dict[str, Any]]:
    """Returns the weights by name, and the model's configuration. Only headers are read so far."""
    tensors, config = {}, None
    for member in archive.namelist():
        name = member.removesuffix(".npy")
        with unzipping(origin), archive.open(member) as file:
            shape, _, kind = _header(file)
            if name == CONFIG_ARRAY:
                config = safe_yaml.parse_mapping(file.read(safe_yaml.MAX_BYTES + 1).rstrip(b"\0"), f"{origin}: {name}")
            elif kind.str not in _TYPES:
                raise InputError(f"{origin}: {name} has the type {kind}. Only float32 and float16 can be read.")
            else:
                tensors[name] = StoredTensor(shape, functools.partial(_read, archive, member, origin))
    if config is None:
        raise InputError(f"{origin} is no model of Marian: it has no {CONFIG_ARRAY}.")
    return tensors, config


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns an array's shape, whether it is in Fortran's order, and its type."""
    if np.lib.format.read_magic(file) != (1, 0):  # later versions only serve headers that no weights need
        raise ValueError("an array has an unknown version")
    header: tuple[tuple[int, ...], bool, np.dtype] = np.lib.format.read_array_header_1_0(file)
    return header


def _read(archive: zipfile.ZipFile, member: str, origin: str) -> np.ndarray:
    with unzipping(origin), archive.open(member) as file:
        shape, by_columns, kind = _header(file)
        return read_numbers(file, math.prod(shape), _TYPES[kind.str], origin).reshape(
            shape, order="F" if by_columns else "C"
        )
