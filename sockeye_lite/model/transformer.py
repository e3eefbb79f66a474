"""The Transformer (Vaswani et al., 2017), on packed rows."""

import functools
import math

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Decoder, Encoder, Stack, StackConfig, Step, StepOutput
from sockeye_lite.model.layers import (
    LayerNorm,
    Linear,
    Positions,
    RelativePositionBias,
    RMSNorm,
    StackProbes,
    scaled,
    zeros_per_sentence,
)
from sockeye_lite.model.parameters import Scope, frozen_among
from sockeye_lite.model.probes import ALIGNMENT
from sockeye_lite.model.transformer_options import StackSpec, TransformerOptions
from sockeye_lite.ops import Rows
from sockeye_lite.ops.attention_weights import by_row, cross_weights, self_weights

# Saved models depend on it. The usual 10,000 has frequencies that hardly rotate within a sentence.
ROTARY_BASE = 100


class _Process:
    """Runs a sequence of the steps n (norm), d (dropout) and r (residual connection)."""

    def __init__(self, scope: Scope, steps: str, spec: StackSpec) -> None:
        self._ops = scope.ops
        self._steps = steps
        self._rate = spec.options.transformer_dropout_prepost
        norm = RMSNorm if spec.options.transformer_norm_type == "rms" else LayerNorm
        self._norm = norm(scope, spec.width, epsilon=spec.options.transformer_norm_epsilon) if "n" in steps else None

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
    def __init__(self, scope: Scope, spec: StackSpec) -> None:
        self._ops = scope.ops
        self._spec = spec
        self._pre = _Process(scope / "pre_norm", spec.preprocess, spec)
        self._post = _Process(scope / "post_norm", spec.postprocess, spec)


class _FeedForward(_Sublayer):
    def __init__(self, scope: Scope, spec: StackSpec) -> None:
        super().__init__(scope, spec)
        self._gated, bias = spec.options.transformer_feed_forward_gated, spec.options.transformer_feed_forward_bias
        parts = 2 if self._gated else 1  # [gates, values]
        self._up = Linear(scope / "up", spec.width, parts * spec.inner_width, bias=bias, parts=parts)
        self._down = Linear(scope / "down", spec.inner_width, spec.width, bias=bias)
        self._hidden = scope.probe("hidden", spec.inner_width)

    def __call__(self, x: Symbol, rows: Rows) -> Symbol:
        options = self._spec.options
        dropout = rows.dropout(options.transformer_dropout_act)
        if self._gated:
            inner = self._ops.gated_activation(
                self._up(self._pre(x, rows)), options.transformer_activation_type, dropout
            )
        else:
            inner = self._up(self._pre(x, rows), activation=options.transformer_activation_type, dropout=dropout)
        return self._post.after(self._down, self._hidden(inner, rows), rows, x)


class _Attention(_Sublayer):
    def __init__(self, scope: Scope, spec: StackSpec) -> None:
        super().__init__(scope, spec)
        self._bias = spec.options.transformer_attention_bias
        self._rate = spec.options.transformer_dropout_attention
        self._heads = spec.heads
        self._scale = 1 / math.sqrt(spec.head_size) if spec.options.transformer_scale_attention else 1.0
        self._out = Linear(scope / "out", spec.attention_width, spec.width, bias=self._bias)
        self._weights, self._context = scope.probe("weights"), scope.probe("context", spec.attention_width)

    def _finish(self, context: Symbol, rows: Rows, x: Symbol) -> Symbol:
        return self._post.after(self._out, self._context(context, rows), rows, x)


