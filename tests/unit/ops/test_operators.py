"""Native operators against their reference twins, at sizes that cross every block and vector boundary."""

import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sockeye_lite import InputError
from sockeye_lite.core import backend
from sockeye_lite.core.backend import mx, to_device
from sockeye_lite.ops import Operators, Packing, Rows, choose_operators
from sockeye_lite.ops import native as native_module
from tests.toy import ROOT, assert_close


@pytest.fixture(scope="module")
def native():
    return choose_operators("native", mx.cpu())


def normal(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def run(symbol, values, rounding=np.asarray, **others):
    """Returns the first output, and the gradients of its product with fixed random numbers after `rounding`."""
    arrays = {name: to_device(value, mx.cpu()) for name, value in values.items()}
    for array in arrays.values():
        array.attach_grad()

    def array_for(name):
        owner, _, part = name.partition(":")
        return (
            arrays[name] if name in arrays else to_device(others[owner].array(part) if part else others[name], mx.cpu())
        )

    with mx.autograd.record():
        output = mx.nd.CachedOp(symbol)(*map(array_for, symbol.list_inputs()))
    first = output[0] if isinstance(output, list) else output
    first.backward(mx.nd.array(rounding(np.random.default_rng(1).standard_normal(first.shape).astype(np.float32))))
    return {"output": first.asnumpy(), **{name: array.grad.asnumpy() for name, array in arrays.items()}}


def assert_twins(native, build, values, **others):
    reference, ours = (run(build(ops, *map(mx.sym.var, values)), values, **others) for ops in (Operators(), native))
    for name in reference:
        assert_close({name: reference[name]}, {name: ours[name]}, 1e-4)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 1), (7, 19, 33), (300, 144, 80), (53, 272, 601)])
@pytest.mark.parametrize("activation", [None, "relu", "gelu", "gelu_exact", "swish1", "tanh", "sigmoid"])
def test_linear(native, rows, inputs, outputs, activation):
    def build(ops, x, weight, bias, residual):
        if activation == "relu":
            return ops.linear(x, weight / 8, bias + 1, outputs, activation=activation) + residual
        return ops.linear(x, weight / 8, bias, outputs, activation=activation, residual=residual)

    assert_twins(
        native, build, normal(x=(rows, inputs), weight=(outputs, inputs), bias=outputs, residual=(rows, outputs))
    )


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (1, 40, 7), (19, 1, 33), (50, 131, 3), (70, 37, 140)])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_batch_dot(native, m, k, n, transpose_b):
    values = normal(a=(3, m, k), b=(3, n, k) if transpose_b else (3, k, n))
    assert_twins(native, lambda ops, a, b: ops.batch_dot(a, b, transpose_b=transpose_b), values)


LARGE_LAYERS = [(803, 650, 141), (101, 129, 1103)]


@pytest.mark.parametrize(("rows", "inputs", "outputs"), LARGE_LAYERS)
def test_a_large_linear(native, rows, inputs, outputs):
    test_linear(native, rows, inputs, outputs, None)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), LARGE_LAYERS)
def test_a_row_of_a_product_has_the_same_bits_among_few_rows_as_among_many(native, rows, inputs, outputs):
    values = np.random.default_rng(0).standard_normal((rows + outputs, inputs), np.float32)
    graph = mx.nd.CachedOp(native.linear(*map(mx.sym.var, ("x", "weight", "bias")), outputs, activation="relu"))
    x, weight, bias = map(mx.nd.array, (values[:rows], values[rows:], values[rows:, 0]))
    few = [graph(x[first : min(rows, first + 50)], weight, bias).asnumpy() for first in range(0, rows, 50)]
    np.testing.assert_array_equal(graph(x, weight, bias).asnumpy(), np.concatenate(few))


@pytest.mark.parametrize(("rows", "width", "inner"), [(803, 141, 650), (17, 3, 128), (70, 264, 200)])
@pytest.mark.parametrize("shift", [0, 1, 2, 100])  # for a half, a sixth, a fortieth and none of the units to be active
@pytest.mark.parametrize("threads", [1, 3])
def test_skipping_the_zeros_of_a_relu_changes_no_bit(native, rows, width, inner, shift, threads):
    values = normal(x=(rows, width), up=(inner, width), bias=inner, down=(width, inner), shifts=width)
    values["up"] /= math.sqrt(width)
    values["bias"] = values["bias"] / 10 - shift
    x, up, bias, down, shifts = map(mx.sym.var, values)
    dropout = Rows("rows", training=True).dropout(0.1)
    joined = native.linear(x, up, bias, inner, activation="relu")
    apart = native.activation(native.linear(x, up, bias, inner), "relu")  # neither layer knows of this ReLU
    backend.set_operator_threads(threads)
    sparse, dense = (
        run(native.linear(each, down, shifts, width, dropout=dropout, residual=x), values, rows=Packing(np.array([1])))
        for each in (joined, apart)
    )
    backend.set_operator_threads(1)
    np.testing.assert_equal(sparse, dense)


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (300, 128), (5, 77)])
def test_layer_norm(native, rows, width):
    assert_twins(native, lambda ops, *inputs: ops.layer_norm(*inputs), normal(x=(rows, width), gamma=width, beta=width))


