"""sockeye-lite-clean, and the warning of train that recommends it."""

import csv
import gzip
import itertools
import os
import subprocess
from pathlib import Path

import pytest

from sockeye_lite.cleaning import cleaner
from sockeye_lite.core.errors import RunError
from sockeye_lite.training import run_data
from tests.corpus_files import WRITERS, tsv
from tests.toy import call, command_line, outcome, read_lines, refusal, reversal_pairs, snapshot, write_lines
from tests.toy_languages import corrections, translations

GOOD, EXTRA = translations(120), translations(3, seed=1)
BAD = {
    "duplicate": (GOOD[0][0].replace(" ", "  "), GOOD[0][1]),
    "copy": (EXTRA[0][0], EXTRA[0][0]),
    "swapped": EXTRA[1][::-1],
    "truncated": (EXTRA[2][0], EXTRA[2][1][:20]),
}
PAIRS = [*GOOD, *BAD.values()]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sides(PAIRS)
    return tmp_path


def write_sides(pairs):
    for name, lines in zip("st", zip(*pairs, strict=True), strict=True):
        write_lines(Path(name), lines)


def clean(*flags):
    result = call("clean", *flags)
    assert result.returncode == 0, result.stderr
    return result


def rejects(path="rejects"):
    header, *rows = csv.reader(read_lines(path), "excel-tab", strict=True)
    assert header == ["reason", "file", "line", "source", "target"]
    return rows


def test_it_writes_the_good_pairs_and_lists_the_others(here):
    write_sides([*PAIRS, (" ", "alone")])
    before = snapshot(here)
    result = clean("-s", "s", "-t", "t", "-o", "good.s", "good.t")
    assert list(zip(read_lines("good.s"), read_lines("good.t"), strict=True)) == GOOD
    expected = [[reason, "s and t", str(n), *pair] for n, (reason, pair) in enumerate(BAD.items(), 121)]
    assert rejects("good.s.rejects.tsv") == [*expected, ["blank", "s and t", "125", "", "alone"]]
    assert "Dropped as swapped: 1 (0.8%)." in result.stderr and "Kept 120 of 125 pairs." in result.stderr
    assert before.items() <= snapshot(here).items()


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_pairs(name):
    Path("corpus").write_bytes(gzip.compress(WRITERS[name](PAIRS).encode()))
    flags = {"csv": ["--input-format", "csv"], "jsonl": ["--source-lang", "en"]}.get(name, [])
    assert clean("--parallel", "corpus", *flags).stdout == tsv(GOOD)


def test_a_pipe_is_cleaned_as_a_file_is():
    run = subprocess.run(
        command_line("clean", "--parallel", "-"), input=tsv(PAIRS), capture_output=True, text=True, timeout=60
    )
    assert run.stdout == tsv(GOOD) and sorted(os.listdir()) == ["s", "t"]


def test_good_pairs_are_written_as_they_were_but_compared_in_normal_form():
    decomposed = (GOOD[0][0] + " e\u0301\t.", GOOD[0][1])
    write_sides([decomposed, *GOOD[1:], (GOOD[0][0] + " é .", GOOD[0][1])])
    clean("-s", "s", "-t", "t", "-o", "a", "b", "--rejects", "rejects")
    assert read_lines("a")[0] == decomposed[0] and [row[0] for row in rejects()] == ["duplicate"]
    assert clean("-s", "s", "-t", "t").stdout.splitlines()[0].count("\t") == 1


def test_chunks_files_and_order_do_not_change_the_verdicts(monkeypatch):
    monkeypatch.setattr(cleaner, "_SAMPLE_PAIRS", 60)
    monkeypatch.setattr("sockeye_lite.data_io.files.text._CHUNK_ROWS", 64)
    first, second = (write_lines(Path(name), tsv(part).splitlines()) for name, part in (("a", PAIRS), ("b", GOOD)))
    assert clean("--parallel", first, second, "--rejects", "rejects").stdout == tsv(GOOD)
    assert [row[:3] for row in rejects()[4:]] == [["duplicate", "b", str(n)] for n in range(1, 121)]
    assert clean("--parallel", second, first).stdout == tsv(GOOD)


