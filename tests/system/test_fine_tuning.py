"""Starting from pretrained parameters. A run of no updates shows what it started from."""

import json
import shutil

import numpy as np
import pytest

from sockeye_lite.formats.loading import load_model
from sockeye_lite.inference import Translator
from tests.toy import (
    ROOT,
    SIZES,
    as_flags,
    call,
    metrics_of,
    read_lines,
    refusal,
    reversal_pairs,
    snapshot,
    weights_of,
    write_lines,
)

SOCKEYE = ROOT / "tests" / "fixtures" / "sockeye"
SOURCE_TABLE, TARGET_TABLE = "embedding.source.weight", "embedding.target.weight"
TOY_MODEL = {"num_layers": 1, **SIZES["transformer"]}


@pytest.fixture
def tune(toy, tmp_path):
    """Runs the command on a small corpus that has the new words x and y, and lacks most of the parent's."""
    sources, targets = reversal_pairs(60, seed=3, alphabet="jihxy")
    defaults = {
        "source": write_lines(tmp_path / "new.src", sources),
        "target": write_lines(tmp_path / "new.trg", targets),
        "validation_source": toy.val_source,
        "validation_target": toy.val_target,
        "output": tmp_path / "child",
        "max_updates": 0,
        "optimizer": "adam",
        "decode_and_evaluate": 0,
        "threads": 1,
    }
    return lambda **options: call("train", *as_flags(defaults | options))


@pytest.fixture
def child(tmp_path):
    return tmp_path / "child"


def log_of(result):
    assert result.returncode == 0, result.stderr
    return result.stderr


def same(left, right, prefix=""):
    """For each parameter of `left` with this prefix, whether `right` has the same bits."""
    return {np.array_equal(array, right[name]) for name, array in left.items() if name.startswith(prefix)}


def test_a_child_starts_at_its_parents_perplexity(tune, child, reverser):
    before = snapshot(reverser)
    log = log_of(tune(params=reverser, validate_first=True, max_updates=2))
    first, last = metrics_of(child)
    assert first["perplexity-val"] == pytest.approx(min(row["perplexity-val"] for row in metrics_of(reverser)))
    assert last["perplexity-val"] != first["perplexity-val"]
    assert load_model(child).tokenizers.source_vocab == load_model(reverser).tokenizers.source_vocab
    assert f"parameters from {reverser}" in log
    assert snapshot(reverser) == before


def test_a_file_in_a_folder_brings_the_architecture(tune, child, reverser):
    log_of(tune(params=reverser / "params.00001"))
    assert same(weights_of(child), weights_of(reverser, "params.00001")) == {True}


def test_rows_move_by_token_into_another_vocabulary_of_the_same_size(toy, tune, child, reverser, tmp_path):
    entries = load_model(reverser).tokenizers.target_vocab.entries
    shuffled = [*entries[:4], *reversed(entries[4:])]
    vocab = write_lines(tmp_path / "vocab.json", [json.dumps({entry: place for place, entry in enumerate(shuffled)})])
    log = log_of(tune(params=reverser, source_vocab=vocab, target_vocab=vocab))
    pairs = read_lines(toy.val_source), read_lines(toy.val_target)
    old, new = (Translator.load(folder, threads=1).score(*pairs) for folder in (reverser, child))
    assert load_model(child).tokenizers.target_vocab.entries == shuffled
    np.testing.assert_allclose(new, old, atol=1e-4)
    assert f"{TARGET_TABLE} by token: kept 14 rows, 0 are new" in log


def test_an_extended_vocabulary_keeps_the_trained_rows(tune, child, reverser):
    log = log_of(tune(params=reverser, extend_vocab=True))
    old, new = load_model(reverser), load_model(child)
    assert set(new.tokenizers.target_vocab.entries[14:]) == {"x", "y"}
    assert same(old.weights, {name: new.weights[name][: len(old.weights[name])] for name in old.weights}) == {True}
    assert "output.bias by token: kept 14 rows, 2 are new" in log


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"transformer_attention_heads": 2}, "--transformer-attention-heads 4, not 2"),
        ({"transformer_model_size": 16}, "--transformer-model-size 32, not 16"),
        ({"transformer_activation_type": "gelu", "allow_missing_params": True}, "relu, not gelu"),
        ({"num_layers": 2}, "--allow-missing-params"),
        ({"freeze": "encodre"}, "'encodre' matches no parameter"),
        ({"freeze": "."}, "no parameter to train"),
        ({"fixed_param_names": "output.bais"}, "Did you mean output.bias"),
        ({"params_from": f"nothing={SOCKEYE / '1.18.106-gru'}"}, "'nothing' matches no parameter"),
    ],
)
def test_a_mismatch_is_refused_by_name(tune, child, reverser, options, named):
    assert named in refusal(tune(params=reverser, **options))
    assert not (child / "config").exists()


def test_a_bare_file_is_matched_by_position_with_a_warning(toy, tune, child, reverser, tmp_path):
    bare = shutil.copy(reverser / "params.best", tmp_path / "weights")
    assert "(14, 32), but the model needs (9, 32)" in refusal(tune(params=bare, **TOY_MODEL))
    assert "matched by position" in log_of(tune(params=bare, source=toy.source, target=toy.target, **TOY_MODEL))
    assert same(weights_of(child), weights_of(reverser, "params.best")) == {True}


