"""The Transformer (Vaswani et al., 2017), on packed rows."""

import math
import re
from dataclasses import dataclass

from sockeye_lite.core.backend import Symbol
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Decoder, Encoder, Stack, StackConfig, Step, StepOutput
from sockeye_lite.model.layers import LayerNorm, Linear, Positions, zeros_per_sentence
from sockeye_lite.model.parameters import Scope
from sockeye_lite.ops import Rows
from sockeye_lite.ops.reference import DEFAULT_EPSILON

# Saved models depend on it. The usual 10,000 has frequencies that hardly turn within a sentence.
ROTARY_BASE = 100


@dataclass(frozen=True)
class TransformerOptions(Options):
    """Transformer"""

    transformer_model_size: tuple[int, int] = option(512, "Width of the layers.", minimum=1, fixed=True)
    transformer_attention_heads: tuple[int, int] = option(8, "Attention heads.", minimum=1, fixed=True)
    transformer_head_size: int | None = option(
        None, "Width of one attention head. Default: the layers' width over the heads.", minimum=1, fixed=True
    )
    transformer_feed_forward_num_hidden: tuple[int, int] = option(
        2048, "Inner width of the feed-forward layers.", minimum=1, fixed=True
    )
    transformer_activation_type: str = option(
        "relu", "Activation of the feed-forward layers.", choices=("relu", "gelu", "swish1"), fixed=True
    )
    transformer_positional_embedding_type: str = option(
        "fixed",
        "Add sinusoids, a learned table or nothing, or rotate the queries and keys of self-attention.",
        choices=("fixed", "learned", "none", "rotary"),
        fixed=True,
    )
    transformer_preprocess: tuple[str, str] = option(
        "n", "Steps before each sublayer: n normalises, d drops out. ':' is none.", fixed=True
    )
    transformer_postprocess: tuple[str, str] = option(
        "dr", "Steps after each sublayer: n, d, and r, which adds its input. Post-norm is drn.", fixed=True
    )
    transformer_norm_epsilon: float = option(DEFAULT_EPSILON, "Added to the variance in a norm.", above=0, fixed=True)
    transformer_attention_bias: bool = option(False, "Biases in attention, as Sockeye had up to 1.17.0.", fixed=True)
    transformer_scale_embeddings: bool | None = option(
        None, "Multiply embeddings by the root of the width. Default: with fixed or rotary positions.", fixed=True
    )
    transformer_dropout_attention: float = option(0.1, "Dropout on attention weights.", minimum=0, below=1)
    transformer_dropout_act: float = option(0.1, "Dropout inside the feed-forward layers.", minimum=0, below=1)
    transformer_dropout_prepost: float = option(0.1, "Dropout of the step d, and on the input.", minimum=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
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

    @property
    def rotates(self) -> bool:
        return self.transformer_positional_embedding_type == "rotary"

    @property
    def scales_embeddings(self) -> bool:
        chosen = self.transformer_scale_embeddings
        return self.transformer_positional_embedding_type in ("fixed", "rotary") if chosen is None else chosen


@dataclass(frozen=True)
class _StackSpec:
    """The options, with the sizes and steps of either the encoder or the decoder picked out."""

    options: TransformerOptions
    width: int
    heads: int
    head_size: int
    inner_width: int
    preprocess: str
    postprocess: str

    @classmethod
    def of(cls, options: TransformerOptions, side: int, width: int) -> "_StackSpec":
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


class _Process:
    """Runs a sequence of the steps n (norm), d (dropout) and r (residual connection)."""

    def __init__(self, scope: Scope, steps: str, spec: _StackSpec) -> None:
        self._ops = scope.ops
        self._steps = steps
        self._rate = spec.options.transformer_dropout_prepost
        self._norm = (
            LayerNorm(scope, spec.width, epsilon=spec.options.transformer_norm_epsilon) if "n" in steps else None
        )

    def __call__(self, x: Symbol, rows: Rows) -> Symbol:
        return self._run(self._steps, x, rows, None)

    def after(self, layer: Linear, x: Symbol, rows: Rows, residual: Symbol) -> Symbol:
        """Runs `layer` on x, then the steps. The layer itself does a leading d and r, which is faster."""
        drops = self._steps.startswith("d")
        adds = self._steps[drops:].startswith("r")
        y = layer(x, dropout=rows.dropout(self._rate) if drops else None, residual=residual if adds else None)
        return self._run(self._steps[drops + adds :], y, rows, residual)

    def _run(self, steps: str, x: Symbol, rows: Rows, residual: Symbol) -> Symbol:
        for letter in steps:
            if letter == "n" and self._norm:
                x = self._norm(x)
            elif letter == "d":
                x = self._ops.dropout(x, rows.dropout(self._rate))
            else:
                x = x + residual
        return x


class _Sublayer:
    def __init__(self, scope: Scope, spec: _StackSpec) -> None:
        self._ops = scope.ops
        self._spec = spec
        self._pre = _Process(scope / "pre_norm", spec.preprocess, spec)
        self._post = _Process(scope / "post_norm", spec.postprocess, spec)


class _FeedForward(_Sublayer):
    def __init__(self, scope: Scope, spec: _StackSpec) -> None:
        super().__init__(scope, spec)
        self._up = Linear(scope / "up", spec.width, spec.inner_width)
        self._down = Linear(scope / "down", spec.inner_width, spec.width)

    def __call__(self, x: Symbol, rows: Rows) -> Symbol:
        options = self._spec.options
        dropout = rows.dropout(options.transformer_dropout_act)
        inner = self._up(self._pre(x, rows), activation=options.transformer_activation_type, dropout=dropout)
        return self._post.after(self._down, inner, rows, x)


class _Attention(_Sublayer):
    def __init__(self, scope: Scope, spec: _StackSpec) -> None:
        super().__init__(scope, spec)
        self._bias = spec.options.transformer_attention_bias
        self._rate = spec.options.transformer_dropout_attention
        self._heads = spec.heads
        self._scale = 1 / math.sqrt(spec.head_size)
        self._out = Linear(scope / "out", spec.attention_width, spec.width, bias=self._bias)


class _SelfAttention(_Attention):
    def __init__(self, scope: Scope, spec: _StackSpec) -> None:
        super().__init__(scope, spec)
        self._qkv = Linear(scope / "qkv", spec.width, 3 * spec.attention_width, bias=self._bias)

    def _rotary(self, rows: Rows, array: str) -> Symbol | None:
        spec = self._spec
        return rows.input(array, spec.head_size, ROTARY_BASE) if spec.options.rotates else None

    def __call__(self, x: Symbol, rows: Rows, *, causal: bool) -> Symbol:
        context = self._ops.self_attention(
            self._qkv(self._pre(x, rows)),
            rows,
            self._heads,
            self._scale,
            causal=causal,
            dropout=rows.dropout(self._rate),
            rotary=self._rotary(rows, "sinusoids"),
        )
        return self._post.after(self._out, context, rows, x)

    def step(self, x: Symbol, cache: Symbol, step: Step) -> tuple[Symbol, Symbol]:
        projected = self._qkv(self._pre(x, step.hypotheses))
        rotary = self._rotary(step.hypotheses, "step_sinusoids")
        context, cache = self._ops.attention_step(
            projected, cache, step.parents, self._heads, self._spec.attention_width, rotary
        )
        return self._post.after(self._out, context, step.hypotheses, x), cache


class _CrossAttention(_Attention):
    def __init__(self, scope: Scope, spec: _StackSpec, memory_width: int) -> None:
        super().__init__(scope, spec)
        self._query = Linear(scope / "query", spec.width, spec.attention_width, bias=self._bias)
        self.key_value = Linear(scope / "key_value", memory_width, 2 * spec.attention_width, bias=self._bias)

    def __call__(self, x: Symbol, rows: Rows, key_values: Symbol, source: Rows) -> Symbol:
        queries = self._query(self._pre(x, rows))
        context = self._ops.cross_attention(
            queries, rows, key_values, source, self._heads, self._scale, dropout=rows.dropout(self._rate)
        )
        return self._post.after(self._out, context, rows, x)

    def alignment(self, x: Symbol, rows: Rows, key_values: Symbol, source: Rows) -> Symbol:
        return self._ops.alignment(self._query(self._pre(x, rows)), rows, key_values, source, self._heads, self._scale)


class _Stack(Stack):
    """What the encoder and the decoder have in common: the positions before the layers, and the norm after them."""

    options_type = TransformerOptions
    main_dropouts = ("transformer_dropout_prepost",)

    @classmethod
    def embedding_width(cls, options: TransformerOptions, side: int) -> int:
        return options.transformer_model_size[side]

    def __init__(self, scope: Scope, side: StackConfig, spec: _StackSpec) -> None:
        self.width = spec.width
        self._positions = Positions(
            scope / "positions",
            "none" if spec.options.rotates else spec.options.transformer_positional_embedding_type,
            side.max_length,
            spec.width,
            embedding_scale=math.sqrt(spec.width) if spec.options.scales_embeddings else 1,
        )
        self._input = _Process(scope, "d", spec)
        self._final = _Process(scope / "final_norm", spec.preprocess, spec)


@ENCODERS.register("transformer")
class TransformerEncoder(_Stack, Encoder):
    def __init__(self, scope: Scope, side: StackConfig) -> None:
        spec = _StackSpec.of(side.options, 0, side.embedding_width)
        super().__init__(scope, side, spec)
        self._layers = [
            (_SelfAttention(layer / "self_attention", spec), _FeedForward(layer / "ffn", spec))
            for layer in (scope / "layers" / number for number in range(side.layers))
        ]

    def __call__(self, embedded: Symbol, source: Rows) -> Symbol:
        x = self._input(self._positions(embedded, source), source)
        for attention, feed_forward in self._layers:
            x = feed_forward(attention(x, source, causal=False), source)
        return self._final(x, source)


@DECODERS.register("transformer")
class TransformerDecoder(_Stack, Decoder):
    def __init__(self, scope: Scope, side: StackConfig, memory_width: int) -> None:
        spec = _StackSpec.of(side.options, 1, side.embedding_width)
        super().__init__(scope, side, spec)
        self._cache_width = 2 * spec.attention_width
        self._layers = [
            (
                _SelfAttention(layer / "self_attention", spec),
                _CrossAttention(layer / "cross_attention", spec, memory_width),
                _FeedForward(layer / "ffn", spec),
            )
            for layer in (scope / "layers" / number for number in range(side.layers))
        ]

    def __call__(self, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Symbol:
        x = self._input(self._positions(embedded, target), target)
        for self_attention, cross_attention, feed_forward in self._layers:
            x = self_attention(x, target, causal=True)
            x = cross_attention(x, target, cross_attention.key_value(memory), source)
            x = feed_forward(x, target)
        return self._final(x, target)

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        key_values = [cross_attention.key_value(memory) for _, cross_attention, _ in self._layers]
        return key_values, [zeros_per_sentence(source, 1, self._cache_width) for _ in self._layers]

    def step(self, embedded: Symbol, constants: list[Symbol], state: list[Symbol], step: Step) -> StepOutput:
        x, rows, caches, alignment = self._positions.step(embedded, step), step.hypotheses, [], None
        for (self_attention, cross_attention, feed_forward), key_values, cache in zip(
            self._layers, constants, state, strict=True
        ):
            x, cache = self_attention.step(x, cache, step)
            caches.append(cache)
            if step.aligned:  # the last layer's is kept
                alignment = cross_attention.alignment(x, rows, key_values, step.source)
            x = feed_forward(cross_attention(x, rows, key_values, step.source), rows)
        return StepOutput(self._final(x, rows), caches, alignment)
