"""sockeye-lite-mine, on the toy task of reversing letters."""

import gzip
import random
from pathlib import Path

import pytest

from tests.pretrained import FOLDER
from tests.toy import call, refusal, snapshot, write_lines
from tests.toy_languages import distinct_reversals

PAIRS = distinct_reversals(360)
TRUE, SOURCE_ONLY, TARGET_ONLY, KNOWN = PAIRS[:80], PAIRS[80:200], PAIRS[200:320], PAIRS[320:]
SOURCES = random.Random(0).sample([source for source, _ in TRUE + SOURCE_ONLY], 200)
TARGETS = random.Random(1).sample([target for _, target in TRUE + TARGET_ONLY], 200)


@pytest.fixture
def mine(reverser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def mine(*flags, sources=SOURCES, targets=TARGETS, model=reverser):
        files = ("-s", write_lines(Path("s"), sources), "-t", write_lines(Path("t"), targets))
        return call("mine", "-m", model, *files, "--threads", 1, *flags)

    return mine


def rows(result):
    assert result.returncode == 0, result.stderr
    return [line.split("\t") for line in result.stdout.splitlines()]


def f1(result, true=TRUE):
    found = {(source, target) for source, target, _ in rows(result)}
    return 2 * len(found & set(true)) / (len(found) + len(true))


def test_it_finds_hidden_pairs_without_a_threshold(mine):
    result = mine()
    assert f1(result) > 0.85
    sources, targets, scores = zip(*rows(result), strict=True)
    assert len(set(sources)) == len(set(targets)) == len(scores) and list(scores) == sorted(scores, key=float)[::-1]
    assert rows(mine("--threshold", float(scores[9]) - 1e-4)) == rows(result)[:10]


def test_known_pairs_give_a_threshold_even_for_a_few_sentences(mine):
    known = write_lines(Path("known"), map("\t".join, KNOWN))
    assert f1(mine("--known-pairs", known)) > 0.85
    few = {"sources": [source for source, _ in TRUE[:8]], "targets": [target for _, target in TRUE[:8]]}
    assert "too few sentences" in refusal(mine(**few))
    assert f1(mine("--known-pairs", known, **few), TRUE[:8]) > 0.85


def test_repeats_blank_lines_and_further_files_change_nothing(mine):
    Path("more").write_bytes(gzip.compress("\r\n".join(SOURCES[100:]).encode("utf-16")))
    untidy = [*SOURCES[:50], "", f" {SOURCES[0]}\t", "a " * 500, *SOURCES[:100]]
    result = mine("-s", "more", sources=untidy)
    assert rows(result) == rows(mine()) and "left out 1 of 201 lines" in result.stderr


def test_unrelated_texts_give_nothing(mine):
    result = mine(sources=[source for source, _ in SOURCE_ONLY], targets=[target for _, target in TARGET_ONLY])
    assert rows(result) == [] and "stands out from chance" in result.stderr


def test_documents_confine_the_search(mine):
    def documents(side, others, order):
        return [line for n in order for line in (*(each[side] for each in TRUE[n::10] + others[n::10]), "", " ")]

    sources = documents(0, SOURCE_ONLY, range(10))
    result = mine("--documents", sources=sources, targets=documents(1, TARGET_ONLY, [1, 0, *range(2, 10)]))
    misplaced = TRUE[0::10] + TRUE[1::10]
    assert f1(result, misplaced) == 0 and f1(result, set(TRUE) - set(misplaced)) > 0.9
    assert "10 documents, but the target has 1" in refusal(mine("--documents", sources=sources))


@pytest.mark.parametrize("kind", ["rnn", "t5", "ensemble"])
def test_any_kind_of_model_mines(mine, toy, reverser, kind):
    if kind == "rnn":
        toy.train("rnn", encoder="rnn", decoder="rnn", max_updates=0)
    model, more = {"rnn": ("rnn", []), "t5": (FOLDER / "t5", []), "ensemble": (reverser, ["-m", reverser])}[kind]
    found = rows(mine("--threshold", -999, *more, model=model, sources=SOURCES[:5], targets=TARGETS[:1]))
    assert [target for _, target, _ in found] == TARGETS[:1]


@pytest.mark.parametrize(
    ("flags", "lines", "message"),
    [
        ("-o s", SOURCES, "is an input too"),
        ("-o old", ["", " "], "no sentence in s"),
        ("-o old", ["a " * 500], "longer than the model's limit"),
        ("-o old", ['<tmx version="1.4"/>'], "TMX, not plain text"),
        ("-o old.po", ["", " "], "holds translations"),
        ("-o old --threshold 1 --known-pairs s t", SOURCES, "leave out"),
        ("-o old --known-pairs missing", SOURCES, "Cannot read missing"),
    ],
)
def test_a_refusal_changes_no_file(mine, tmp_path, flags, lines, message):
    for name, content in (("old", ["earlier"]), ("old.po", ['msgid "a"', 'msgstr "b"']), ("s", lines), ("t", TARGETS)):
        write_lines(tmp_path / name, content)
    before = snapshot(tmp_path)
    assert message in refusal(mine(*flags.split(), sources=lines))
    assert snapshot(tmp_path) == before
