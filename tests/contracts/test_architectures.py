"""What every registered encoder and decoder must do."""

import itertools
import re

import numpy as np
import pytest

from sockeye_lite import constants as C
from sockeye_lite.core.backend import host_view, mx, set_operator_threads
from sockeye_lite.data_io import read_corpus
from sockeye_lite.inference import Translator
from sockeye_lite.model import DECODERS, ENCODERS, ModelBundle, ModelConfig
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.network import Network
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.weights import Layout, Weights
from sockeye_lite.ops import choose_operators
from tests.toy import SIZES, assert_close, read_lines

RNN, CNN = ({"encoder": name, "decoder": name} for name in ("rnn", "cnn"))
VARIANTS = {
    **{
        f"{encoder}-{decoder}": {"encoder": encoder, "decoder": decoder}
        for encoder, decoder in itertools.product(ENCODERS, DECODERS)
    },
    "post-norm": {
        "transformer_preprocess": ":",
        "transformer_postprocess": "drn",
        "transformer_activation_type": "gelu",
    },
    "learned-tied": {
        "transformer_positional_embedding_type": "learned",
        "transformer_activation_type": "swish1",
        "transformer_attention_bias": True,
        "weight_tying": True,
        "weight_tying_type": "src_trg_softmax",
    },
    "rotary": {"transformer_positional_embedding_type": "rotary", "transformer_model_size": "24:160"},
    "own-head-size": {"transformer_head_size": 10, "transformer_attention_heads": 3, "transformer_norm_epsilon": 0.1},
    "odd-sizes": {
        "transformer_model_size": "18:21",
        "transformer_attention_heads": "2:3",
        "transformer_positional_embedding_type": "none",
        "transformer_postprocess": "nrd",
    },
    # From eight consumers on, MXNet may ask an operator to add to a gradient, which extension operators cannot do.
    "deep": {"num_layers": "2:9"},
    "gru-dot": {
        **RNN,
        "rnn_cell_type": "gru",
        "rnn_num_hidden": 22,
        "rnn_attention_type": "dot",
        "rnn_attention_num_hidden": 7,
        "rnn_attention_use_prev_word": True,
        "rnn_scale_dot_attention": True,
        "rnn_decoder_state_init": "avg",
        "rnn_residual_connections": True,
    },
    "lstm-bilinear": {**RNN, "rnn_attention_type": "bilinear", "rnn_encoder_reverse_input": True, "num_layers": 1},
    "lstm-plain-dot": {**RNN, "rnn_attention_type": "dot", "rnn_decoder_state_init": "zero", "num_layers": 1},
    "copy": {"copy": True, "coverage_loss": 0.5},
    "rnn-copy": {**RNN, "copy": True, "num_layers": 1},
    "cnn-copy": {**CNN, "copy": True, "num_layers": 1},
    "transducer": {"transducer": True, "num_layers": 1},
    "copying-transducer": {"encoder": "rnn", "decoder": "cnn", "transducer": True, "copy": True, "num_layers": 1},
    "rnn-transducer": {**RNN, "transducer": True, "num_layers": 1},
    "coverage": {"coverage_loss": 0.5, "num_layers": 1},
    "rnn-coverage": {**RNN, "coverage_loss": 0.5, "num_layers": 1},
    "cnn-wide": {**CNN, "cnn_kernel_width": "5:2", "cnn_num_hidden": 19, "cnn_positional_embedding_type": "fixed"},
    "cnn-narrow": {**CNN, "cnn_kernel_width": 1, "cnn_activation_type": "softrelu", "num_layers": 1},
}
variants = pytest.mark.parametrize("variant", VARIANTS)
kernels = pytest.mark.parametrize("kernels", ["native", "reference"])


@pytest.fixture(scope="module")
def corpus(toy):
    return read_corpus(toy.source, toy.target, shared_vocab=True)