def test_layers_are_added_and_removed(tune, child, reverser, tmp_path):
    log = log_of(tune(params=reverser, num_layers="2:1", allow_missing_params=True))
    assert "Freshly initialised: encoder.layers.1." in log
    assert same(load_model(reverser).weights, weights_of(child)) == {True}

    shallow = {"params": child, "num_layers": 1, "output": tmp_path / "shallow"}
    assert "--ignore-extra-params" in refusal(tune(**shallow, allow_missing_params=True))
    assert "Left out: encoder.layers.1." in log_of(tune(**shallow, ignore_extra_params=True))
    assert same(weights_of(tmp_path / "shallow"), load_model(reverser).weights) == {True}


def test_parts_come_from_different_parents(toy, tune, child, reverser, tmp_path):
    toy.train(tmp_path / "other", encoder="rnn", max_updates=1)
    parts = rf"^(encoder|embedding\.source)={tmp_path / 'other'}"
    log_of(tune(params=reverser, params_from=parts, encoder="rnn", ignore_extra_params=True, **SIZES["rnn"]))
    for prefix, parent in (("encoder", tmp_path / "other"), (SOURCE_TABLE, tmp_path / "other"), ("decoder", reverser)):
        assert same(weights_of(child), load_model(parent).weights, prefix) == {True}


def test_word_vectors_replace_the_rows_of_their_words(tune, child, reverser, tmp_path):
    lines = ["3 32", *(f"{word} " + f"{value} " * 32 for word, value in (("unseen", 9), ("c", 0.5), ("a", -2)))]
    log = log_of(tune(params=reverser, source_embeddings=write_lines(tmp_path / "words.vec", lines)))
    parent = load_model(reverser)
    expected = parent.weights[SOURCE_TABLE].copy()
    expected[parent.tokenizers.source_vocab.encode("ca")] = [[0.5], [-2]]
    np.testing.assert_array_equal(weights_of(child)[SOURCE_TABLE], expected)
    assert "vectors for 2 of 14 words" in log


@pytest.mark.parametrize(
    ("line", "named"),
    [("a 1 2", "line 1: 2 numbers"), ("a" + " nan" * 32, "finite"), ("unseen" + " 1" * 32, "no word")],
)
def test_bad_word_vectors_are_refused(tune, reverser, tmp_path, line, named):
    assert named in refusal(tune(params=reverser, target_embeddings=write_lines(tmp_path / "words.vec", [line])))


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "muon"])
def test_frozen_weights_keep_their_bits_and_have_no_optimizer_state(toy, child, reverser, optimizer):
    frozen = {"freeze": ["^encoder"], "fixed_param_names": [TARGET_TABLE]}
    trainer = toy.train(child, params=reverser, optimizer=optimizer, weight_decay=0.1, max_updates=3, **frozen)
    old, new = load_model(reverser).weights, weights_of(child)
    changed = {name for name in old if not np.array_equal(old[name], new[name])}
    assert changed == {name for name in old if not name.startswith(("encoder", TARGET_TABLE))}
    assert trainer.model.state_dict()["optimizer"]["slots"]["mean"].keys() == changed


def test_the_log_names_what_is_frozen(tune, reverser):
    assert "Frozen: output.weight, output.bias." in log_of(tune(params=reverser, freeze="^output"))


def test_sockeyes_names_freeze_too(tune, reverser):
    assert "Frozen: output.bias." in log_of(tune(params=reverser, fixed_param_names="target_output_bias"))


def test_a_fine_tuned_run_resumes_without_its_parent(tune, child, reverser, tmp_path):
    parent = shutil.copytree(reverser, tmp_path / "parent")
    options = {"params": parent, "extend_vocab": True, "checkpoint_interval": 2}
    log_of(tune(**options, max_updates=4, output=tmp_path / "unbroken"))
    log_of(tune(**options, max_updates=2))
    shutil.rmtree(parent)
    log_of(tune(**options, max_updates=4))
    assert same(weights_of(child), weights_of(tmp_path / "unbroken")) == {True}


@pytest.mark.parametrize("name", ["1.16.0-transformer", "1.17.0-rnn", "1.18.106-cnn-rnn", "2.3.24-transformer"])
def test_a_sockeye_folder_is_a_parent(tune, child, name):
    parent = SOCKEYE / name
    source, target = parent / "input.txt", parent / "reference.txt"
    data = {"source": source, "target": source, "validation_source": source, "validation_target": target}
    log_of(tune(params=parent, validate_first=True, max_updates=1, **data))
    tokens = sum(len(line.split()) + 1 for line in read_lines(target))
    sockeyes = np.exp(np.loadtxt(parent / "scores.txt").sum() / tokens)
    assert metrics_of(child)[0]["perplexity-val"] == pytest.approx(sockeyes, rel=1e-3)


def test_a_bare_sockeye_file_loads_under_the_flags_that_trained_it(tune, child, tmp_path):
    parent = SOCKEYE / "1.18.106-cnn-rnn"
    model = load_model(parent)
    flags = model.config.options.plain() | model.config.encoder_options.plain() | model.config.decoder_options.plain()
    flags = {name: value for name, value in flags.items() if value and name != "output_bias"} | {"num_embed": 8}
    vocabs = {"source_vocab": parent / "vocab.src.0.json", "target_vocab": parent / "vocab.trg.0.json"}
    log_of(tune(params=shutil.copy(parent / "params.best", tmp_path / "weights"), max_seq_len=24, **vocabs, **flags))
    assert same(weights_of(child), model.weights) == {True}
