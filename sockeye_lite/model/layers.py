"""Layers that several architectures use."""

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.adapters import A_NAME, B_NAME
from sockeye_lite.model.parameters import Fill, Scope, frozen_among
from sockeye_lite.ops import Dropout, Rows
from sockeye_lite.ops.reference import DEFAULT_EPSILON, Adapter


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
