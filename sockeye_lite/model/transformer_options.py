"""The settings of the Transformer. Between them, they also cover Marian, T5, BART, mBART and M2M-100."""

import math
import re
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.ops.reference import DEFAULT_EPSILON


def _setting(default: Any, help: str, **traits: Any) -> Any:
    """Declares an option that a model's config stores, but that has no flag."""
    return option(default, help, fixed=True, flag=False, **traits)


@dataclass(frozen=True)
class TransformerOptions(Options):
    """Transformer"""

    transformer_model_size: tuple[int, int] = option(512, "Width of the layers.", minimum=1, fixed=True)
    transformer_attention_heads: tuple[int, int] = option(8, "Attention heads.", minimum=1, fixed=True)
    transformer_head_size: int | None = option(
        None,
        "Width of one attention head. Default: the layers' width over the heads.",
        minimum=1,
        fixed=True,
        config_only=True,
    )
    transformer_feed_forward_num_hidden: tuple[int, int] = option(
        2048, "Inner width of the feed-forward layers.", minimum=1, fixed=True
    )
    transformer_activation_type: str = option(
        "relu",
        "Activation of the feed-forward layers. gelu is the tanh approximation of gelu_exact.",
        choices=("relu", "gelu", "gelu_exact", "swish1"),
        fixed=True,
    )
    transformer_feed_forward_gated: bool = option(
        False, "Multiply the activation by a second projection: GEGLU with gelu, SwiGLU with swish1.", fixed=True
    )
    transformer_positional_embedding_type: str = option(
        "fixed",
        "Add sinusoids (fixed), a learned table or nothing to the embeddings. rotary rotates the queries and keys of "
        "self-attention, and relative adds T5's learned bias to its scores.",
        choices=("fixed", "learned", "none", "rotary", "relative"),
        fixed=True,
    )
    transformer_preprocess: tuple[str, str] = option(
        "n", "Steps before each sublayer: n normalises, d drops out. ':' is none.", fixed=True
    )
    transformer_postprocess: tuple[str, str] = option(
        "dr", "Steps after each sublayer: n, d, and r, which adds its input. Post-norm is drn.", fixed=True
    )
    transformer_norm_type: str = option(
        "layer", "The step n: layer norm, or RMS norm, which has no mean or bias.", choices=("layer", "rms"), fixed=True
    )
    transformer_norm_epsilon: float = option(
        DEFAULT_EPSILON, "Added to the variance in a norm.", above=0, fixed=True, config_only=True
    )
    transformer_attention_bias: bool = option(
        False, "Biases in attention, as Sockeye had up to 1.17.0.", fixed=True, config_only=True
    )
    transformer_scale_embeddings: bool | None = option(
        None,
        "Multiply embeddings by the root of the width. Default: with fixed, rotary or relative positions.",
        fixed=True,
        config_only=True,
    )
    transformer_dropout_attention: float = option(0.1, "Dropout on attention weights.", minimum=0, below=1)
    transformer_dropout_act: float = option(0.1, "Dropout inside the feed-forward layers.", minimum=0, below=1)
    transformer_dropout_prepost: float = option(0.1, "Dropout of the step d, and on the input.", minimum=0, below=1)

    # Only imported models need these, so they have no flags.
    transformer_feed_forward_bias: bool = _setting(True, "Biases in the feed-forward layers.")
    transformer_scale_attention: bool = _setting(True, "Divide attention scores by the root of the head size.")
    transformer_scale_output: bool = _setting(False, "Divide the decoder's output by the root of the width.")
    transformer_embedding_norm: bool = _setting(False, "Normalise each stack's input, after adding the positions.")
    transformer_drop_output: bool = _setting(False, "Run the step d on each stack's output, after the final norm.")
    transformer_position_offset: int = _setting(0, "The fixed or learned position of the first token.", minimum=0)
    transformer_position_table_size: int | None = _setting(
        None, "Rows of learned positions, with those that the offset skips. Default: from --max-seq-len.", minimum=1
    )
    transformer_sinusoid_endpoint: bool = _setting(False, "The lowest frequency of the sinusoids is exactly 1 / 10000.")
    transformer_relative_buckets: int = _setting(32, "Buckets of the relative position bias.", minimum=4)
    transformer_relative_max_distance: int = _setting(128, "The distance from which all share one bucket.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positions()
        for width, heads in zip(self.transformer_model_size, self.transformer_attention_heads, strict=True):
            head_size = self.transformer_head_size or width // heads
            if width % heads and not self.transformer_head_size:
                raise InputError(f"--transformer-attention-heads {heads} must divide --transformer-model-size {width}.")
            if width % 2 and self.transformer_positional_embedding_type == "fixed":
                raise InputError(f"Fixed positions need an even --transformer-model-size, not {width}.")
            if self.rotates and head_size % 2:
                raise InputError(f"Rotary positions need heads of an even size, not {head_size}.")
        for flag, letters, both in (
            ("pre", "nd", self.transformer_preprocess),
            ("post", "ndr", self.transformer_postprocess),
        ):
            for steps in both:
                if not re.fullmatch(f"[{letters}]*", steps):
                    raise InputError(f"--transformer-{flag}process takes letters from '{letters}', not '{steps}'.")

    def _check_positions(self) -> None:
        buckets, distance = self.transformer_relative_buckets, self.transformer_relative_max_distance
        if distance <= buckets // 2:
            raise InputError(
                f"{buckets} buckets of relative positions need a maximum distance above {buckets // 2}, not {distance}."
            )
        rows, offset = self.transformer_position_table_size, self.transformer_position_offset
        if rows is not None and rows <= offset:
            raise InputError(f"A table of {rows} learned positions has no row for the first position, {offset}.")
        if self.transformer_sinusoid_endpoint and min(self.transformer_model_size) < 4:
            raise InputError("Sinusoids that end at 1 / 10000 need a --transformer-model-size of at least 4.")

    @property
    def rotates(self) -> bool:
        return self.transformer_positional_embedding_type == "rotary"

    @property
    def scales_embeddings(self) -> bool:
        chosen = self.transformer_scale_embeddings
        by_default = self.transformer_positional_embedding_type in ("fixed", "rotary", "relative")
        return by_default if chosen is None else chosen


@dataclass(frozen=True)
class StackSpec:
    """The options, with the sizes and steps of either the encoder or the decoder picked out."""

    options: TransformerOptions
    width: int
    heads: int
    head_size: int
    inner_width: int
    preprocess: str
    postprocess: str

    @classmethod
    def of(cls, options: TransformerOptions, side: int, width: int) -> "StackSpec":
        """Returns the spec of the encoder (`side` 0) or the decoder (1), whose input is `width` wide."""
        heads = options.transformer_attention_heads[side]
        kind = options.transformer_positional_embedding_type
        unit = {"fixed": math.lcm(2, heads), "rotary": 2 * heads}.get(kind, heads)
        if options.transformer_head_size:
            unit = 2 if kind == "fixed" else 1
        if width % unit:
            raise InputError(
                f"--source-factors-num-embed widens the encoder to {width}, "
                f"but its {heads} heads and {kind} positions need a multiple of {unit}."
            )
        return cls(
            options,
            width,
            heads,
            options.transformer_head_size or width // heads,
            options.transformer_feed_forward_num_hidden[side],
            options.transformer_preprocess[side],
            options.transformer_postprocess[side],
        )

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size
