"""Operators with frozen parameters, whose gradients nobody asks for."""

import itertools

import numpy as np
import pytest

from sockeye_lite.core.backend import mx, to_device
from sockeye_lite.ops import Packing, Rows, choose_operators

ROWS = 300
UNTOUCHED = 12345
LINEAR = {"x": (ROWS, 21), "weight": (150, 21), "bias": (150,)}


def output_loss(ops, **arguments):
    return ops.output_loss(**arguments, labels=mx.sym.var("labels"), words=150, smoothing=0.1, training=True)[0]


def attention(ops, **arguments):
    rows = Rows("rows", training=True)
    return ops.self_attention(**arguments, rows=rows, heads=2, scale=0.5, dropout=rows.dropout(0.2))


OPERATORS = {
    "linear": (lambda ops, **arguments: ops.linear(**arguments, outputs=150, activation="relu"), LINEAR),
    "linear-gelu": (lambda ops, **arguments: ops.linear(**arguments, outputs=150, activation="gelu"), LINEAR),
    "layer_norm": (
        lambda ops, **arguments: ops.layer_norm(**arguments),
        {"x": (ROWS, 21), "gamma": (21,), "beta": (21,)},
    ),
    "rms_norm": (lambda ops, **arguments: ops.rms_norm(**arguments), {"x": (ROWS, 21), "gamma": (21,)}),
    "self_attention": (attention, {"x": (ROWS, 30), "position_bias": (199, 2)}),
    "output_loss": (output_loss, LINEAR),
}
CASES = [
    pytest.param(name, frozen, id=f"{name}-{'-'.join(frozen)}")
    for name, (_, shapes) in OPERATORS.items()
    for count in (1, 2)
    for frozen in itertools.combinations(list(shapes)[1:], count)
]


def gradients(kernels, operator, frozen, unwanted):
    """Returns the output, and the gradient buffers of all inputs but the `unwanted`. Each starts as UNTOUCHED."""
    (build, shapes), random = OPERATORS[operator], np.random.default_rng(0)
    symbol = build(choose_operators(kernels, mx.cpu()), frozen=frozen, **{name: mx.sym.var(name) for name in shapes})
    arrays = {name: mx.nd.array(random.standard_normal(shape)) for name, shape in shapes.items()}
    buffers = {name: mx.nd.full(shape, UNTOUCHED) for name, shape in shapes.items() if name not in unwanted}
    mx.autograd.mark_variables([arrays[name] for name in buffers], list(buffers.values()))
    arrays["labels"] = to_device(np.arange(ROWS, dtype=np.int32) % 150, mx.cpu())
    packing = Packing(np.array([100, 1, 99, 100]))
    inputs = [
        arrays[name] if name in arrays else to_device(packing.array(name.partition(":")[2]), mx.cpu())
        for name in symbol.list_inputs()
    ]
    mx.random.seed(0)
    with mx.autograd.record():
        output = mx.nd.CachedOp(symbol)(*inputs)
    output.backward(mx.nd.array(random.standard_normal(output.shape)))
    return {"output": output.asnumpy(), **{name: buffer.asnumpy() for name, buffer in buffers.items()}}


@pytest.mark.parametrize(("operator", "frozen"), CASES)
@pytest.mark.parametrize("kernels", ["native", "reference"])
def test_the_other_gradients_keep_their_bits(kernels, operator, frozen):
    expected = {name: array for name, array in gradients(kernels, operator, (), ()).items() if name not in frozen}
    np.testing.assert_equal(gradients(kernels, operator, frozen, frozen), expected)


@pytest.mark.parametrize(("operator", "frozen"), CASES)
def test_native_operators_do_not_compute_frozen_gradients(operator, frozen):
    found = gradients("native", operator, frozen, ())
    assert {name for name, array in found.items() if (array == UNTOUCHED).all()} == set(frozen)


def test_the_native_loss_keeps_no_buffer_for_a_frozen_matrix():
    def shapes(frozen):
        variables = {name: mx.sym.var(name, shape=shape) for name, shape in LINEAR.items()}
        loss = output_loss(choose_operators("native", mx.cpu()), frozen=frozen, **variables)
        return loss.get_internals().infer_shape(labels=(ROWS,))[1]

    assert shapes(()).count(LINEAR["weight"]) == 2
    assert shapes(["weight"]).count(LINEAR["weight"]) == 1


@pytest.mark.parametrize("name", ["x", "gamma"])
def test_only_an_operators_own_parameters_can_be_frozen(name):
    with pytest.raises(ValueError, match=f"no parameter {name}"):
        gradients("native", "linear", [name], ())