@pytest.mark.parametrize(("rows", "width"), [(1, 3), (300, 128), (5, 77)])
def test_rms_norm(native, rows, width):
    assert_twins(native, lambda ops, *inputs: ops.rms_norm(*inputs), normal(x=(rows, width), gamma=width))


def test_norms_follow_their_formulas_with_the_given_epsilon(native):
    values = normal(x=(4, 10), gamma=10, beta=10)
    x, gamma, beta = values.values()
    symbols = list(map(mx.sym.var, values))
    for ops in (Operators(), native):
        np.testing.assert_allclose(
            run(ops.layer_norm(*symbols, 0.5), values)["output"],
            (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * gamma + beta,
            atol=1e-6,
        )
        np.testing.assert_allclose(
            run(ops.rms_norm(*symbols[:2], 0.5), values)["output"],
            x / np.sqrt(np.mean(x * x, 1, keepdims=True) + 0.5) * gamma,
            atol=1e-6,
        )


def test_exact_gelu_is_the_erf_form(native):
    x = np.array([[*np.linspace(-8, 8, 1001), -1e4, 1e4, -1e30, 1e30]], np.float32)
    expected = [each * (1 + math.erf(each / math.sqrt(2))) / 2 for each in x[0].tolist()]
    for ops in (Operators(), native):
        found = run(ops.activation(mx.sym.var("x"), "gelu_exact"), {"x": x})
        np.testing.assert_allclose(found["output"][0], expected, rtol=1e-6, atol=1e-6)
        assert np.isfinite(found["x"]).all()


@pytest.mark.parametrize(("rows", "width"), [(1, 1), (130, 37)])
@pytest.mark.parametrize("kind", ["relu", "gelu", "gelu_exact", "swish1"])
def test_gated_activation(native, rows, width, kind):
    assert_twins(native, lambda ops, x: ops.gated_activation(x, kind), normal(x=(rows, 2 * width)))


@pytest.mark.parametrize("lengths", [[1], [1, 16, 140, 17]])
@pytest.mark.parametrize(("causal", "scale"), [(False, 0.3), (True, 1.0)])
def test_self_attention_with_a_position_bias(native, lengths, causal, scale):
    def build(ops, x, bias):
        return ops.self_attention(x, Rows("rows"), 3, scale, causal=causal, position_bias=bias)

    values = normal(x=(sum(lengths), 45), bias=(2 * max(lengths) - 1, 3))
    assert_twins(native, build, values, rows=Packing(np.array(lengths)))


def test_a_position_bias_that_is_too_short_is_refused(native):
    symbol = native.self_attention(mx.sym.var("x"), Rows("rows"), 1, 1.0, position_bias=mx.sym.var("bias"))
    with pytest.raises(mx.MXNetError, match="a row for each distance"):
        run(symbol, normal(x=(5, 6), bias=(7, 1)), rows=Packing(np.array([5])))


@pytest.mark.parametrize(("heads", "size"), [(1, 3), (4, 32), (2, 72)])
@pytest.mark.parametrize("causal", [False, True])
def test_self_attention(native, heads, size, causal):
    def build(ops, x):
        return ops.self_attention(x, Rows("rows"), heads, size**-0.5, causal=causal)

    assert_twins(native, build, normal(x=(174, 3 * heads * size)), rows=Packing(np.array([1, 16, 17, 140])))


def test_cross_attention(native):
    def build(ops, x, memory):
        return ops.cross_attention(x, Rows("rows"), memory, Rows("keys"), 2, 0.3)

    layouts = {"rows": Packing(np.array([20, 1, 5])), "keys": Packing(np.array([1, 33, 4]))}
    assert_twins(native, build, normal(x=(26, 40), memory=(38, 80)), **layouts)


@pytest.mark.parametrize(("rows", "words"), [(1, 5), (600, 391), (40, 256)])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_output_loss(native, rows, words, smoothing):
    def build(ops, x, weight, bias):
        return ops.output_loss(x, weight, bias, mx.sym.var("labels"), words, smoothing, True)[0]

    labels = np.random.default_rng(2).integers(words, size=rows, dtype=np.int32)
    assert_twins(native, build, normal(x=(rows, 24), weight=(words, 24), bias=words), labels=labels)


def test_output_loss_with_rivals(native):
    def build(ops, x, weight, bias):
        return ops.output_loss(x, weight, bias, mx.sym.var("labels"), 391, 0.1, True, rivals=mx.sym.var("rivals"))[0]

    random = np.random.default_rng(2)
    rivals = np.vstack([random.normal(-10, 5, (598, 1)), [[1e9], [-1e9]]]).astype(np.float32)
    labels = random.integers(391, size=600, dtype=np.int32)
    assert_twins(native, build, normal(x=(600, 24), weight=(391, 24), bias=391), labels=labels, rivals=rivals)


def test_an_output_layer_without_a_bias_equals_one_with_zeros(native):
    x, weight, labels = map(mx.sym.var, ("x", "weight", "labels"))
    values = normal(x=(300, 24), weight=(391, 24))
    feed = {"labels": np.arange(300, dtype=np.int32), "bias": np.zeros(391, np.float32)}
    for ops in (Operators(), native):
        losses, best = [], []
        for bias in (None, mx.sym.var("bias")):
            losses.append(run(ops.output_loss(x, weight, bias, labels, 391, 0.1, True)[0], values, **feed))
            symbol = mx.sym.Group(ops.output_top_k(x, weight, bias, 391, 7, 3))
            outputs = mx.nd.CachedOp(symbol)(*(mx.nd.array((values | feed)[name]) for name in symbol.list_inputs()))
            best.append([output.asnumpy() for output in outputs])
        np.testing.assert_equal(*losses)
        np.testing.assert_equal(*best)


@pytest.mark.parametrize(("heads", "width"), [(1, 2), (2, 40)])  # the first outlasts the room for sharing
def test_attention_step_follows_any_ancestry(native, heads, width):
    random, inputs = np.random.default_rng(3), [mx.sym.var(name) for name in ("x", "cache", "parents")]
    symbols = [mx.sym.Group(ops.attention_step(*inputs, heads, width)) for ops in (Operators(), native)]
    caches = [mx.nd.zeros((3, 1, 2 * width))] * 2
    for rows in (9, 9, 12, 7, 7, 7, 1, 4, 4):
        x = mx.nd.array(random.standard_normal((rows, 3 * width)))
        parents = to_device(random.integers(len(caches[0]), size=rows, dtype=np.int32), mx.cpu())
        contexts = []
        for place, symbol in enumerate(symbols):
            values = {"x": x, "cache": caches[place], "parents": parents}
            context, caches[place] = mx.nd.CachedOp(symbol)(*map(values.get, symbol.list_inputs()))
            contexts.append(context.asnumpy())
        np.testing.assert_allclose(*contexts, atol=1e-5)


def test_top_k(native):
    logits = mx.nd.array(normal(logits=(9, 203))["logits"])
    reference, ours = (
        mx.nd.CachedOp(mx.sym.Group(ops.top_k(mx.sym.var("x"), 7)))(logits) for ops in (Operators(), native)
    )
    for expected, found in zip(reference, ours, strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), rtol=1e-5)


