"""A task that only the factor can solve: it says which letters become capitals."""

import random

import pytest

from sockeye_lite.formats.loading import load_model
from tests.toy import call, read_lines, refusal, write_lines


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, generator = tmp_path_factory.mktemp("factors"), random.Random(0)
    for name, count in (("train", 800), ("val", 20)):
        lines = [
            [(generator.choice("abc"), generator.choice(("up", "low"))) for _ in range(generator.randint(1, 3))]
            for _ in range(count)
        ]
        for suffix, show in {
            "words": lambda word, _: word,
            "case": lambda _, case: case,
            "both": "{}|{}".format,
            "target": lambda word, case: word.upper() if case == "up" else word,
        }.items():
            write_lines(folder / f"{name}.{suffix}", [" ".join(show(*token) for token in line) for line in lines])
    return folder


@pytest.fixture(scope="module", params=[{"source_factors_num_embed": 4}, {"source_factors_combine": "sum"}])
def model(request, toy, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    files = {
        prefix + flag: data / f"{name}.{suffix}"
        for prefix, name in (("", "train"), ("validation_", "val"))
        for flag, suffix in (("source", "words"), ("target", "target"), ("source_factors", "case"))
    }
    toy.train(folder, **files, **request.param, **{**toy.LEARNS, "max_updates": 200})
    return folder


def test_translations_follow_the_factor(data, model):
    result = call("translate", "-m", model, "-i", data / "val.both", "--threads", 1)
    assert result.stdout.splitlines() == read_lines(data / "val.target")


def test_the_scorer_takes_factors_in_either_form(data, model):
    common = ["-m", model, "-t", data / "val.target", "--threads", 1]
    inline = call("score", *common, "-s", data / "val.both").stdout
    assert call("score", *common, "-s", data / "val.words", "-sf", data / "val.case").stdout == inline
    assert max(map(float, inline.split())) < 0.5


def test_concatenated_factors_widen_the_encoder_as_in_sockeye(model):
    saved = load_model(model)
    width = 32 + sum(saved.config.options.source_factors_num_embed)
    assert saved.weights["embedding.source.weight"].shape[1] == 32
    assert saved.weights["encoder.final_norm.gamma"].shape == (width,)


def test_words_without_their_factor_are_refused(data, model):
    assert "word|factor" in refusal(call("translate", "-m", model, "-i", data / "val.words"))


def test_the_log_gives_the_size_of_the_factors_vocabulary(toy, data, tmp_path):
    flags = ["-s", data / "train.words", "-t", data / "train.target", "-sf", data / "train.case", "-o", tmp_path]
    small = "--encoder cnn --decoder cnn --num-layers 1 --cnn-num-hidden 8 --num-embed 8 --max-updates 0 --threads 1"
    assert "one width for each" in refusal(call("train", *flags, *small.split()))
    result = call("train", *flags, *small.split(), "--source-factors-num-embed", 2, "--decode-and-evaluate", 0)
    assert "source factor 1: 6 entries" in result.stderr
