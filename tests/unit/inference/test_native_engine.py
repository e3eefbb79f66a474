"""The native decoder and its search, against MXNet's graphs and the search in Python, on seeded random models."""

import dataclasses
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sockeye_lite import InputError, RunError
from sockeye_lite.core import backend
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io import read_corpus
from sockeye_lite.inference import Translator
from sockeye_lite.inference.native_engine import create_engine
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.model import ModelBundle, ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.weights import Weights
from tests.toy import SIZES, call, read_lines, refusal

DTYPES = pytest.mark.parametrize("dtype", ["float32", "int8"])
MODEL_CHOICES = {
    "transformer_model_size": ["24:40", 128],
    "transformer_head_size": [6, 32, 64],
    "transformer_activation_type": ["gelu", "gelu_exact", "swish1"],
    "transformer_feed_forward_gated": [True],
    "transformer_feed_forward_bias": [False],
    "transformer_preprocess": [":", "n:", "dnn"],
    "transformer_postprocess": ["drn", "nrd", "rnr:n"],
    "transformer_norm_type": ["rms"],
    "transformer_attention_bias": [True],
    "transformer_scale_attention": [False],
    "transformer_scale_embeddings": [True, False],
    "transformer_scale_output": [True],
    "transformer_embedding_norm": [True],
    "transformer_position_offset": [2, 125],
    "transformer_sinusoid_endpoint": [True],
    "output_bias": [False],
    "zero_start_id": [2],
    "lora_rank": [2],
}
SEARCH_CHOICES = {
    "beam_rule": ["transformers"],
    "early_stopping": ["true", "never"],
    "eos_at_limit": ["forced", "none"],
    "length_penalty_alpha": [-1.0, 0.0, 0.6, 2.0],
    "length_penalty_beta": [5.0],
    "softmax_temperature": [0.5],
    "min_output_length": [2, 3],
    "no_repeat_ngram_size": [1, 2, 3],
    "repetition_penalty": [0.7, 1.5],
    "renormalize_logits": [True],
    "forced_tokens": [[7], [0, 5]],
    "bad_words_ids": [["6"], ["4 5", "5 5 6", "2 8"]],
    "suppress_tokens": [[5, 9]],
    "begin_suppress_tokens": [[4, 3]],
    "suppress_special_tokens": [False],
}


@pytest.fixture(scope="module")
def corpus(toy):
    return read_corpus(toy.source, toy.target, shared_vocab=True)


@pytest.fixture(scope="module")
def lines(toy):
    return read_lines(toy.val_source)


def some_of(choices, generator, share):
    return {name: generator.choice(values) for name, values in choices.items() if generator.random() < share}


def random_model(corpus, seed=0, **options):
    config = ModelConfig.for_corpus(corpus, **{**SIZES["transformer"], "num_layers": 2, **options})
    generator = np.random.default_rng(seed)
    weights = {
        name: generator.normal(name.endswith("gamma"), each.shape[-1] ** -0.5, each.shape).astype(np.float32)
        for name, each in Network(config).parameters.items()
    }
    return ModelBundle(config, corpus.tokenizers, weights)


def random_search(generator, share):
    beam_size = generator.choice([1, 2, 3, 5, 20])
    sizes = {"beam_size": beam_size, "nbest_size": generator.choice([1, beam_size])}
    return some_of(SEARCH_CHOICES, generator, share) | sizes | {"max_output_length": generator.randint(3, 9)}


def found(translator, lines, **options):
    return [each for nbest in translator.translate_nbest(lines, attention=True, **options) for each in nbest]


def assert_same(left, right, tolerance=0, message=None):
    assert [each.tokens for each in left] == [each.tokens for each in right], message
    for one, other in zip(left, right, strict=True):
        assert one.score == pytest.approx(other.score, rel=tolerance, abs=tolerance), message
        np.testing.assert_allclose(one.attention, other.attention, rtol=0, atol=tolerance)


def twins(models, **options):
    return [Translator(models, kernels=kernels, threads=1, **options) for kernels in ("native", "reference")]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("positions", ["fixed", "learned", "none", "rotary", "relative"])
