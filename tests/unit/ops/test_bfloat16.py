"""Products in bfloat16 against float32 products of rounded factors.

The emulation must give the same bits. Where the processor has AVX-512 BF16, these tests hold that to the same results.
"""

import numpy as np
import pytest

from sockeye_lite.core import backend
from sockeye_lite.core.backend import mx
from sockeye_lite.ops import choose_operators
from sockeye_lite.ops.native import bfloat16_is_native, find_library
from tests.toy import assert_close
from tests.unit.ops.test_operators import normal, run


@pytest.fixture(scope="module")
def float32():
    return choose_operators("native", mx.cpu())


@pytest.fixture(scope="module")
def bfloat16():
    return choose_operators("native", mx.cpu(), "bfloat16")


def rounded(values):
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(mantissas * 256) / 256, exponents)


def assert_same(found, expected, tolerance_of_hardware=1e-5):
    for name in expected:
        if bfloat16_is_native():
            assert_close({name: found[name]}, {name: expected[name]}, tolerance_of_hardware)
        else:
            np.testing.assert_array_equal(found[name], expected[name], name)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 1, 1), (7, 19, 33), (64, 128, 64), (803, 650, 141), (101, 129, 1103)]
)
def test_a_linear_layer_multiplies_rounded_factors(float32, bfloat16, rows, inputs, outputs, threads):
    values = normal(x=(rows, inputs), weight=(outputs, inputs), bias=outputs)
    x, weight, bias = map(mx.sym.var, values)
    backend.set_operator_threads(threads)
    found = run(bfloat16.linear(x, weight, bias, outputs), values)
    backend.set_operator_threads(1)
    factors = {name: rounded(values[name]) for name in ("x", "weight")}
    expected = run(float32.linear(x, weight, bias, outputs), values | factors, rounded)
    expected["bias"] = run(float32.linear(x, weight, bias, outputs), values)["bias"]  # a sum, and no product
    assert_same(found, expected)


def test_ties_round_to_even_and_a_nan_stays_one(bfloat16):
    x = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -np.inf, 0], np.float32)
    x.view(np.uint32)[-1] = 0x7FFFFFFF  # rounding up would carry into the sign
    symbol = bfloat16.linear(mx.sym.var("x"), mx.sym.var("weight"), None, 1)
    found = run(symbol, {"x": x[:, None], "weight": np.ones((1, 1), np.float32)})["output"]
    np.testing.assert_array_equal(found[:, 0], [1, 1 + 2**-6, 1 + 2**-7, -np.inf, np.nan])


def test_skipping_the_zeros_of_a_relu_keeps_the_rounding(bfloat16):
    values = normal(x=(150, 141), up=(300, 141), bias=300, down=(141, 300))
    values["bias"] -= 24
    x, up, bias, down = map(mx.sym.var, values)
    joined = bfloat16.linear(x, up, bias, 300, activation="relu")
    apart = bfloat16.activation(bfloat16.linear(x, up, bias, 300), "relu")
    sparse, dense = (run(bfloat16.linear(each, down, None, 141), values) for each in (joined, apart))
    assert_same(sparse, dense, 1e-2)  # a last bit of the first layer may change a rounding in the second


def test_the_output_layer_multiplies_rounded_factors(float32, bfloat16):
    values, labels = normal(x=(300, 41), weight=(333, 41)), np.arange(300, dtype=np.int32)

    def loss(ops, arrays):
        x, weight = map(mx.sym.var, arrays)
        return run(ops.output_loss(x, weight, None, mx.sym.var("labels"), 333, 0.1, True)[0], arrays, labels=labels)

    found, expected = loss(bfloat16, values), loss(float32, {name: rounded(each) for name, each in values.items()})
    assert_same(found, {"output": expected["output"]})
    for name in values:  # the logits' gradient is rounded too
        error = np.abs(found[name] - expected[name]).max() / np.abs(expected[name]).max()
        assert 1e-4 < error < 1e-2


def test_it_is_native_where_the_processor_and_the_library_allow():
    with open("/proc/cpuinfo", encoding="utf-8") as file:
        assert bfloat16_is_native() == ("avx512_bf16" in file.read().split() and find_library()[0] == "avx512")
