"""Layers that several architectures use."""

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.interfaces import Step
from sockeye_lite.model.parameters import Scope
from sockeye_lite.ops import Dropout, Rows
from sockeye_lite.ops.reference import DEFAULT_EPSILON


class Linear:
    """A dense layer, with a weight of (outputs, inputs)."""

    def __init__(self, scope: Scope, inputs: int, outputs: int, *, bias: bool = True) -> None:
        self._ops = scope.ops
        self._weight = scope.matrix("weight", outputs, inputs)
        self._bias = scope.vector("bias", outputs) if bias else None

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
        )


class LayerNorm:
    """Layer normalisation (Ba et al., 2016) of each row of (T, width), with a gain and a bias."""

    def __init__(self, scope: Scope, width: int, *, epsilon: float = DEFAULT_EPSILON) -> None:
        self._ops = scope.ops
        self._epsilon = epsilon
        self._gamma = scope.vector("gamma", width, np.ones)
        self._beta = scope.vector("beta", width)

    def __call__(self, x: Symbol) -> Symbol:
        return self._ops.layer_norm(x, self._gamma.symbol, self._beta.symbol, self._epsilon)


class Positions:
    """Adds position vectors: embedding x `embedding_scale` + position x `position_scale`.

    `kind` is fixed (sinusoids), learned or none. Past `max_length`, learned positions repeat the last one.
    """

    def __init__(
        self,
        scope: Scope,
        kind: str,
        max_length: int,
        width: int,
        *,
        embedding_scale: float = 1,
        position_scale: float = 1,
    ) -> None:
        self._kind = kind
        self._width = width
        self._table = scope.table("weight", max_length, width) if kind == "learned" else None
        self._embedding_scale = embedding_scale
        self._position_scale = position_scale

    def __call__(self, embedded: Symbol, rows: Rows) -> Symbol:
        embedded = _scaled(embedded, self._embedding_scale)
        if self._kind == "none":
            return embedded
        table = self._table.symbol if self._table else rows.input("sinusoids", self._width)
        return embedded + _scaled(mx.sym.take(table, rows.input("positions")), self._position_scale)

    def step(self, embedded: Symbol, step: Step) -> Symbol:
        embedded = _scaled(embedded, self._embedding_scale)
        if self._kind == "none":
            return embedded
        if self._table:
            vector = mx.sym.take(self._table.symbol, step.position)
        else:
            vector = step.hypotheses.input("step_sinusoids", self._width)
        return mx.sym.broadcast_add(embedded, _scaled(vector, self._position_scale))


def _scaled(x: Symbol, factor: float) -> Symbol:
    return x if factor == 1 else x * factor


def zeros_per_sentence(rows: Rows, *shape: int) -> Symbol:
    """Returns zeros of (B, *shape), for a decoder's first state."""
    column = mx.sym.reshape(mx.sym.zeros_like(mx.sym.cast(rows.input("lengths"), "float32")), (-1, *[1] * len(shape)))
    return mx.sym.broadcast_to(column, (0, *shape))
