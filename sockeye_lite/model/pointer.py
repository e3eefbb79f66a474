"""The pointer of a pointer-generator network (See et al., 2017), which copies a token from the source.

One softmax spans the source's tokens and a sentinel (Merity et al., 2017), whose weight goes to the output layer.
Shapes: S source rows, T target rows or hypotheses, L the longest source.
"""

import math

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.model.layers import Linear
from sockeye_lite.model.parameters import Scope
from sockeye_lite.ops import Rows

IMPOSSIBLE = -1e9  # stands for ln 0


class Pointer:
    """It needs only the encoder's and the decoder's outputs, so it serves every architecture."""

    def __init__(self, scope: Scope, memory_width: int, width: int, embedding_width: int) -> None:
        self._key = Linear(scope / "key", memory_width, width, bias=False)
        self._value = Linear(scope / "value", memory_width, embedding_width, bias=False, fill=np.zeros)
        self._query = Linear(scope / "query", width, width)
        self._sentinel = Linear(scope / "sentinel", width, 1)
        self._weights = scope.probe("weights")
        self._key_scale, self._value_scale = 1 / math.sqrt(width), 1 / math.sqrt(memory_width)

    def start(self, memory: Symbol) -> list[Symbol]:
        """Returns the keys (S, width) and the values (S, embedding width) of the encoder's output."""
        return [self._key(memory) * self._key_scale, self._value(memory) * self._value_scale]

    def read(self, embedded: Symbol, rows: Rows, values: Symbol, source: Rows) -> Symbol:
        """Adds to each token's embedding the mean value of its places in the source (Gu et al., 2016).

        That tells the decoder where it is, even after a token that it reads as <unk>.
        """
        shares = mx.sym.BlockGrad(rows.pad(mx.sym.var("copy_previous")))
        return embedded + rows.unpad(mx.sym.batch_dot(shares, source.pad(values)))

    def __call__(self, hidden: Symbol, rows: Rows, keys: Symbol, source: Rows) -> tuple[Symbol, Symbol]:
        """Returns the log-probabilities of generating, (T, 1), and of copying from each place, (T, L)."""
        scores = rows.unpad(mx.sym.batch_dot(rows.pad(self._query(hidden)), source.pad(keys), transpose_b=True))
        padding = mx.sym.BlockGrad(mx.sym.take((1 - source.input("mask")) * IMPOSSIBLE, rows.input("sentences")))
        choices = mx.sym.log_softmax(mx.sym.concat(self._sentinel(hidden), scores + padding))
        generate, copy = mx.sym.slice_axis(choices, 1, 0, 1), mx.sym.slice_axis(choices, 1, 1, None)
        self._weights.offer(rows, lambda: mx.sym.expand_dims(mx.sym.exp(copy), 1))
        return generate, copy


class Mixture:
    """The likelihood of the labels under the pointer and the output layer together."""

    def __init__(self, generate: Symbol, copy: Symbol) -> None:
        """Takes the results of a `Pointer`."""
        places, generable = (mx.sym.BlockGrad(mx.sym.var(name)) for name in ("copy_places", "copy_generable"))
        self._generate = generate + (1 - generable) * IMPOSSIBLE
        self._copy = _log_sum_exp(copy + (1 - places) * IMPOSSIBLE)
        self._generates, self._generable = generate >= math.log(0.5), generable
        self._points_right = mx.sym.pick(places, mx.sym.argmax(copy, axis=1), keepdims=True)

    @property
    def rivals(self) -> Symbol:
        """The `rivals` of `Operators.output_loss`, (T, 1)."""
        return self._copy - self._generate

    def nll(self, generated_nll: Symbol) -> Symbol:
        """Returns -ln p(label), (T, 1), given that of the output layer alone."""
        return -_log_sum_exp(mx.sym.concat(self._generate - generated_nll, self._copy))

    def correct(self, generated_correct: Symbol) -> Symbol:
        """Returns 1 where the likelier of the two parts ranks the label first, (T, 1)."""
        return mx.sym.where(self._generates, generated_correct * self._generable, self._points_right)


def _log_sum_exp(x: Symbol) -> Symbol:
    """Returns (T, 1) for x (T, N)."""
    largest = mx.sym.BlockGrad(mx.sym.max(x, axis=1, keepdims=True))
    return largest + mx.sym.log(mx.sym.sum(mx.sym.exp(mx.sym.broadcast_sub(x, largest)), axis=1, keepdims=True))
