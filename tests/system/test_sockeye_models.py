"""Models that the real Sockeye trained give Sockeye's scores and translations here."""

import json
import shutil

import numpy as np
import pytest

from sockeye_lite.core import safe_yaml
from sockeye_lite.formats import params_file
from sockeye_lite.formats.loading import load_model
from sockeye_lite.formats.sockeye import our_name
from sockeye_lite.inference import Translator
from tests.toy import ROOT, call, outcome, read_lines, refusal, snapshot

FIXTURES = ROOT / "tests" / "fixtures" / "sockeye"
NAMES = sorted(path.parent.name for path in FIXTURES.glob("*/config"))
BEAM_MATCHES = {"transformer": 38, "rnn": 37, "cnn": 39, "transformer-v2": 40}  # of 40; docs/models.md says why
kernels = pytest.mark.parametrize("kernels", ["native", "reference"])


def assert_as_in_sockeye(folder, kernels="native"):
    translator, sources = (
        Translator.load(folder, kernels=kernels, threads=1, text_handling=False),
        read_lines(folder / "input.txt"),
    )
    scores = translator.score(sources, read_lines(folder / "reference.txt"))
    np.testing.assert_allclose(scores, np.loadtxt(folder / "scores.txt"), rtol=0, atol=0.001)
    found = translator.translate(sources, beam_size=1)
    if folder.name.startswith("2."):  # with a length ratio of exactly 1, Sockeye 2 stops at the source's length
        found = [" ".join(line.split()[: len(source.split())]) for line, source in zip(found, sources, strict=True)]
    assert found == read_lines(folder / "greedy.txt")
    return translator


def copy_of(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / "model")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def refusal_of(folder):
    return refusal(call("translate", "-m", folder, "-i", folder / "input.txt"))


@kernels
@pytest.mark.parametrize("name", BEAM_MATCHES)
def test_sample_models(shared_data, name, kernels):
    folder = shared_data / "sockeye-models" / name
    found = assert_as_in_sockeye(folder, kernels).translate(read_lines(folder / "input.txt"), beam_size=5)
    assert np.sum(np.array(found) == read_lines(folder / "beam5.txt")) >= BEAM_MATCHES[name]


@kernels
@pytest.mark.parametrize("name", NAMES)
def test_models_with_other_options_and_versions(name, kernels):
    before = snapshot(FIXTURES / name)
    assert_as_in_sockeye(FIXTURES / name, kernels)
    assert snapshot(FIXTURES / name) == before


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("1.")])
def test_sockeye_names_lead_to_ours_and_ours_stay(name):
    ours = set(load_model(FIXTURES / name).weights)
    assert set(map(our_name, params_file.load_weights(FIXTURES / name / "params.best"))) == ours
    assert set(map(our_name, ours)) == ours


