"""The packed matrices of every instruction set that this processor runs, against plain arithmetic in NumPy."""

import numpy as np
import pytest

from sockeye_lite.inference import Translator, native_decoder
from sockeye_lite.inference.native_decoder import FORMS
from sockeye_lite.ops import native
from tests.pretrained import FOLDER, expected

SHAPES = pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 1, 1), (7, 19, 33), (13, 130, 64), (4, 515, 201)])


@pytest.fixture(autouse=True, params=native.supported_instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv(native.INSTRUCTION_SET_VARIABLE, request.param)
    native_decoder.load.cache_clear()
    yield
    native_decoder.load.cache_clear()


def packed(x, weight, form, smoothing=None):
    """Returns x weight^T, and the weight after packing and unpacking it."""
    weights, y, unpacked = (
        native_decoder.Handle("weights"),
        np.empty((len(x), len(weight)), np.float32),
        np.empty_like(weight),
    )
    weights("add", "w", weight, *weight.shape, FORMS[form], smoothing)
    weights("multiply", "w", x, len(x), y)
    weights("read", "w", unpacked)
    return y, unpacked


def int8_product(x, weight):
    """The twin of int8_matrix.cc, in whole numbers that cannot overflow."""
    pairs = np.pad(weight, ((0, 0), (0, weight.shape[1] % 2))).reshape(len(weight), -1, 2).sum(axis=2)
    largest = np.abs(np.hstack([weight, pairs])).max(axis=1, keepdims=True, initial=1e-30)
    spread = np.maximum(x.max(axis=1, keepdims=True, initial=0) - x.min(axis=1, keepdims=True, initial=0), 1e-30)
    sums = np.rint(x * (254 / spread)).astype(np.int64) @ np.rint(weight * (127 / largest)).astype(np.int64).T
    return sums.astype(np.float32) * (spread / 254 * (largest / 127).T)


def normal(rows, inputs, outputs):
    generator = np.random.default_rng(0)
    return (generator.standard_normal((count, inputs), np.float32) for count in (rows, outputs))


@SHAPES
def test_float32(rows, inputs, outputs):
    x, weight = normal(rows, inputs, outputs)
    y, unpacked = packed(x, weight, "float32")
    np.testing.assert_allclose(y, x @ weight.T, rtol=0, atol=1e-5 * inputs**0.5)
    np.testing.assert_array_equal(unpacked, weight)


@SHAPES
def test_int8_has_the_same_bits_on_every_instruction_set(rows, inputs, outputs):
    x, weight = normal(rows, inputs, outputs)
    y, unpacked = packed(x, weight, "int8")
    np.testing.assert_array_equal(y, int8_product(x, weight))
    np.testing.assert_allclose(y, x @ weight.T, rtol=0, atol=0.1 * inputs**0.5)
    np.testing.assert_allclose(unpacked, weight, rtol=0, atol=np.abs(weight).max() / 127)


@SHAPES
def test_an_int8_output_layer_computes_its_highest_logits_again(rows, inputs, outputs):
    x, weight = normal(rows, inputs, outputs)
    smoothing = np.linspace(1, 3, inputs, dtype=np.float32)
    (y, unpacked), wanted = packed(x, weight, "int8 output", smoothing), int8_product(x / smoothing, weight * smoothing)
    best = np.argsort(-wanted, axis=1, kind="stable")[:, :8]
    np.put_along_axis(wanted, best, np.take_along_axis(x @ weight.T, best, axis=1), axis=1)
    np.testing.assert_allclose(y, wanted, rtol=0, atol=2e-4 * inputs**0.5)
    np.testing.assert_allclose(unpacked, weight, rtol=0, atol=np.abs(weight).max() / 2**15)


def test_int8_does_not_saturate_at_the_extremes():
    patterns = np.array([[1, 1], [-1, -1], [1, -1], [1, 0], [0, 0], [1, 1e-3], [-1e-3, 1], [0.5, 0.5001]], np.float32)
    x = weight = np.tile(patterns, 2048)
    np.testing.assert_array_equal(packed(x, weight, "int8")[0], int8_product(x, weight))


@pytest.mark.parametrize("name", ["t5", "bart"])
def test_a_whole_model_translates_as_transformers_does(name):
    translator, stored = Translator.load(FOLDER / name, text_handling=False, threads=1), expected(name)
    assert [each.strip() for each in translator.translate(stored["sources"], beam_size=3)] == stored["beam 3"]
