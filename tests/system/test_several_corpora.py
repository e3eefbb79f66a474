"""Corpora that are given one after the other add up, from files or from pipes."""

import gzip
import os
import subprocess
import sys

import pytest

from sockeye_lite.data_io import read_corpus
from sockeye_lite.data_io.files import pipes
from tests.toy import as_flags, call, outcome, refusal, reversal_pairs, write_lines

SOURCES, TARGETS = reversal_pairs(150, seed=3)
NO_TEXT = {"source": None, "target": None, "validation_source": None, "validation_target": None}
# Copies files into pipes: each whole in turn, or a few bytes of each at a time.
FEEDER = """
import sys
step, *names = sys.argv[1:]
jobs = [(open(file, "rb"), pipe) for file, pipe in zip(names[::2], names[1::2])]
if step == "whole":
    for file, pipe in jobs:
        with open(pipe, "wb") as output:
            output.write(file.read())
else:
    jobs = [(file, open(pipe, "wb", buffering=0)) for file, pipe in jobs]
    while sum([output.write(file.read(int(step))) for file, output in jobs]):
        pass
"""


def corpus(folder, name, part=slice(None), flags=("-s", "-t")):
    source, target = (
        write_lines(folder / f"{name}.src", SOURCES[part]),
        write_lines(folder / f"{name}.trg", TARGETS[part]),
    )
    return [flags[0], source, flags[1], target]


def table(folder, name, part):
    return write_lines(
        folder / name, ["target\tsource", *map("\t".join, zip(TARGETS[part], SOURCES[part], strict=True))]
    )


def in_parts(folder):
    return [
        *corpus(folder, "a", slice(40)),
        *corpus(folder, "b", slice(40, 90)),
        *("--parallel", table(folder, "c", slice(90, 120)), "--parallel", table(folder, "d", slice(120, None))),
    ]


def succeed(*arguments):
    result = call(*arguments)
    assert result.returncode == 0, result.stderr
    return result


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def feed(tmp_path):
    """Returns named pipes for some files, which one process fills in the order given."""
    feeders = []

    def start(step, *paths):
        named = [tmp_path / f"pipe-{len(feeders)}-{number}" for number in range(len(paths))]
        for path in named:
            os.mkfifo(path)
        names = [name for pair in zip(paths, named, strict=True) for name in pair]
        feeders.append(subprocess.Popen([sys.executable, "-c", FEEDER, step, *names]))
        return named

    yield start
    for feeder in feeders:
        feeder.kill()
        feeder.wait()


def padded(path, lines):
    """Writes lines that are longer in all than a pipe can hold."""
    return write_lines(path, [line + " " * 1000 for line in lines])


def test_training_on_parts_equals_training_on_the_whole(toy, tmp_path):
    validation = ("-vt", "-vs")  # the pairs the other way round are not those of training
    whole = [*corpus(tmp_path, "all"), *corpus(tmp_path, "all", flags=validation)]
    parts = [
        *in_parts(tmp_path),
        *corpus(tmp_path, "e", slice(70), validation),
        *corpus(tmp_path, "f", slice(70, None), validation),
    ]
    for name, text in (("whole", whole), ("parts", parts)):
        succeed("train", *toy.flags(tmp_path / name, **NO_TEXT, max_updates=4), *text)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")


def test_preparing_parts_equals_preparing_the_whole_and_warns_once(tmp_path):
    succeed("prepare-data", *corpus(tmp_path, "all"), "--subwords", "bpe:30", "-o", tmp_path / "whole")
    log = succeed("prepare-data", *in_parts(tmp_path), "--subwords", "bpe:30", "-o", tmp_path / "parts").stderr
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
    assert log.count("c, line 1: skipped as column titles") == 1


def test_cross_validating_parts_equals_the_whole(toy, tmp_path):
    def run(name, *text):
        flags = toy.flags(tmp_path / name, **NO_TEXT, max_updates=0, folds=2)
        return succeed("cross-validate", *flags, *text).stdout, (tmp_path / name / "fold-1/test.source").read_text()

    whole = run("whole", *corpus(tmp_path, "all"), "--groups", tmp_path / "all.src")
    parts = [*corpus(tmp_path, "a", slice(40)), *corpus(tmp_path, "b", slice(40, None))]
    assert run("each", *parts, "--groups", tmp_path / "a.src", tmp_path / "b.src") == whole
    assert run("once", *parts, "--groups", tmp_path / "all.src") == whole


