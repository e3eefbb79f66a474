"""Checks that another program can compute a model. A setting that a writer does not name is refused, never ignored."""

from collections.abc import Collection, Mapping
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Option
from sockeye_lite.model.config import ModelConfig

PRE_NORM, POST_NORM = ("n", "r"), ("", "rn")  # the steps before and after a sublayer

# These show in the shapes of the weights, or matter only in training.
_HARMLESS = {
    *("source_vocab_size", "target_vocab_size", "max_seq_len", "length_ratio", "num_layers", "num_embed"),
    *("weight_tying", "weight_tying_type", "embed_dropout", "transformer_drop_output"),
    *("transformer_dropout_attention", "transformer_dropout_act", "transformer_dropout_prepost"),
}
_REMEDY = "Train a model of that shape, or choose another --format: sockeye-lite takes any model."
_STEPS = ("transformer_preprocess", "transformer_postprocess")


def require_transformer(config: ModelConfig, tool: str) -> None:
    for side in ("encoder", "decoder"):
        if (kind := getattr(config.options, side)) != "transformer":
            raise InputError(
                f"The export to {tool} takes only Transformers, and this model has --{side} {kind}. {_REMEDY}"
            )


def require_settings(config: ModelConfig, tool: str, fixed: Mapping[str, Any], free: Collection[str]) -> None:
    """Refuses a Transformer that `tool` would compute differently.

    The writer carries over the settings in `free`. Each other one must have its value in `fixed`, or else its default.
    """
    for group in (config.options, config.encoder_options, config.data):
        for each in group.declared():
            if each.name in _HARMLESS or each.name in free:
                continue
            value, wanted = getattr(group, each.name), each.parse(fixed.get(each.name, each.default))
            if _effect(each, value, config) != _effect(each, wanted, config):
                name = each.flag if each.settable and group is not config.data else each.name
                raise InputError(
                    f"{tool} cannot compute this model's {name} {_shown(each, value)}. It has {_shown(each, wanted)}. "
                    f"{_REMEDY}"
                )


def steps(config: ModelConfig, side: int) -> tuple[str, ...]:
    """Returns the steps before and after a sublayer, without dropout, which inference skips."""
    return tuple(getattr(config.side(side).options, name)[side].replace("d", "") for name in _STEPS)


def _effect(option: Option, value: Any, config: ModelConfig) -> Any:
    """Returns one value for all the ways to write a setting."""
    options = config.encoder_options
    if option.name in _STEPS:
        return [each.replace("d", "") for each in value]
    if option.name == "transformer_scale_embeddings" and value is None:
        return options.scales_embeddings
    if option.name == "transformer_head_size":
        sides = zip(options.transformer_model_size, options.transformer_attention_heads, strict=True)
        return [value or width / heads for width, heads in sides]
    return value


def _shown(option: Option, value: Any) -> str:
    plain = option.plain(value)
    return "none" if plain in (None, []) else f"'{plain}'" if option.name in _STEPS else str(plain).lower()