def random_model(corpus, variant, dropout=0):
    """With no parameter at a neutral value."""
    chosen = {"encoder": "transformer", "decoder": "transformer", "num_layers": 2, **VARIANTS[variant]}
    options = {**SIZES[chosen["encoder"]], **SIZES[chosen["decoder"]], **chosen}
    dropouts = [name for name in ModelConfig.for_corpus(corpus, **options).to_values() if "dropout" in name]
    config = ModelConfig.for_corpus(corpus, **options, **dict.fromkeys(dropouts, dropout))
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(name.endswith("gamma"), 0.2, each.shape).astype(np.float32)
        for name, each in Network(config).parameters.items()
    }
    return ModelBundle(config, corpus.tokenizers, weights)


def backpropagate(model, kernels, batch, parts, *, fuses=False, frozen=()):
    set_operator_threads(1)  # on a busy machine, more threads only wait for each other
    network = Network(model.config, choose_operators(kernels, mx.cpu()), frozen)
    network.ops.fuses = fuses
    layout = Layout(each for each in network.parameters.values() if not each.frozen)
    weights = Weights(Layout(network.parameters.values()), [mx.cpu()])
    weights.load(model.weights)
    replica = Replica(network, weights, mx.cpu(), layout)
    scores = replica.backpropagate(
        [Collator(model.config, model.tokenizers).pairs(batch, part) for part in parts], smoothing=0.1
    )
    return scores, layout.split(host_view(replica.gradient))


@variants
@pytest.mark.parametrize("frozen", ["^$", "^encoder|source", r"^decoder.*weight|^output|target"])
def test_fusing_changes_neither_loss_nor_gradients(corpus, variant, frozen):
    model, parts = random_model(corpus, variant, dropout=0.2), [np.arange(40), np.arange(40, 50)]
    names = [name for name in model.weights if re.search(frozen, name)]
    (scores, plain), (fused_scores, fused) = (
        backpropagate(model, "native", corpus.block(0), parts, fuses=fuses, frozen=names) for fuses in (False, True)
    )
    np.testing.assert_allclose(fused_scores, scores, rtol=1e-6)
    largest = max(np.abs(each).max() for each in plain.values())
    for name in plain:
        np.testing.assert_allclose(fused[name], plain[name], rtol=0, atol=1e-5 * largest, err_msg=name)


@variants
def test_native_and_reference_operators_agree_on_loss_and_gradients(corpus, variant):
    model, batch, whole = random_model(corpus, variant), corpus.block(0), [np.arange(90)]
    reference_scores, reference = backpropagate(model, "reference", batch, whole)
    native_scores, native = backpropagate(model, "native", batch, whole)
    np.testing.assert_allclose(native_scores, reference_scores, rtol=1e-5)
    assert_close(reference, native, 1e-4)
    assert all(np.abs(gradient).max() > 0 for gradient in native.values())


@variants
@kernels
def test_accumulating_over_parts_equals_one_padded_batch(corpus, variant, kernels):
    model, batch = random_model(corpus, variant), corpus.block(0)
    whole_scores, whole = backpropagate(model, kernels, batch, [np.arange(12)])
    parts_scores, parts = backpropagate(model, kernels, batch, np.split(np.arange(12), [1, 2, 7]))
    np.testing.assert_allclose(parts_scores, whole_scores, rtol=1e-5)
    assert_close(whole, parts, 1e-4)


@variants
def test_native_dropout_ignores_how_a_batch_is_split(corpus, variant):
    model, batch = random_model(corpus, variant, dropout=0.3), corpus.block(0)
    whole_scores, whole = backpropagate(model, "native", batch, [np.arange(12)])
    _, parts = backpropagate(model, "native", batch, np.split(np.arange(12), [5]))
    plain_scores, _ = backpropagate(random_model(corpus, variant), "native", batch, [np.arange(12)])
    assert_close(whole, parts, 1e-4)
    assert whole_scores[0] != pytest.approx(plain_scores[0], rel=1e-4)


