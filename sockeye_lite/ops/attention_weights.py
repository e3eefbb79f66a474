"""The weights of multi-head attention, in MXNet's own operators. The native kernels never store them.

Shapes: T rows, D width, B sentences, L the longest of them.
"""

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.ops.rows import Rows


def self_weights(
    x: Symbol, rows: Rows, heads: int, scale: float, causal: bool, rotary: Symbol | None, position_bias: Symbol | None
) -> tuple[Symbol, Symbol]:
    """Returns the weights (B x heads, L, L) of `Operators.self_attention`, and the values split into heads."""
    queries, keys, values = rows.split_heads(x, heads, parts=3)
    if rotary is not None:
        queries, keys = rotated(queries, rotary), rotated(keys, rotary)
    bias = None
    if position_bias is not None:
        by_head = mx.sym.transpose(mx.sym.take(position_bias, rows.input("distances")), (2, 0, 1))
        bias = mx.sym.take(by_head, rows.input("head_numbers", heads))
    return _weights(queries, keys, rows.input("visible", heads, int(causal)), scale, bias), values


def by_row(weights: Symbol, rows: Rows, heads: int) -> Symbol:
    """Packs `weights` (B x heads, L, keys) into (T, heads, keys)."""
    return mx.sym.take(mx.sym.reshape(weights, (-3, 0)), rows.input("unpadded_heads", heads))


def rotated(heads: Symbol, rotary: Symbol) -> Symbol:
    """Rotates each pair of columns j and j + size / 2 of `heads` (N, L, size) by `rotary` (L or 1, size)."""
    (x, y), (sines, cosines) = mx.sym.split(heads, 2, axis=2), mx.sym.split(mx.sym.expand_dims(rotary, 0), 2, axis=2)
    times = mx.sym.broadcast_mul
    return mx.sym.concat(times(x, cosines) - times(y, sines), times(y, cosines) + times(x, sines), dim=2)


def _weights(queries: Symbol, keys: Symbol, visible: Symbol, scale: float, bias: Symbol | None = None) -> Symbol:
    """Returns the softmax of the scaled scores. `visible` (B x heads, L) says how many keys each query sees."""
    scores = mx.sym.batch_dot(queries, keys, transpose_b=True) * scale
    return mx.sym.softmax(scores if bias is None else scores + bias, visible, use_length=True)


def cross_weights(
    x: Symbol, rows: Rows, memory: Symbol, memory_rows: Rows, heads: int, scale: float
) -> tuple[Symbol, Symbol]:
    """Returns the cross-attention weights (B x heads, L, the memory's L), and the values split into heads."""
    (queries,), (keys, values) = rows.split_heads(x, heads), memory_rows.split_heads(memory, heads, parts=2)
    visible = mx.sym.take(memory_rows.input("lengths"), rows.input("head_sentences", heads))
    return _weights(queries, keys, mx.sym.BlockGrad(visible), scale), values
