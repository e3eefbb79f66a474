"""Turns Marian's model.yml and decoder.yml into our settings. All their values arrive as text."""

from collections.abc import Mapping
from typing import Any

from sockeye_lite.core.errors import InputError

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
