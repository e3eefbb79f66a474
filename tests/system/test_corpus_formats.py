"""Translation memories and their kin, through the real commands."""

import gzip
import os

import pytest

from sockeye_lite.formats import load_model
from tests.corpus_files import WRITERS, tmx, tmx_of
from tests.toy import call, outcome, refusal, reversal_pairs, write_lines

AWKWARD = [('salt & "oil", <b>', "Salz; Öl \\n"), ("%s  it's", "e\u0301\u00a0!"), ('"a"', "1")]
PAIRS = [*AWKWARD, *zip(*reversal_pairs(40, seed=1), strict=True)]
HELD = [(source + " a", "a " + target) for source, target in PAIRS[:9]]
NO_FILES = dict.fromkeys(["source", "target", "validation_source", "validation_target"])


def train(toy, folder, corpus, **options):
    toy.train(folder, **NO_FILES | {"parallel": corpus, "max_updates": 2} | options)
    return folder


def test_the_same_pairs_train_the_same_bits_in_each_format(toy, tmp_path):
    outcomes = []
    for name, write in WRITERS.items():
        corpus, held = tmp_path / f"{name}.data", tmp_path / f"{name}.held"
        for path, pairs in ((corpus, PAIRS), (held, HELD)):
            path.write_bytes(gzip.compress(write(pairs).encode("utf-16" if name == "tmx" else "utf-8")))
        options = {"validation_parallel": held, "monitor": f"m={corpus}", "subwords": "char", "source_lang": "en"}
        outcomes.append(outcome(train(toy, tmp_path / name, corpus, **options)))
    assert all(each == outcomes[0] for each in outcomes)


@pytest.mark.parametrize("name", WRITERS)
def test_a_pipe_is_read_like_a_file(tmp_path, name):
    reader, writer = os.pipe()
    with open(writer, "w", encoding="utf-8", newline="") as pipe:
        pipe.write(WRITERS[name](PAIRS))
    plain = write_lines(tmp_path / "plain", map("\t".join, PAIRS))
    for corpus, folder in ((f"/dev/fd/{reader}", "a"), (plain, "b")):
        result = call(
            "prepare-data", "--parallel", corpus, "--source-lang", "en", "--subwords", "char", "-o", tmp_path / folder
        )
        assert result.returncode == 0 and result.stderr.count("Pairs kept") <= 1, result.stderr
    os.close(reader)
    assert (tmp_path / "a/index").read_bytes() == (tmp_path / "b/index").read_bytes()


def test_the_flags_choose_the_sides_and_the_model_remembers_them(toy, tmp_path):
    memory = write_lines(tmp_path / "m", [tmx_of({"fr": "x", "de-AT": b, "en": a} for a, b in PAIRS[3:])])
    model = train(toy, tmp_path / "model", memory, source_lang="en", target_lang="de")
    assert load_model(model).tokenizers.prompt.given() == {"source_lang": "en", "target_lang": "de"}
    plain = write_lines(tmp_path / "plain", map("\t".join, PAIRS[3:]))
    scores = [call("score", "-m", model, "--threads", 1, "--parallel", each).stdout for each in (memory, plain)]
    assert scores[0] == scores[1] != ""


def test_a_files_own_languages_are_remembered_and_turn_the_validation_data(toy, tmp_path):
    memory = write_lines(tmp_path / "m", [tmx(PAIRS)])
    turned = write_lines(tmp_path / "v", [tmx(HELD).replace('srclang="en"', 'srclang="de"')])
    expected = train(
        toy, tmp_path / "a", memory, validation_parallel=write_lines(tmp_path / "h", [tmx(HELD)]), max_updates=8
    )
    for updates in (4, 8):  # the second run resumes the first
        model = train(toy, tmp_path / "b", memory, validation_parallel=turned, max_updates=updates)
    assert outcome(model) == outcome(expected)
    assert load_model(model).tokenizers.prompt.given() == {"source_lang": "en", "target_lang": "de"}


@pytest.mark.parametrize("name", ["tmx", "xliff-1", "po", "jsonl"])
def test_markup_is_no_source_or_target(tmp_path, name):
    corpus = write_lines(tmp_path / "corpus", [WRITERS[name](PAIRS)])
    flags = ["-s", corpus, "-t", corpus, "-o", tmp_path / "out"]
    assert "not plain text. Give a file that holds both sides as --parallel" in refusal(call("prepare-data", *flags))
    assert call("prepare-data", *flags, "--input-format", "text").returncode == 0


def test_json_that_holds_no_pairs_can_be_a_target(tmp_path):
    source, target = write_lines(tmp_path / "s", ["go to Rome"]), write_lines(tmp_path / "t", ['{"to": "Rome"}'])
    assert call("prepare-data", "-s", source, "-t", target, "-o", tmp_path / "out").returncode == 0


def test_cross_validation_reads_a_memory(toy, tmp_path):
    options = NO_FILES | {"parallel": write_lines(tmp_path / "m", [tmx(PAIRS)]), "max_updates": 1, "folds": 2}
    result = call("cross-validate", *toy.flags(tmp_path / "out", **options))
    assert result.returncode == 0 and f"Pairs kept: {len(PAIRS)}" in result.stderr


@pytest.mark.parametrize(("mark", "subwords"), [("", {}), ("▁", {"subwords": "char", "byte_fallback": True})])
def test_features_are_tokens_in_training_and_translating_alike(toy, tmp_path, mark, subwords):
    table = write_lines(tmp_path / "verbs", ["walk\twalked\tV;PST", "walk\twalks\tV;PRS;3;SG"] * 20)
    model = train(toy, tmp_path / "model", table, parallel_columns="1+3:2", **subwords)
    assert {f"{mark}<V>", f"{mark}<PST>", f"{mark}<3>"} < set(load_model(model).tokenizers.source_vocab.entries)
    flags = ["-i", table, "--input-column", "1+3", "--output-type", "json_with_attention", "--threads", 1]
    assert f'"{mark}<V>", "{mark}<PST>"' in call("translate", "-m", model, *flags).stdout
