"""sockeye-lite-score, against the scores that Sockeye gave."""

import numpy as np
import pytest

from tests.toy import ROOT, call, read_lines, refusal, spawn, write_lines

MODEL = ROOT / "tests" / "fixtures" / "sockeye" / "1.18.106-gru"
SOURCE, TARGET = MODEL / "input.txt", MODEL / "reference.txt"
TOTALS = np.loadtxt(MODEL / "scores.txt")
LENGTHS = np.array([len(line.split()) + 1 for line in read_lines(TARGET)])


def score(*flags, source=SOURCE, target=TARGET):
    return call("score", "-m", MODEL, "-s", source, "-t", target, "--threads", 1, *flags)


def assert_scores(text, expected):
    np.testing.assert_allclose([float(line) for line in text.splitlines()], expected, rtol=0, atol=0.001)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", TOTALS / LENGTHS),
        ("--length-penalty-alpha 0 --output-type score --use-cpu", TOTALS),
        ("--length-penalty-alpha 0 --score-type logprob", -TOTALS),
        ("--length-penalty-alpha 0.6 --length-penalty-beta 5", TOTALS / ((5 + LENGTHS) / 6) ** 0.6),
        ("--batch-type sentence --batch-size 1", TOTALS / LENGTHS),
    ],
)
def test_flags_have_sockeyes_meaning(flags, expected):
    assert_scores(score(*flags.split()).stdout, expected)


def test_pair_with_score_repeats_the_pair(tmp_path):
    assert score("--output-type", "pair_with_score", "-o", tmp_path / "out").stdout == ""
    rows = [line.split("\t")[1:] for line in read_lines(tmp_path / "out")]
    assert rows == [list(pair) for pair in zip(read_lines(SOURCE), read_lines(TARGET), strict=True)]


def test_a_table_is_read_from_a_pipe():
    table = "".join(map("{}\t{}\n".format, read_lines(SOURCE), read_lines(TARGET)))
    assert_scores(spawn("score", "-m", MODEL, "--parallel", "-", "--threads", 1, input=table).stdout, TOTALS / LENGTHS)


def test_blank_unknown_and_long_lines_each_get_a_score(tmp_path):
    source = write_lines(tmp_path / "source", ["", "a b", "? ?", "a " * 60])
    target = write_lines(tmp_path / "target", ["A", "", "!", "A " * 60])
    scores = np.array(score(source=source, target=target).stdout.split(), float)
    assert scores.shape == (4,)
    assert np.all(np.isfinite(scores) & (scores > 0))


def test_files_of_unequal_length_leave_the_output_alone(tmp_path):
    short, output = write_lines(tmp_path / "short", ["A"]), write_lines(tmp_path / "out", ["kept"])
    assert "not parallel" in refusal(score("-o", output, target=short))
    assert read_lines(output) == ["kept"]


def test_surplus_factors_and_a_missing_side_are_refused():
    assert "takes 0 --source-factors" in refusal(score("--source-factors", SOURCE))
    assert "--target" in refusal(call("score", "-m", MODEL, "-s", SOURCE))