@pytest.mark.parametrize(("rows", "width", "words"), [(1, 3, 7), (17, 24, 203), (150, 160, 97)])
def test_output_top_k(native, rows, width, words):
    values = normal(x=(rows, width), weight=(words, width), bias=words)
    reference, ours = (
        mx.nd.CachedOp(mx.sym.Group(ops.output_top_k(*map(mx.sym.var, values), words, 7, 3)))(
            *map(mx.nd.array, values.values())
        )
        for ops in (Operators(), native)
    )
    for expected, found in zip(reference, ours, strict=True):
        np.testing.assert_allclose(found.asnumpy(), expected.asnumpy(), atol=1e-4)


def dropout_mask(ops, rows, columns, **place):
    symbol = ops.dropout(mx.sym.var("x"), Rows("rows", training=True).dropout(0.3))
    return run(symbol, {"x": np.ones((rows, columns), np.float32)}, rows=Packing(np.array([rows]), **place))["output"]


def test_dropout_masks_are_fair_independent_and_blind_to_the_split(native):
    mask, other = (dropout_mask(native, 400, 250, seed=seed) for seed in (1, 2))
    np.testing.assert_allclose(np.unique(mask), [0, 1 / 0.7], rtol=1e-6)
    assert abs(mask.mean() - 1) < 0.01
    for neighbour in (other, np.roll(mask, 1, 0), np.roll(mask, 1, 1)):
        assert abs(np.corrcoef(mask.ravel(), neighbour.ravel())[0, 1]) < 0.015
    np.testing.assert_array_equal(dropout_mask(native, 100, 250, seed=1, first_row=300), mask[300:])