class _SelfAttention(_Attention):
    def __init__(self, scope: Scope, spec: StackSpec, relative: RelativePositionBias | None) -> None:
        super().__init__(scope, spec)
        self._frozen = frozen_among(position_bias=relative.table if relative else None)
        self._qkv = Linear(scope / "qkv", spec.width, 3 * spec.attention_width, bias=self._bias, parts=3)

    def _rotary(self, rows: Rows, array: str) -> Symbol | None:
        spec = self._spec
        return rows.input(array, spec.head_size, ROTARY_BASE) if spec.options.rotates else None

    def __call__(self, x: Symbol, rows: Rows, position_bias: Symbol | None, *, causal: bool) -> Symbol:
        qkv, rotary, heads = self._qkv(self._pre(x, rows)), self._rotary(rows, "sinusoids"), self._heads
        arguments = qkv, rows, heads, self._scale, causal, rotary, position_bias
        self._weights.offer(rows, lambda: by_row(self_weights(*arguments)[0], rows, heads))
        context = self._ops.self_attention(
            qkv,
            rows,
            heads,
            self._scale,
            causal=causal,
            dropout=rows.dropout(self._rate),
            rotary=rotary,
            position_bias=position_bias,
            frozen=self._frozen,
        )
        return self._finish(context, rows, x)

    def step(self, x: Symbol, cache: Symbol, step: Step, position_bias: Symbol | None) -> tuple[Symbol, Symbol]:
        context, cache = self._ops.attention_step(
            self._qkv(self._pre(x, step.hypotheses)),
            cache,
            step.parents,
            self._heads,
            self._spec.attention_width,
            self._rotary(step.hypotheses, "step_sinusoids"),
            position_bias=position_bias,
            scaled=self._spec.options.transformer_scale_attention,
        )
        return self._finish(context, step.hypotheses, x), cache


class _CrossAttention(_Attention):
    def __init__(self, scope: Scope, spec: StackSpec, memory_width: int, guided: bool) -> None:
        super().__init__(scope, spec)
        self._guided = guided
        self._query = Linear(scope / "query", spec.width, spec.attention_width, bias=self._bias)
        self.key_value = Linear(scope / "key_value", memory_width, 2 * spec.attention_width, bias=self._bias, parts=2)

    def __call__(self, x: Symbol, rows: Rows, key_values: Symbol, source: Rows) -> Symbol:
        arguments = self._query(self._pre(x, rows)), rows, key_values, source, self._heads, self._scale
        self._weights.offer(rows, lambda: by_row(cross_weights(*arguments)[0], rows, self._heads))
        return self._finish(self._ops.cross_attention(*arguments, dropout=rows.dropout(self._rate)), rows, x)

    def alignment(self, x: Symbol, rows: Rows, key_values: Symbol, source: Rows) -> Symbol:
        """Returns the weights (T, longest source) of the first head if that is guided, or else the mean of all."""
        queries = self._query(self._pre(x, rows))
        if not self._guided:
            return self._ops.alignment(queries, rows, key_values, source, self._heads, self._scale)
        queries, keys = (mx.sym.slice_axis(each, 1, 0, self._spec.head_size) for each in (queries, key_values))
        return self._ops.alignment(queries, rows, mx.sym.concat(keys, keys), source, 1, self._scale)


class _Stack(Stack):
    """What the encoder and the decoder have in common: the positions before the layers, and the norm after them."""

    options_type = TransformerOptions
    main_dropouts = ("transformer_dropout_prepost",)

    @classmethod
    def embedding_width(cls, options: TransformerOptions, side: int) -> int:
        return options.transformer_model_size[side]

    def __init__(self, scope: Scope, side: StackConfig, spec: StackSpec) -> None:
        options, kind = spec.options, spec.options.transformer_positional_embedding_type
        self.width = spec.width
        self._positions = Positions(
            scope / "positions",
            kind if kind in ("fixed", "learned") else "none",
            options.transformer_position_table_size or side.max_length + options.transformer_position_offset,
            spec.width,
            embedding_scale=math.sqrt(spec.width) if options.scales_embeddings else 1,
            offset=options.transformer_position_offset,
            endpoint=options.transformer_sinusoid_endpoint,
        )
        self._position_bias = None  # one table serves all the layers
        if kind == "relative":
            buckets, max_distance = options.transformer_relative_buckets, options.transformer_relative_max_distance
            self._position_bias = RelativePositionBias(scope / "position_bias", spec.heads, buckets, max_distance)
        self._input = _Process(scope / "embedding_norm", "nd" if options.transformer_embedding_norm else "d", spec)
        final_steps = spec.preprocess + ("d" if options.transformer_drop_output else "")
        self._final = _Process(scope / "final_norm", final_steps, spec)
        self._probes = StackProbes(scope, side.layers, spec.width, spec.width)