@pytest.mark.parametrize("name", ["lines", *WRITERS])
def test_a_test_sentence_is_found_on_either_side_in_any_spelling(name):
    held = [(GOOD[3][0].lower().replace(".", " ."), "x"), ("y", GOOD[7][1])]
    Path(f"test.{name}").write_text(f"{held[0][0]}\n\n{held[1][1]}\n" if name == "lines" else WRITERS[name](held))
    clean("-s", "s", "-t", "t", "--test-sets", f"test.{name}", "--rejects", "rejects")
    assert [row[2] for row in rejects() if row[0] == "test-set"] == ["4", "8"]


MARKUP = [
    ("", "%s %d", "%2$i %1$s"),
    ("", "{n} <b>x</b>", "<b>y</b> <b>z</b> {n}"),
    ("", "<file>", "<Datei>"),
    ("", "%m/%d/%y", "%d. %B %Y"),
    ("", "$5 or 5%", "5 $ oder 5 %"),
    ("placeholders", "%s", "s"),
    ("placeholders", "%s", "%d"),
    ("placeholders", "%s %s", "%s"),
    ("placeholders", "x", "{0}"),
    ("placeholders", "{folder}", "{Ordner}"),
    ("tags", "<b>x</b>", "<b>y"),
    ("tags", "<b>x</b>", "</b>y<b>"),
    ("tags", "<b>x</b>", "y"),
]


@pytest.mark.parametrize("others", [GOOD, []])
def test_a_translation_must_keep_the_placeholders_and_tags(others):
    good = translations(len(MARKUP), seed=3)
    write_sides([*((f"{a} {s}", f"{b} {t}") for (_, a, b), (s, t) in zip(MARKUP, good, strict=True)), *others])
    clean("-s", "s", "-t", "t", "--rejects", "rejects")
    assert [(int(row[2]), row[0]) for row in rejects()] == [(n, row[0]) for n, row in enumerate(MARKUP, 1) if row[0]]


def test_a_task_may_remove_markup():
    pairs = [(f"{{x}} <b>{source}</b>", target) for source, target in GOOD]
    write_sides(pairs)
    assert clean("-s", "s", "-t", "t").stdout == tsv(pairs)


def test_entities_are_counted_and_kept():
    pairs = [(f"&amp; {source}", "&auml;" * (n % 5 == 2) + target) for n, (source, target) in enumerate(GOOD)]
    write_sides(pairs)
    result = clean("-s", "s", "-t", "t")
    assert result.stdout == tsv(pairs) and "24 of the kept pairs have HTML entities" in result.stderr
    assert "first in s and t, line 3." in result.stderr


def test_a_spreadsheet_reads_each_reject_as_one_row_of_text():
    cells = ['"A dog', 'a "b" c', "=1+1", " @SUM(A1)", "- Hello", "+49 30"]
    write_sides([(cell, "") for cell in cells])
    clean("-s", "s", "-t", "t", "--rejects", "rejects")
    assert [row[3] for row in rejects()] == [*cells[:2], "'=1+1", "'@SUM(A1)", "'- Hello", "'+49 30"]


def test_a_failure_halfway_leaves_the_earlier_outputs(here, monkeypatch):
    def failing(self):
        yield next(chunks(self))
        raise RunError("The disk is full.")

    chunks = cleaner.Cleaner.__iter__
    monkeypatch.setattr(cleaner.Cleaner, "__iter__", failing)
    for name in ("a", "b", "a.rejects.tsv"):
        write_lines(here / name, ["earlier"])
    before = snapshot(here)
    assert call("clean", "-s", "s", "-t", "t", "-o", "a", "b").returncode == 1 and snapshot(here) == before


def test_keep_turns_a_rule_off():
    assert clean("-s", "s", "-t", "t", "--keep", "copy", "duplicate").stdout == tsv(PAIRS[:122])


