"""The Transformer's two stacks under the settings of each family of pretrained models."""

import numpy as np
import pytest

from sockeye_lite import InputError
from sockeye_lite.core.backend import mx, set_operator_threads, to_device
from sockeye_lite.inference import Translator
from sockeye_lite.model.interfaces import StackConfig, Step
from sockeye_lite.model.parameters import Scope
from sockeye_lite.model.transformer import TransformerDecoder, TransformerEncoder, TransformerOptions
from sockeye_lite.ops import Packing, Rows, choose_operators
from tests.toy import assert_close, read_lines

WIDTH = 24
SOURCES, TARGETS = np.array([3, 30, 1, 17]), np.array([9, 21, 2, 1])

POST_NORM = {"preprocess": ":", "postprocess": "drn"}
BIASED = {"attention_bias": True, "norm_epsilon": 1e-5}
LEARNED = {
    "positional_embedding_type": "learned",
    "position_table_size": 40,
    "position_offset": 2,
    "embedding_norm": True,
    "activation_type": "gelu_exact",
}
T5 = {
    "norm_type": "rms",
    "positional_embedding_type": "relative",
    "relative_buckets": 8,
    "relative_max_distance": 16,
    "scale_embeddings": False,
    "scale_attention": False,
    "feed_forward_bias": False,
    "drop_output": True,
}
FAMILIES = {
    "marian": {**BIASED, **POST_NORM, "activation_type": "swish1", "sinusoid_endpoint": True},
    "t5": {**T5, "scale_output": True},
    "t5-v1.1": {**T5, "feed_forward_gated": True, "activation_type": "gelu", "head_size": 5},
    "bart": {**BIASED, **POST_NORM, **LEARNED},
    "mbart": {**BIASED, **LEARNED},
    "m2m-100": {**BIASED, "position_offset": 2, "sinusoid_endpoint": True},
    # From eight consumers on, MXNet may ask an operator to add to a gradient, which extension operators cannot do.
    "deep-relative": {"positional_embedding_type": "relative", "layers": 9},
}
families = pytest.mark.parametrize("family", FAMILIES)
kernels = pytest.mark.parametrize("kernels", ["native", "reference"])


def options_of(**settings):
    values = {"model_size": WIDTH, "attention_heads": 3, "feed_forward_num_hidden": 20, **settings}
    return TransformerOptions(**{f"transformer_{name}": value for name, value in values.items()})


def random_rows(count, seed):
    return np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)


class Stacks:
    """An encoder and a decoder with random weights, none of them at a neutral value."""

    def __init__(self, kernels, layers=2, threads=1, **settings):
        set_operator_threads(threads)
        scope, side = (
            Scope(choose_operators(kernels, mx.cpu()), {}),
            StackConfig(options_of(**settings), layers, WIDTH, 35),
        )
        self.encoder = TransformerEncoder(scope / "encoder", side)
        self.decoder = TransformerDecoder(scope / "decoder", side, WIDTH)
        random = np.random.default_rng(0)
        self.weights = {
            name: mx.nd.array(random.normal(name.endswith("gamma"), 0.2, each.shape))
            for name, each in scope.parameters.items()
        }

    def run(self, symbols, **feed):
        def array_for(name):
            owner, _, part = name.partition(":")
            value = feed[owner].array(part) if part else feed.get(name, self.weights.get(name))
            return to_device(value, mx.cpu()) if isinstance(value, np.ndarray) else value

        symbol = mx.sym.Group(symbols)
        outputs = mx.nd.CachedOp(symbol)(*map(array_for, symbol.list_inputs()))
        return outputs if isinstance(outputs, list) else [outputs]

    def whole(self, sentences=slice(0, 4), training=False):
        """Returns the decoder's output for some of the sentences, and the gradients of a fixed projection of it."""
        feed, rows = {}, {}
        for seed, (name, lengths) in enumerate({"source": SOURCES, "target": TARGETS}.items()):
            rows[name] = slice(lengths[: sentences.start].sum(), lengths[: sentences.stop].sum())
            feed[name] = Packing(lengths[sentences], seed=seed, first_row=rows[name].start)
            feed[f"{name}_embedded"] = random_rows(lengths.sum(), seed)[rows[name]]
        source, target = Rows("source", training=training), Rows("target", training=training)
        memory = self.encoder(mx.sym.var("source_embedded"), source)
        for weight in self.weights.values():
            weight.attach_grad()
        with mx.autograd.record():
            (output,) = self.run([self.decoder(mx.sym.var("target_embedded"), target, memory, source)], **feed)
        output.backward(mx.nd.array(random_rows(TARGETS.sum(), 2)[rows["target"]]))
        return output.asnumpy(), {name: weight.grad.asnumpy() for name, weight in self.weights.items()}

    def stepwise(self):
        """Returns the output of `whole`, computed token by token."""
        var, source = mx.sym.var, Rows("source")
        feed = {"source": Packing(SOURCES), "source_embedded": random_rows(SOURCES.sum(), 0)}
        start = self.decoder.start(self.encoder(var("source_embedded"), source), source)
        constants, state = (self.run(symbols, **feed) for symbols in start)
        names = [f"carried.{number}" for number in range(len(constants + state))]
        symbols = list(map(var, names))
        step = Step(Rows("source"), Rows("hypotheses"), var("parents"), var("position"), aligned=False)
        result = self.decoder.step(var("embedded"), symbols[: len(constants)], symbols[len(constants) :], step)
        target, embedded = Packing(TARGETS), random_rows(TARGETS.sum(), 1)
        output = np.zeros_like(embedded)
        for position in range(target.longest):
            live, rows = target.live(position), target.live_rows(position)
            hidden, *state = self.run(
                [result.hidden, *result.state],
                embedded=embedded[rows],
                source=feed["source"].select(live),
                hypotheses=Packing(np.ones_like(live), step=position),
                parents=target.live_parents(position),
                position=np.array([position], np.float32),
                **dict(zip(names, constants + state, strict=True)),
            )
            output[rows] = hidden.asnumpy()
        return output