@ENCODERS.register("transformer")
class TransformerEncoder(_Stack, Encoder):
    def __init__(self, scope: Scope, side: StackConfig) -> None:
        spec = StackSpec.of(side.options, 0, side.embedding_width)
        super().__init__(scope, side, spec)
        self._layers = [
            (_SelfAttention(layer / "self_attention", spec, self._position_bias), _FeedForward(layer / "ffn", spec))
            for layer in (scope / "layers" / number for number in range(side.layers))
        ]

    def __call__(self, embedded: Symbol, source: Rows) -> Symbol:
        x = self._probes.input(self._input(self._positions(embedded, source), source), source)
        position_bias = self._position_bias(source, causal=False) if self._position_bias else None
        for (attention, feed_forward), probe in zip(self._layers, self._probes.layers, strict=True):
            x = probe(feed_forward(attention(x, source, position_bias, causal=False), source), source)
        return self._probes.output(self._final(x, source), source)


@DECODERS.register("transformer")
class TransformerDecoder(_Stack, Decoder):
    taps_alignment = True

    def __init__(self, scope: Scope, side: StackConfig, memory_width: int) -> None:
        spec = StackSpec.of(side.options, 1, side.embedding_width)
        super().__init__(scope, side, spec)
        self._cache_width = 2 * spec.attention_width
        self._output_scale = 1 / math.sqrt(spec.width) if spec.options.transformer_scale_output else 1
        self._layers = [
            (
                _SelfAttention(layer / "self_attention", spec, self._position_bias),
                _CrossAttention(layer / "cross_attention", spec, memory_width, side.guided),
                _FeedForward(layer / "ffn", spec),
            )
            for layer in (scope / "layers" / number for number in range(side.layers))
        ]

    def __call__(self, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Symbol:
        x = self._probes.input(self._input(self._positions(embedded, target), target), target)
        position_bias = self._position_bias(target, causal=True) if self._position_bias else None
        for (self_attention, cross_attention, feed_forward), probe in zip(
            self._layers, self._probes.layers, strict=True
        ):
            x = self_attention(x, target, position_bias, causal=True)
            key_values = cross_attention.key_value(memory)
            target.taps[ALIGNMENT] = functools.partial(cross_attention.alignment, x, target, key_values, source)
            x = probe(feed_forward(cross_attention(x, target, key_values, source), target), target)
        return self._output(x, target)

    def _output(self, x: Symbol, rows: Rows) -> Symbol:
        return scaled(self._probes.output(self._final(x, rows), rows), self._output_scale)

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        key_values = [cross_attention.key_value(memory) for _, cross_attention, _ in self._layers]
        return key_values, [zeros_per_sentence(source, 1, self._cache_width) for _ in self._layers]

    def step(self, embedded: Symbol, constants: list[Symbol], state: list[Symbol], step: Step) -> StepOutput:
        rows, caches, alignment = step.hypotheses, [], None
        x = self._probes.input(self._input(self._positions.step(embedded, step), rows), rows)
        position_bias = self._position_bias.step(step) if self._position_bias else None
        for (self_attention, cross_attention, feed_forward), probe, key_values, cache in zip(
            self._layers, self._probes.layers, constants, state, strict=True
        ):
            x, cache = self_attention.step(x, cache, step, position_bias)
            caches.append(cache)
            if step.aligned:  # the last layer's is kept
                alignment = cross_attention.alignment(x, rows, key_values, step.source)
            x = probe(feed_forward(cross_attention(x, rows, key_values, step.source), rows), rows)
        return StepOutput(self._output(x, rows), caches, alignment)