def test_every_setting_of_a_model_decodes_and_scores_as_the_graphs_do(corpus, lines, positions, seed):
    options = some_of(MODEL_CHOICES, random.Random(f"{positions} {seed}"), 0.5)
    relative = {"transformer_relative_buckets": 8, "transformer_relative_max_distance": 6}
    short = {"max_seq_len": "9:4"}  # so that learned positions run out
    model = random_model(corpus, seed, **options, **relative, **short, transformer_positional_embedding_type=positions)
    native, reference = twins([model], beam_size=3, nbest_size=3, min_output_length=6, max_output_length=8)
    assert_same(found(native, lines[:5]), found(reference, lines[:5]), 1e-4, options)
    scores = [np.concatenate(each.score_tokens(lines[:30], lines[10:])) for each in (native, reference)]
    np.testing.assert_allclose(*scores, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("combine", ["concat", "sum"])
def test_source_factors_are_embedded_as_in_the_graphs(toy, lines, combine):
    factored = read_corpus(toy.source, toy.target, source_factors=[toy.target, toy.source])
    widths = {"source_factors_num_embed": [3, 5]} if combine == "concat" else {}
    native, reference = twins([random_model(factored, source_factors_combine=combine, **widths)], max_output_length=5)
    factors = [[line[::-1] for line in lines[:4]], lines[:4]]
    assert_same(found(native, lines[:4], factors=factors), found(reference, lines[:4], factors=factors), 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"ensemble_mode": "linear", "softmax_temperature": 0.01, "no_repeat_ngram_size": 1, "beam_size": 1},
        {"ensemble_mode": "linear", "repetition_penalty": 1.5, "beam_size": 1},
        {"ensemble_mode": "linear", "nbest_size": 3},
        {"ensemble_mode": "log_linear", "nbest_size": 3},
        {"sample": 3, "nbest_size": 3},
    ],
    ids=str,
)
def test_ensembles_and_sampling_give_what_the_graphs_give(corpus, lines, options):
    models = [random_model(corpus, 1), random_model(corpus, 2, transformer_model_size=16, num_layers=1)]
    native, reference = twins([*models, random_model(corpus, 3, num_layers=1)], max_output_length=6, **options)
    assert_same(found(native, lines[:5]), found(reference, lines[:5]), 1e-3)


def test_the_native_search_follows_the_rules_of_the_search_in_python(corpus, lines, monkeypatch):
    model, generator = random_model(corpus), random.Random(0)
    model.weights["output.bias"][[0, 3, 4, 5, 6]] += 1  # so that outputs repeat themselves and end
    translator = Translator([model], threads=1, batch_size=3)
    searches = [random_search(generator, 0.35) for _ in range(200)]
    native = [found(translator, lines[:5], **search) for search in searches]
    monkeypatch.setattr("sockeye_lite.inference.native_engine.can_search", lambda _: False)
    for search, wanted in zip(searches, native, strict=True):
        assert_same(found(translator, lines[:5], **search), wanted, 1e-5, search)


@DTYPES
def test_no_bit_depends_on_the_batch_the_threads_or_other_callers(corpus, lines, dtype):
    model = random_model(corpus, transformer_positional_embedding_type="relative", transformer_model_size=44)
    lines, search = [*lines, " ".join(lines[:15])], {"nbest_size": 5, "max_output_length": 12, "dtype": dtype}
    alone = found(Translator([model], threads=1, batch_size=1, **search), lines)
    for layout in ({"threads": 1}, {"threads": 3, "batch_size": 7}, {"threads": 2, "device_ids": [0]}):
        assert_same(found(Translator([model], **layout, **search), lines), alone)
    shared = Translator([model], threads=2, **search)
    with ThreadPoolExecutor(4) as pool:
        assert_same([each for part in pool.map(lambda line: found(shared, [line]), lines) for each in part], alone)


def test_int8_is_close_to_float32_but_not_equal(reverser, toy, lines):
    exact, rounded = (Translator.load(reverser, threads=1, dtype=dtype) for dtype in ("float32", "int8"))
    assert rounded.translate(lines) == exact.translate(lines)
    scores = [each.score(lines, read_lines(toy.val_target)) for each in (exact, rounded)]
    assert scores[0] != scores[1] == pytest.approx(scores[0], abs=0.1)


