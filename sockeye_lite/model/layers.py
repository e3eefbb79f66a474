"""Layers that several architectures use: dense layers, norms, and those that tell where each token stands."""

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.adapters import A_NAME, B_NAME
from sockeye_lite.model.interfaces import Step
from sockeye_lite.model.parameters import Fill, Scope, frozen_among
from sockeye_lite.ops import Dropout, Rows
from sockeye_lite.ops.reference import DEFAULT_EPSILON, Adapter
from sockeye_lite.ops.rows import SINUSOID_BASE


class Linear:
    """A dense layer, with a weight of (outputs, inputs), and an adapter if the model has them."""

    def __init__(
        self, scope: Scope, inputs: int, outputs: int, *, bias: bool = True, parts: int = 1, fill: Fill | None = None
    ) -> None:
        """The outputs may be those of several projections of one size, the `parts`. Each is adapted by itself."""
        self._ops = scope.ops
        self._weight = scope.matrix("weight", outputs, inputs, fill=fill)
        self._bias = scope.vector("bias", outputs) if bias else None
        self._rank, self._parts, self._lora_scale = scope.adapters.lora_rank or 0, parts, scope.adapters.scale
        self._lora_a = scope.matrix(A_NAME, parts * self._rank, inputs) if self._rank else None
        self._lora_b = scope.matrix(B_NAME, outputs, self._rank, fill=np.zeros) if self._rank else None

    def __call__(
        self,
        x: Symbol,
        *,
        activation: str | None = None,
        dropout: Dropout | None = None,
        residual: Symbol | None = None,
    ) -> Symbol:
        """Returns dropout(activation(x weight^T + bias)) + residual, (T, outputs), for x (T, inputs)."""
        bias = self._bias.symbol if self._bias else None
        return self._ops.linear(
            x,
            self._weight.symbol,
            bias,
            self._weight.shape[0],
            activation=activation,
            dropout=dropout,
            residual=residual,
            adapter=self._adapter(),
            frozen=frozen_among(weight=self._weight, bias=self._bias, lora_a=self._lora_a, lora_b=self._lora_b),
        )

    def _adapter(self) -> Adapter | None:
        if not (self._lora_a and self._lora_b):
            return None
        return Adapter(self._lora_a.symbol, self._lora_b.symbol, self._rank, self._parts, self._lora_scale)


class LayerNorm:
    """Layer normalisation (Ba et al., 2016) of each row of (T, width), with a gain and a bias."""

    def __init__(self, scope: Scope, width: int, *, epsilon: float = DEFAULT_EPSILON) -> None:
        self._ops = scope.ops
        self._epsilon = epsilon
        self._gamma = scope.vector("gamma", width, np.ones)
        self._beta = scope.vector("beta", width)

    def __call__(self, x: Symbol) -> Symbol:
        frozen = frozen_among(gamma=self._gamma, beta=self._beta)
        return self._ops.layer_norm(x, self._gamma.symbol, self._beta.symbol, self._epsilon, frozen=frozen)


class RMSNorm:
    """Root mean square normalisation (Zhang and Sennrich, 2019) of each row of (T, width), with a gain."""

    def __init__(self, scope: Scope, width: int, *, epsilon: float = DEFAULT_EPSILON) -> None:
        self._ops = scope.ops
        self._epsilon = epsilon
        self._gamma = scope.vector("gamma", width, np.ones)

    def __call__(self, x: Symbol) -> Symbol:
        return self._ops.rms_norm(x, self._gamma.symbol, self._epsilon, frozen=frozen_among(gamma=self._gamma))


class StackProbes:
    """The probes that every encoder and decoder has: its input, the output of each layer, and its own output."""

    def __init__(self, scope: Scope, layers: int, input_width: int, width: int) -> None:
        self.input = scope.probe("input", input_width)
        self.layers = [(scope / "layers" / number).probe("output", width) for number in range(layers)]
        self.output = scope.probe("output", width)


def zeros_per_sentence(rows: Rows, *shape: int) -> Symbol:
    """Returns zeros of (B, *shape), for a decoder's first state."""
    column = mx.sym.reshape(mx.sym.zeros_like(mx.sym.cast(rows.input("lengths"), "float32")), (-1, *[1] * len(shape)))
    return mx.sym.broadcast_to(column, (0, *shape))


class Positions:
    """Adds position embeddings: embedding x `embedding_scale` + position x `position_scale`.

    `kind` is fixed (sinusoids), learned or none. The first token has the position `offset`. A learned table has
    `table_size` rows, and later positions repeat its last one. `endpoint` is that of `rows.wavelengths`.
    """

    def __init__(
        self,
        scope: Scope,
        kind: str,
        table_size: int,
        width: int,
        *,
        embedding_scale: float = 1,
        position_scale: float = 1,
        offset: int = 0,
        endpoint: bool = False,
    ) -> None:
        self._kind = kind
        self._table = scope.table("weight", table_size, width) if kind == "learned" else None
        self._sinusoid_arguments = (width, SINUSOID_BASE, offset, int(endpoint))
        self._embedding_scale = embedding_scale
        self._position_scale = position_scale
        self._offset = offset

    def __call__(self, embedded: Symbol, rows: Rows) -> Symbol:
        """Returns `embedded` (T, width) with the position of each row added."""
        embedded = scaled(embedded, self._embedding_scale)
        if self._kind == "none":
            return embedded
        if self._table:
            vectors = self._learned(self._table.symbol, rows.input("positions"))
        else:
            vectors = mx.sym.take(rows.input("sinusoids", *self._sinusoid_arguments), rows.input("positions"))
        return embedded + scaled(vectors, self._position_scale)

    def step(self, embedded: Symbol, step: Step) -> Symbol:
        """Returns `embedded` (H, width) with the position of this step added."""
        embedded = scaled(embedded, self._embedding_scale)
        if self._kind == "none":
            return embedded
        if self._table:
            vector = self._learned(self._table.symbol, step.position)
        else:
            vector = step.hypotheses.input("step_sinusoids", *self._sinusoid_arguments)
        return mx.sym.broadcast_add(embedded, scaled(vector, self._position_scale))

    def _learned(self, table: Symbol, positions: Symbol) -> Symbol:
        return mx.sym.take(table, positions + self._offset if self._offset else positions)


class RelativePositionBias:
    """T5's bias on the self-attention scores (Raffel et al., 2020): a number for each head and bucket of distances."""

    def __init__(self, scope: Scope, heads: int, buckets: int, max_distance: int) -> None:
        self.table = scope.table("weight", buckets, heads)
        self._bucket_arguments = (buckets, max_distance)

    def __call__(self, rows: Rows, *, causal: bool) -> Symbol:
        """Returns the `position_bias` (2L - 1, heads) of `Operators.self_attention`."""
        return mx.sym.take(self.table.symbol, rows.input("relative_buckets", *self._bucket_arguments, int(causal)))

    def step(self, step: Step) -> Symbol:
        """Returns the `position_bias` (steps + 1, heads) of `Operators.attention_step`."""
        return mx.sym.take(self.table.symbol, step.hypotheses.input("step_relative_buckets", *self._bucket_arguments))


def scaled(x: Symbol, factor: float) -> Symbol:
    """Returns x times `factor`, and adds no node to the graph for a factor of 1."""
    return x if factor == 1 else x * factor