@families
def test_native_and_reference_operators_agree_on_outputs_and_gradients(family):
    expected, expected_gradients = Stacks("reference", **FAMILIES[family]).whole()
    output, gradients = Stacks("native", **FAMILIES[family]).whole()
    assert_close({"output": expected, **expected_gradients}, {"output": output, **gradients}, 1e-4)
    assert all(np.abs(gradient).max() > 0 for gradient in gradients.values())


@families
@kernels
def test_stepwise_decoding_equals_the_whole_sequence(family, kernels):
    stacks = Stacks(kernels, **FAMILIES[family])
    assert_close({"output": stacks.whole()[0]}, {"output": stacks.stepwise()}, 1e-4)


@families
def test_native_dropout_ignores_how_a_batch_is_split(family):
    stacks = Stacks("native", **FAMILIES[family])
    output, gradients = stacks.whole(training=True)
    (first, first_gradients), (rest, rest_gradients) = (
        stacks.whole(part, training=True) for part in (slice(0, 1), slice(1, 4))
    )
    np.testing.assert_array_equal(np.vstack([first, rest]), output)
    assert_close(gradients, {name: first_gradients[name] + rest_gradients[name] for name in gradients}, 1e-4)
    assert not np.allclose(output, stacks.whole()[0], atol=0.01)


@pytest.mark.parametrize("family", ["t5-v1.1", "deep-relative"])
def test_native_results_do_not_depend_on_the_number_of_threads(family):
    results = [Stacks("native", threads=threads, **FAMILIES[family]).whole(training=True) for threads in (3, 1)]
    np.testing.assert_equal(*results)


@pytest.mark.parametrize("table", ["encoder.position_bias.weight", "decoder.position_bias.weight"])
def test_the_position_bias_gradient_under_dropout_predicts_the_change_of_the_output(table):
    stacks = Stacks("native", **{**FAMILIES["deep-relative"], "activation_type": "swish1"})
    gradient, start, values = stacks.whole(training=True)[1][table], stacks.weights[table].asnumpy(), []
    slope = np.linalg.norm(gradient)
    for step in (0.02, -0.02):
        stacks.weights[table] = mx.nd.array(start + step / slope * gradient)
        values.append(np.sum(stacks.whole(training=True)[0] * random_rows(TARGETS.sum(), 2), dtype=np.float64))
    assert (values[0] - values[1]) / 0.04 == pytest.approx(slope, rel=0.01)


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("marian", {"sinusoid_endpoint": False}),
        ("m2m-100", {"position_offset": 0}),
        ("bart", {"position_offset": 0}),
        ("t5", {"scale_attention": True}),
        ("t5", {"scale_output": False}),
        ("t5", {"drop_output": False}),
        ("t5", {"relative_max_distance": 8}),
    ],
)
def test_settings_without_parameters_change_the_output(family, change):
    before, after = (Stacks("native", **{**FAMILIES[family], **each}).whole(training=True)[0] for each in ({}, change))
    assert np.abs(before - after).max() > 1e-3


def test_settings_decide_the_parameters():
    t5, bart = (
        {name: weight.shape for name, weight in Stacks("reference", **FAMILIES[family]).weights.items()}
        for family in ("t5-v1.1", "bart")
    )
    assert not [name for name in t5 if name.endswith((".bias", ".beta"))]
    assert t5["decoder.position_bias.weight"] == (8, 3)
    assert t5["encoder.layers.0.ffn.up.weight"] == (40, WIDTH)
    assert bart["decoder.positions.weight"] == (40, WIDTH)
    assert bart["encoder.embedding_norm.beta"] == (WIDTH,)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"relative_buckets": 32, "relative_max_distance": 16}, "maximum distance above 16"),
        ({"position_table_size": 2, "position_offset": 2}, "no row for the first position"),
        ({"sinusoid_endpoint": True, "model_size": 2, "attention_heads": 1}, "at least 4"),
    ],
)
def test_impossible_positions_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        options_of(**settings)


def test_the_flags_train_a_model_from_scratch(toy, tmp_path):
    flags = {
        "transformer_positional_embedding_type": "relative",
        "transformer_norm_type": "rms",
        "transformer_feed_forward_gated": True,
        "transformer_activation_type": "gelu_exact",
    }
    copying = {"target": toy.source, "validation_target": toy.val_source}
    toy.train(tmp_path, num_layers=2, **copying, **flags, **toy.LEARNS)
    sources = read_lines(toy.val_source)
    assert np.mean(np.array(Translator.load(tmp_path, threads=1).translate(sources)) == np.array(sources)) >= 0.9
