"""transformers' names for our parameters. No tensor is transposed, and some of ours stack several of theirs."""

import re

from sockeye_lite.formats.tensors import NameTable
from sockeye_lite.model.network import Network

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