@pytest.mark.parametrize(
    ("norm", "steps"),
    [("final_norm", {}), ("layers.1.ffn.post_norm", {"transformer_preprocess": ":", "transformer_postprocess": "drn"})],
)
def test_int8_stays_close_if_a_few_channels_dwarf_the_others(corpus, lines, norm, steps):
    def error(gain):
        model = random_model(corpus, **steps)
        model.weights[f"decoder.{norm}.gamma"][:2] *= gain
        model.weights["output.weight"][:, :2] /= gain
        scores = (Translator([model], threads=1, dtype=each).score_tokens(lines, lines) for each in ("float32", "int8"))
        return np.abs(np.subtract(*map(np.concatenate, scores))).mean()

    assert error(100) < 2 * error(1)


def test_int8_is_refused_wherever_it_would_be_ignored(corpus, reverser, toy, monkeypatch):
    with pytest.raises(InputError, match="both Transformers"):
        Translator([random_model(corpus), random_model(corpus, decoder="rnn", **SIZES["rnn"])], dtype="int8")
    flags = ["-m", reverser, "-i", toy.val_source, "--dtype", "int8"]
    assert "--kernels reference" in refusal(call("translate", *flags, "--kernels", "reference"))
    monkeypatch.setattr(backend, "visible_gpus", lambda: 1)
    assert "--use-cpu" in refusal(call("translate", *flags))
    assert call("translate", *flags, "--use-cpu").returncode == 0


@DTYPES
def test_output_that_is_not_finite_is_an_error(corpus, lines, dtype):
    model = random_model(corpus)
    model.weights["decoder.layers.0.ffn.up.bias"][:] = 1e38
    model.weights["decoder.layers.0.ffn.down.weight"][:] = 1
    with pytest.raises(RunError, match="not finite"):
        Translator([model], threads=2, dtype=dtype).translate(lines)


def test_set_weights_replaces_a_copy_of_all_or_some(corpus, lines):
    first, second = random_model(corpus, 1), random_model(corpus, 2)
    translator, wanted = Translator([first], threads=1), found(Translator([second], threads=1), lines[:3])
    names = list(second.weights)
    for part in (names[::2], names[1::2]):
        translator.set_weights({name: second.weights[name] for name in part})
    for array in second.weights.values():
        array[...] = 0
    assert_same(found(translator, lines[:3]), wanted)


def test_the_weights_of_a_model_in_training_stay_live(corpus, lines):
    first, second = random_model(corpus, 1), random_model(corpus, 2)
    live = Weights.holding(first.weights, Network(first.config).parameters.values(), [backend.mx.cpu()])
    translator = Translator([dataclasses.replace(first, weights=live)], threads=1)
    for model in (first, second):
        live.load(model.weights)
        assert_same(found(translator, lines[:3]), found(Translator([model], threads=1), lines[:3]))


def test_a_large_model_in_training_is_not_copied(corpus, monkeypatch):
    model = random_model(corpus)
    live = Weights.holding(model.weights, Network(model.config).parameters.values(), [backend.mx.cpu()])
    monkeypatch.setattr("sockeye_lite.inference.native_engine._MAX_COPIED_WEIGHTS", 1000)
    for weights, kind in ((live, "GraphEngine"), (model.weights, "NativeEngine")):
        engine = create_engine([dataclasses.replace(model, weights=weights)], DeviceOptions(threads=1), "float32")
        assert type(engine).__name__ == kind


def test_a_call_can_ask_for_the_graphs(corpus, lines):
    model, devices = random_model(corpus, lora_rank=2), DeviceOptions(threads=1)
    native, call_ = (
        create_engine([model], devices, "float32"),
        {"aligned": False, "keys": [], "excluded": (), "guides": [()] * 3},
    )
    arguments = [corpus.tokenizers.encode_source(lines[:3])], SearchOptions(suppress_special_tokens=False), []
    for (ours,), (theirs,) in zip(
        native.decode(*arguments, **call_), native.with_graphs("This").decode(*arguments, **call_), strict=True
    ):
        assert ours.ids == theirs.ids and ours.nll == pytest.approx(theirs.nll, rel=1e-4)
    with pytest.raises(InputError, match="This cannot be used with --dtype int8"):
        create_engine([model], devices, "int8").with_graphs("This")


def test_translating_and_scoring_import_no_mxnet(reverser):
    program = """
import sys
from sockeye_lite.inference import Translator
translator = Translator.load(sys.argv[1], use_cpu=True)
assert translator.translate(["a b c"]) == translator.translate(["a b c"], sample=1) == ["c b a"]
assert translator.score(["a b c"], ["c b a"])[0] < 2 and "mxnet" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, reverser], check=True, timeout=120)