def test_word_dropout_hides_inputs_but_no_labels_or_markers(corpus):
    collator = Collator(random_model(corpus, "rotary").config, corpus.tokenizers)
    batch, numbers = corpus.block(0), np.arange(16, 256)
    noised = collator.word_dropout(batch, (0.1, 0.4), np.random.default_rng(0))
    plain, noisy = collator.pairs(batch, numbers), collator.pairs(batch, numbers, noised=noised)
    np.testing.assert_array_equal(noisy["labels"], plain["labels"])
    for name, rate in (("source_ids.0", 0.1), ("previous_ids", 0.4)):
        changed, words = noisy[name] != plain[name], plain[name] > C.EOS_ID
        assert set(noisy[name][changed]) == {C.UNK_ID} and not changed[~words].any()
        assert changed[words].mean() == pytest.approx(rate, abs=0.04)


def test_concatenation_keeps_every_pair_and_marks_where_a_source_ends(corpus):
    model, batch = random_model(corpus, "rotary"), corpus.block(0)
    joined = Collator(model.config, corpus.tokenizers).concatenated(batch, 0.4, np.random.default_rng(0))
    assert len(joined) == pytest.approx(0.6 * len(batch), rel=0.15)
    numbers = iter(range(len(batch)))
    for row in range(len(joined)):
        parts = [next(numbers) for _ in range(1 + joined.source.words(row).count(C.EOS_ID))]
        assert joined.source.words(row) == [each for n in parts for each in (C.EOS_ID, *batch.source.words(n))][1:]
        assert joined.target.words(row) == [each for n in parts for each in batch.target.words(n)]
    assert next(numbers, None) is None
    longest = Collator(model.config, corpus.tokenizers).concatenated(batch, 0.99, np.random.default_rng(0))
    assert max(longest.source.lengths) <= model.config.data.max_seq_len[0]


@pytest.mark.parametrize("variant", ["rnn-rnn", "gru-dot", "cnn-cnn", "copy", "rnn-coverage"])
def test_gradients_under_dropout_predict_the_change_of_the_loss(corpus, variant):
    model, batch, whole = random_model(corpus, variant, dropout=0.3), corpus.block(0), [np.arange(12)]
    _, gradients = backpropagate(model, "native", batch, whole)
    name, losses = "embedding.source.weight", []  # its gradient has passed through every layer
    slope = np.linalg.norm(gradients[name])
    for step in (0.01, -0.01):
        weights = {**model.weights, name: model.weights[name] + step / slope * gradients[name]}
        losses.append(backpropagate(ModelBundle(model.config, model.tokenizers, weights), "native", batch, whole)[0][0])
    assert (losses[0] - losses[1]) / 0.02 == pytest.approx(slope, rel=0.01)


@variants
@kernels
def test_stepwise_decoding_scores_as_the_whole_sequence_does(toy, corpus, variant, kernels):
    translator = Translator([random_model(corpus, variant)], kernels=kernels, threads=1)
    sources = read_lines(toy.val_source)[:6]
    search = {
        "beam_size": 3,
        "nbest_size": 3,
        "length_penalty_alpha": 0,
        "min_output_length": 4,
        "max_output_length": 8,
    }
    found = [
        (source, each)
        for source, translations in zip(
            sources, translator.translate_nbest(sources, attention=True, **search), strict=True
        )
        for each in translations
    ]
    whole = translator.score([source for source, _ in found], [each.text for _, each in found])
    assert len(found) == 18
    np.testing.assert_allclose([each.score for _, each in found], whole, rtol=1e-4)
    for source, each in found:
        assert each.attention.shape == (len(each.tokens), len(source.split()))
        assert 0 < each.attention.sum(axis=1).max() <= 1.0001


@pytest.mark.parametrize("architecture", sorted(set(ENCODERS) & set(DECODERS)))
def test_reversal_is_learned(toy, tmp_path, architecture):
    toy.train(tmp_path, encoder=architecture, decoder=architecture, **toy.LEARNS)
    outputs = Translator.load(tmp_path, threads=1).translate(read_lines(toy.val_source))
    assert np.mean(np.array(outputs) == np.array(read_lines(toy.val_target))) >= 0.9