def test_factors_follow_their_corpus(tmp_path):
    def text(name, part):
        factors = [(f"{name}.upper", str.upper), (f"{name}.a", lambda line: line.replace("b", "a"))]
        paths = [write_lines(tmp_path / file, map(change, SOURCES[part])) for file, change in factors]
        return [*corpus(tmp_path, name, part), "-sf", *paths]

    parts = [*text("a", slice(40)), *text("b", slice(40, None))]
    succeed("prepare-data", *text("all", slice(None)), "-o", tmp_path / "whole")
    succeed("prepare-data", *parts, "-o", tmp_path / "parts")
    assert contents(tmp_path / "parts") == contents(tmp_path / "whole")
    assert "3 files for 2 corpora" in refusal(call("prepare-data", *parts[:-1], "-o", tmp_path / "new"))
    write_lines(tmp_path / "b.a", [SOURCES[40], "x", *SOURCES[42:]])
    assert "b.a: Source factor 2, line 2" in refusal(call("prepare-data", *parts, "-o", tmp_path / "new"))


def test_messages_name_the_corpus_and_its_own_line(toy, tmp_path):
    parts = in_parts(tmp_path)
    write_lines(tmp_path / "b.src", [SOURCES[40], "", *SOURCES[42:90]])
    log = succeed("prepare-data", *parts, "-o", tmp_path / "data").stderr
    assert f"blank side: 1 (line 2 of {tmp_path / 'b.src'} and" in log
    write_lines(tmp_path / "b.src", SOURCES[:3])
    assert "b.src has 3 lines" in refusal(call("prepare-data", *parts, "-o", tmp_path / "new"))
    assert "2 and 1 files" in refusal(call("prepare-data", *parts[:6], "-o", tmp_path / "new"))
    weighted = toy.flags(tmp_path / "new", **NO_TEXT, data_weights=[1, 2, 3, 4])
    assert "--prepared-data" in refusal(call("train", *weighted, *parts))


def test_python_takes_one_path_or_several(tmp_path):
    whole, a, b = corpus(tmp_path, "all"), corpus(tmp_path, "a", slice(40)), corpus(tmp_path, "b", slice(40, None))
    assert read_corpus([a[1], b[1]], [a[3], b[3]]).fingerprint == read_corpus(whole[1], whole[3]).fingerprint


@pytest.mark.parametrize(("step", "order"), [("whole", 1), ("whole", -1), ("1", -1), ("70000", 1)])
def test_one_process_feeds_both_sides_of_prepare_data(tmp_path, feed, monkeypatch, step, order):
    monkeypatch.setattr(pipes, "_MEMORY_BYTES", 1000)
    sides = [padded(tmp_path / "src", SOURCES), padded(tmp_path / "trg", TARGETS)]
    if step == "1":
        for path in sides:
            path.write_bytes(gzip.compress(path.read_bytes()))
    for subwords in ("none", "bpe:30"):
        for name, (source, target) in (("files", sides), ("pipes", feed(step, *sides[::order])[::order])):
            succeed(
                "prepare-data", "-s", source, "-t", target, "--subwords", subwords, "-o", tmp_path / subwords / name
            )
        assert contents(tmp_path / subwords / "pipes") == contents(tmp_path / subwords / "files")


@pytest.mark.parametrize("command", ["train", "cross-validate"])
def test_one_process_feeds_training_and_validation(toy, tmp_path, feed, command):
    sides = [padded(tmp_path / "src", SOURCES), padded(tmp_path / "trg", TARGETS)]
    sides += sides[::-1]
    options, model = ({}, "") if command == "train" else ({"folds": 2}, "fold-2/model")
    for name, paths in (("files", sides), ("pipes", feed("whole", *sides[::-1])[::-1])):
        text = dict(zip(NO_TEXT, paths, strict=True))
        succeed(command, *as_flags(toy.options(tmp_path / name, **text, **options, max_updates=1, subwords="bpe:30")))
    assert outcome(tmp_path / "pipes" / model) == outcome(tmp_path / "files" / model)


def test_one_process_feeds_evaluate(tmp_path, feed):
    sides = [padded(tmp_path / "src", SOURCES), padded(tmp_path / "trg", TARGETS)]
    tables = {succeed("evaluate", "-i", i, "-r", r).stdout for i, r in (sides, feed("whole", *sides))}
    assert len(tables) == 1


def test_scoring_parts_or_pipes_equals_scoring_the_whole(reverser, tmp_path, feed):
    def scores(*text):
        return list(map(float, succeed("score", "-m", reverser, "--threads", 1, *text).stdout.split()))

    whole = scores(*corpus(tmp_path, "all"))
    assert scores(*in_parts(tmp_path)) == pytest.approx(whole, abs=1e-4)
    target, source = feed("whole", padded(tmp_path / "trg", TARGETS), padded(tmp_path / "src", SOURCES))
    assert scores("-s", source, "-t", target) == whole


def test_translating_a_table_is_refused_until_its_column_is_chosen(reverser, tmp_path):
    def translate(*text):
        return succeed("translate", "-m", reverser, "--threads", 1, "-i", *text)

    both = table(tmp_path, "both", slice(9))
    assert "--input-column" in refusal(call("translate", "-m", reverser, "--threads", 1, "-i", both))
    assert translate(both, "--input-column", 2).stdout == translate(corpus(tmp_path, "a", slice(9))[1]).stdout