def test_special_symbols_may_have_other_ids(tmp_path):
    folder = copy_of("1.18.106-gru", tmp_path)
    weights = params_file.load_weights(folder / "params.best")
    for vocab, prefixes in (("src", "source_embed"), ("trg", ("target_embed", "target_output"))):
        path = folder / f"vocab.{vocab}.0.json"
        ids = json.loads(path.read_text())
        order = [0, *range(len(ids) - 1, 0, -1)]  # its own inverse
        path.write_text(json.dumps({token: order[number] for token, number in ids.items()}))
        weights |= {name: array[order] for name, array in weights.items() if name.startswith(prefixes)}
    (folder / "params.best").write_bytes(params_file.encode(weights))
    assert_as_in_sockeye(folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("1.18.106-gru", "context_gating: false", "context_gating: true", "config_decoder.context_gating"),
        ("1.18.106-gru", "layer_normalization: false", "layer_normalization: true", "layer_normalization"),
        ("1.18.106-gru", "conv_config: null", "conv_config: !ConvolutionalEmbeddingConfig {a: 1}", "conv_config"),
        ("1.18.106-gru", "cell_type: gru", "cell_type: lngru", "lngru"),
        ("1.18.106-gru", "type: dot", "type: coverage", "coverage"),
        ("1.18.106-gru", "num_pointers: 0", "num_pointers: 3", "num_pointers"),
        ("1.18.106-gru", "!RecurrentEncoderConfig", "!EmptyEncoderConfig", "EmptyEncoderConfig"),
        ("1.18.106-gru", "state_init: avg", "", "lacks state_init"),
        ("1.18.106-gru", "num_hidden: 8", "num_hidden: 10", "has the shape"),
        ("1.18.106-gru", "conv_config: null", "conv_config: !!python/object/apply:os.getcwd []", "never loaded"),
        ("1.18.106-transformer-cnn", "project_qkv: false", "project_qkv: true", "project_qkv"),
        ("2.3.24-transformer", "use_glu: false", "use_glu: true", "use_glu"),
        ("2.3.24-transformer", "decoder_type: transformer", "decoder_type: ssru_transformer", "ssru_transformer"),
        ("2.3.24-transformer", "dtype: float32", "dtype: int8", "int8"),
        ("2.3.24-transformer", "factor_configs: null", "factor_configs: [{num_embed: 2}]", "target factors"),
        ("2.3.24-summed", "combine: sum", "combine: average", "factor_configs"),
        ("2.3.24-summed", "share_embedding: false", "share_embedding: true", "factor_configs"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(tmp_path, name, old, new, named):
    folder = copy_of(name, tmp_path)
    edit(folder / "config", old, new)
    assert named in refusal_of(folder)


@pytest.mark.parametrize("version", ["1.15.8", "3.1.34"])
def test_other_versions_are_refused(tmp_path, version):
    folder = copy_of("1.18.106-gru", tmp_path)
    (folder / "version").write_text(version)
    assert version in refusal_of(folder)


def test_a_pickled_vocabulary_is_refused(tmp_path):
    folder = copy_of("1.17.0-rnn", tmp_path)
    next(folder.glob("vocab.src*")).rename(folder / "vocab.src")
    assert "is a pickle" in refusal_of(folder)


@pytest.mark.parametrize(
    "flags",
    [
        "--encoder rnn --decoder rnn --num-layers 1:1 --num-embed 32 --rnn-num-hidden 64 --rnn-attention-type dot "
        "--use-cpu --metrics perplexity accuracy --max-num-checkpoint-not-improved 3",
        "--encoder rnn --decoder rnn --num-embed 16 --rnn-num-hidden 32 --attention-type dot --max-seq-len 60 "
        "--decode-and-evaluate 5 --use-cpu",
    ],
)
@pytest.mark.parametrize("prepared", [False, True])
def test_command_lines_in_the_style_of_sockeyes_tutorials_run(toy, tmp_path, flags, prepared):
    data = ["-s", toy.source, "-t", toy.target]
    if prepared:
        call("prepare-data", *data, "-o", tmp_path / "data")
        data = ["-d", tmp_path / "data"]
    data += ["-vs", toy.val_source, "-vt", toy.val_target]
    result = call("train", *data, *flags.split(), "-o", tmp_path / "run", "--max-updates", 1, "--threads", 1)
    assert result.returncode == 0, result.stderr
    assert load_model(tmp_path / "run").config.decoder_options.rnn_attention_type == "dot"


def test_sockeyes_args_train_what_its_command_line_does(toy, tmp_path, monkeypatch):
    """Sockeye wrote the fixture for these flags."""
    flags = (
        "-s train.src -t train.trg -vs val.src -vt val.trg --use-cpu --num-layers 1 --transformer-model-size 16 "
        "--transformer-attention-heads 2 --transformer-feed-forward-num-hidden 16 --max-updates 2 "
        "--gradient-clipping-type norm --gradient-clipping-threshold -1 --decode-and-evaluate 0"
    )
    monkeypatch.chdir(toy.source.parent)
    for name, given in {"flags": flags.split(), "args": ["--config", FIXTURES / "args-1.18.106.yaml"]}.items():
        result = call("train", *given, "-o", tmp_path / name, "--threads", 1)
        warnings = [line for line in result.stderr.splitlines() if "warning" in line]
        assert result.returncode == 0 and not warnings, result.stderr
    assert outcome(tmp_path / "args") == outcome(tmp_path / "flags")


def test_sockeyes_args_bring_their_schedule_but_no_flag_that_we_lack(toy, tmp_path, monkeypatch):
    def train(**changes):
        args = safe_yaml.load_mapping(FIXTURES / "args-1.18.106.yaml") | changes
        (tmp_path / "args.yaml").write_bytes(safe_yaml.dump(args))
        return call("train", "--config", tmp_path / "args.yaml", "-o", tmp_path / "run", "--threads", 1)

    monkeypatch.chdir(toy.source.parent)
    assert "--rnn-context-gating is true" in refusal(train(rnn_context_gating=True))
    assert (
        train(learning_rate_scheduler_type="fixed-step", learning_rate_schedule=[[0.1, 1], [0.25, 1]]).returncode == 0
    )
    assert outcome(tmp_path / "run")[1][-1]["learning-rate"] == 0.25


@pytest.mark.parametrize("kind", ["abs", "norm"])
def test_a_negative_threshold_turns_clipping_off(toy, tmp_path, kind):
    toy.train(tmp_path / "off", max_updates=2, gradient_clipping_type=kind, gradient_clipping_threshold=-1)
    toy.train(tmp_path / "none", max_updates=2)
    assert outcome(tmp_path / "off") == outcome(tmp_path / "none")


def test_sfc_is_short_for_source_factors_combine(toy, tmp_path):
    flags = toy.flags(tmp_path, source_factors=toy.source, validation_source_factors=toy.val_source, max_updates=1)
    assert call("train", *flags, "-sfc", "sum").returncode == 0
    assert load_model(tmp_path).config.options.source_factors_combine == "sum"


def test_without_buckets_the_longest_input_bounds_the_output():
    translator = Translator.load(FIXTURES / "1.18.106-gru", threads=1)
    endless = {"beam_size": 1, "sample": 0, "softmax_temperature": 1000, "min_output_length": 11}
    none, whole, narrow = (translator.translate(["a b"] * 20, **endless, bucket_width=each) for each in (0, 25, 10))
    assert none == whole != narrow