@pytest.mark.parametrize("activation", [None, "relu"])
def test_native_dropout_equals_reference_operators_with_the_same_mask(native, activation):
    def build(ops, x, weight, residual):
        if ops is native:
            dropout = Rows("rows", training=True).dropout(0.3)
            y = ops.linear(
                x, weight, None, 70, activation=activation, dropout=dropout, residual=None if activation else residual
            )
            return y + residual if activation else y
        return ops.linear(x, weight, None, 70, activation=activation) * mx.sym.var("mask") + residual

    values = normal(x=(300, 20), weight=(70, 20), residual=(300, 70))
    assert_twins(
        native, build, values, rows=Packing(np.array([300]), seed=5), mask=dropout_mask(native, 300, 70, seed=5)
    )


def test_gated_dropout_equals_reference_operators_with_the_same_mask(native):
    def build(ops, x):
        if ops is native:
            return ops.gated_activation(x, "gelu", Rows("rows", training=True).dropout(0.3))
        return ops.gated_activation(x, "gelu") * mx.sym.var("mask")

    mask = dropout_mask(native, 130, 37, seed=5)
    assert_twins(native, build, normal(x=(130, 74)), rows=Packing(np.array([130]), seed=5), mask=mask)


def test_attention_dropout_has_the_gradient_of_its_output(native):
    symbol = native.self_attention(
        mx.sym.var("x"), rows := Rows("rows", training=True), 2, 0.5, dropout=rows.dropout(0.4)
    )
    values, layout = normal(x=(23, 24), direction=(23, 24)), Packing(np.array([4, 19]), seed=3)
    here, ahead, behind = (
        run(symbol, {"x": values["x"] + step * values["direction"]}, rows=layout) for step in (0, 0.004, -0.004)
    )
    weights = np.random.default_rng(1).standard_normal((23, 8))
    slope = ((ahead["output"] - behind["output"]) * weights).sum() / 0.008
    assert slope == pytest.approx((here["x"] * values["direction"]).sum(), rel=0.01)
    assert not np.allclose(
        here["output"],
        run(native.self_attention(mx.sym.var("x"), Rows("rows"), 2, 0.5), {"x": values["x"]}, rows=layout)["output"],
    )


def test_results_do_not_depend_on_the_number_of_threads(native):
    x, weight, bias, labels = map(mx.sym.var, ("x", "weight", "bias", "labels"))
    symbol = native.output_loss(
        native.layer_norm(x, mx.sym.var("gamma"), mx.sym.var("beta")), weight, bias, labels, 300, 0.1, True
    )[0]
    results = []
    for threads in (3, 1):
        backend.set_operator_threads(threads)
        results.append(
            run(
                symbol,
                normal(x=(500, 40), gamma=40, beta=40, weight=(300, 40), bias=300),
                labels=np.arange(500, dtype=np.int32) % 300,
            )
        )
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("name", native_module.supported_instruction_sets()[1:])
def test_the_other_instruction_sets_pass_too(name):
    files = [__file__, *(Path(__file__).with_name(f"test_{dtype}.py") for dtype in ("bfloat16", "int16"))]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files, "-k", "not instruction_sets"]
    environment = {**os.environ, native_module.INSTRUCTION_SET_VARIABLE: name}
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout


def test_without_the_library_auto_says_why_and_native_refuses(tmp_path, monkeypatch, caplog):
    (tmp_path / "build-failure.txt").write_text("there was no C++ compiler")
    monkeypatch.setattr(native_module, "_FOLDER", tmp_path)
    monkeypatch.setattr("sockeye_lite.ops.load_library", native_module.load_library.__wrapped__)
    with caplog.at_level("INFO"):
        assert type(choose_operators("auto", mx.cpu())) is Operators
    assert "there was no C++ compiler" in caplog.text
    with pytest.raises(InputError, match=r"no C\+\+ compiler"):
        choose_operators("native", mx.cpu())


def test_look_ups_are_summed_one_by_one_and_then_added_to_the_table(native):
    values = normal(table=(7, 21), first=(40, 21), second=(9, 21))
    table, *rows = values.values()
    ids, sums = [np.arange(40) * 3 % 6, np.arange(9) % 4], np.zeros((2, 7, 21), np.float32)
    for total, own_ids, own_rows in zip(sums, ids, rows, strict=True):
        np.add.at(total, own_ids, own_rows)
    expected = table + (sums[0] + sums[1])
    native.updates.add_look_ups(table, ids, rows)
    np.testing.assert_array_equal(table, expected)