def test_factors_follow_their_pairs():
    factors = [" ".join(word[0] for word in source.split()) for source, _ in PAIRS]
    clean("-s", "s", "-t", "t", "-sf", write_lines(Path("f"), factors), "-o", "a", "b", "c")
    assert read_lines("c") == factors[:120]
    assert "line 1: " in refusal(call("clean", "-s", "s", "-t", "t", "-sf", write_lines(Path("f"), ["x"] * 124)))


def test_it_says_when_it_cannot_judge():
    write_sides(PAIRS[-10:] + PAIRS[-1:])
    result = clean("-s", "s", "-t", "t")
    assert result.stdout.count("\n") == 10 and "It takes 50 distinct pairs" in result.stderr
    write_sides(corrections(100))
    result = clean("-s", "s", "-t", "t")
    assert result.stdout.count("\n") == 100 and "copies are kept" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-s s -t t -o s x", "is an input too"),
        ("-s s -t t --rejects t", "is an input too"),
        ("-s s -t t --test-sets old.rejects.tsv -o old", "is an input too"),
        ("-s s -t t -o old ./old", "two of the outputs"),
        ("-s s -t t --rejects -", "Standard output would get two"),
        ("-s s -t t -o a b c", "or 2 files, not 3"),
        ("-s s -t t -o old missing/b", "no such folder"),
        ("-s s -t old -o old.rejects.tsv", "not parallel"),
        ("-s s -t t --test-sets missing -o old", "Cannot read missing"),
        ("-s s -t t --test-sets /dev/null -o old", "is empty"),
        ("-s s -t t -o old.po", "holds translations"),
        ("--parallel /dev/null -o old", "no pair to clean"),
    ],
)
def test_a_refusal_changes_no_file(here, flags, message):
    for name in ("old", "old.rejects.tsv"):
        write_lines(here / name, ["earlier"])
    (here / "old.po").write_text(WRITERS["po"](GOOD[:1]))
    before = snapshot(here)
    assert message in refusal(call("clean", *flags.split()))
    assert snapshot(here) == before


def test_a_model_finds_misaligned_pairs_and_passes_what_it_cannot_score(reverser):
    sources, targets = reversal_pairs(400, seed=9)
    pairs = list(dict.fromkeys(zip(sources, targets, strict=True)))
    long = [pair for pair in pairs if len(pair[0]) > 10]
    wrong = [(source, other) for (source, _), (_, other) in itertools.pairwise(long[:31])]
    write_sides([*pairs, *wrong, ("a " * 5000, "a " * 5000)])
    assert clean("-s", "s", "-t", "t").stdout.count("\n") == len(pairs) + 31
    clean("-s", "s", "-t", "t", "-m", reverser, "--threads", 1, "--rejects", "rejects")
    dropped = {(row[3], row[4]) for row in rejects() if row[0] == "misaligned"}
    assert len(dropped & set(wrong)) >= 28 and len(dropped - set(wrong)) <= 0.02 * len(pairs)
    assert not any(len(source) > 100 for source, _ in dropped)


def test_a_model_that_does_not_know_the_languages_is_refused(reverser, here):
    assert "hardly better" in refusal(call("clean", "-s", "s", "-t", "t", "-m", reverser, "--threads", 1, "-o", "out"))
    assert not (here / "out").exists()


def test_train_warns_of_noise_in_text_and_prepared_data_and_trains_as_it_would_have(toy, here, monkeypatch):
    def train(output, **options):
        return call("train", *toy.flags(output, **{"source": "s", "target": "t", "max_updates": 1, **options})).stderr

    assert "look wrong" not in train("few")
    write_sides([*GOOD, *(pair[::-1] for pair in translations(20, seed=2))])
    warning = "20 of 140 sampled pairs look wrong (swapped: 20). sockeye-lite-clean"
    assert warning in train("warned") and warning not in train("warned")
    call("prepare-data", "-s", "s", "-t", "t", "--source-prefix", "a long prefix", "--subwords", "bpe:99", "-o", "d")
    assert warning in train("prepared", source=None, target=None, prepared_data="d")
    monkeypatch.setattr(run_data, "warn_of_noise", lambda _: None)
    assert warning not in train("silent") and outcome("silent") == outcome("warned")
