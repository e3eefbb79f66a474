"""Integer products: their error, their bits on every kind of processor, and what they do with odd values."""

import hashlib
import os
import subprocess
import sys

import numpy as np
import pytest

from sockeye_lite.core.backend import mx, to_device
from sockeye_lite.ops import choose_operators
from sockeye_lite.ops.native import INSTRUCTION_SET_VARIABLE, supported_instruction_sets
from tests.toy import ROOT
from tests.unit.ops.test_operators import normal, run

SHAPES = [(32, 32, 32), (53, 129, 601), (700, 530, 77), (40, 1100, 130)]


def layer(rows, inputs, outputs, dtype="int16", **replaced):
    symbol = choose_operators("native", mx.cpu(), dtype).linear(*map(mx.sym.var, ("x", "weight", "bias")), outputs)
    return run(symbol, normal(x=(rows, inputs), weight=(outputs, inputs), bias=outputs) | replaced)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def checksum():
    return hashlib.sha256(b"".join(each.tobytes() for shape in SHAPES for each in layer(*shape).values())).hexdigest()


@pytest.mark.parametrize("shape", SHAPES)
def test_products_are_rounded_but_only_slightly(shape):
    found, expected = layer(*shape), layer(*shape, "float32")
    for name in ("output", "x", "weight"):
        assert 0 < error(found[name], expected[name]) < 4e-4


def test_the_worst_case_of_parallel_rows_does_not_overflow():
    ones = np.ones((40, 1024), np.float32)
    output = layer(40, 1024, 40, x=-3 * ones, weight=ones, bias=np.zeros(40, np.float32))["output"]
    np.testing.assert_allclose(output, -3 * 1024, rtol=1e-3)


def test_a_row_keeps_its_precision_beside_huge_tiny_and_empty_ones():
    x = normal(x=(40, 64))["x"] * np.float32([1e12, 1, 1e-12, 0] * 10)[:, None]
    found, expected = (layer(40, 64, 48, dtype, x=x, bias=np.zeros(48, np.float32)) for dtype in ("int16", "float32"))
    assert all(error(found["output"][row], expected["output"][row]) < 4e-4 for row in range(3))
    assert not found["output"][3].any()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_noticed(value):
    x = normal(x=(40, 600))["x"]
    x[7, 555] = value
    result = layer(40, 600, 48, x=x)
    assert np.isfinite(result["output"]).all(axis=1).tolist() == [row != 7 for row in range(40)]
    assert not np.isfinite(result["weight"][:, 555]).any()


def test_threads_change_no_bit():
    updates, results = choose_operators("native", mx.cpu()).updates, []
    for threads in (3, 1, 0):
        updates.set_kernel_threads(threads)
        results.append(checksum())
    assert len(set(results)) == 1


def test_all_instruction_sets_give_the_same_bits_with_and_without_vnni():
    command = [sys.executable, "-c", f"import {__name__} as tests; print(tests.checksum())"]
    names = supported_instruction_sets()
    for name, vnni in [*((name, "1") for name in names[1:]), *((name, "0") for name in names[:-1])]:
        environment = {**os.environ, INSTRUCTION_SET_VARIABLE: name, "SOCKEYE_LITE_VNNI": vnni}
        result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=60)
        assert result.stdout.strip() == checksum(), (name, vnni, result.stderr)


def test_every_finite_float16_weight_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    weight = halves[np.isfinite(halves)].reshape(-1, 1)
    symbol = choose_operators("native", mx.cpu()).linear(mx.sym.var("x"), mx.sym.var("weight"), None, len(weight))
    output = mx.nd.CachedOp(symbol)(mx.nd.ones((1, 1)), to_device(weight, mx.cpu())).asnumpy()
    np.testing.assert_array_equal(output, weight.T.astype(np.float32))
