"""sockeye-lite-evaluate on several systems: intervals, p-values, worst lines and confusions."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite.metrics import COUNTERS, TEXT_METRICS, edit_distance, line_counts
from sockeye_lite.tools.comparison import align_tokens
from tests.toy import call, read_lines, refusal, reversal_pairs, write_lines


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """References, and three systems that get 20%, 18% and 5% of the words wrong."""
    folder, lines, generator = tmp_path_factory.mktemp("systems"), reversal_pairs(80, 1, longest=9)[0], random.Random(1)
    return [
        write_lines(
            folder / str(rate),
            [" ".join("x" if generator.random() < rate else word for word in line.split()) for line in lines],
        )
        for rate in (0, 0.2, 0.18, 0.05)
    ]


def systems(*flags):
    result = call("evaluate", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return list(map(json.loads, result.stdout.splitlines()))


def test_intervals_and_p_values_are_those_of_the_sacrebleu_command(files):
    command = [sys.executable, "-m", "sacrebleu", files[0], "-i", *files[1:], "-m", "bleu", "chrf", "--paired-bs"]
    table = subprocess.run([*command, "-f", "text", "-w", "4"], capture_output=True, check=True, timeout=120, text=True)
    found = systems("-r", files[0], "-i", *files[1:])
    for name in ("bleu", "chrf"):
        assert found[0][f"{name}-signature"] in table.stdout and f"{name}-p-value" not in found[0]
        for ours in found:
            assert f"{ours[name]:.4f} ({ours[f'{name}-mean']:.4f} ± {ours[f'{name}-ci']:.4f})" in table.stdout
        assert all(f"(p = {ours[f'{name}-p-value']:.4f})" in table.stdout for ours in found[1:])
        assert found[1][f"{name}-p-value"] > 0.05 > found[2][f"{name}-p-value"]


def test_the_other_metrics_are_resampled_in_the_same_way(files):
    references, *outputs = map(read_lines, files[:3])
    baseline, other = systems("-r", files[0], "-i", *files[1:3], "--metrics", *COUNTERS)
    samples = np.random.default_rng(12345).choice(80, (1000, 80))
    for name in COUNTERS:
        sums = (np.array(line_counts(name, lines, [references]), float)[samples].sum(axis=1) for lines in outputs)
        first, second = (100 * each[:, 0] / each[:, 1] for each in sums)
        low, high = np.sort(second)[[25, 974]]
        gaps = abs(second - first)
        p_value = (1 + np.sum(gaps - gaps.mean() > abs(other[name] - baseline[name]))) / 1001
        found = [other[f"{name}-{detail}"] for detail in ("mean", "ci", "p-value")]
        assert found == pytest.approx([second.mean(), (high - low) / 2, p_value], rel=1e-4), name


def test_resampling_changes_no_score_and_finds_no_difference_between_equal_systems(files):
    flags = ("-r", *files[:2], "--metrics", *TEXT_METRICS, "-i", files[2])
    (plain,), (alone,), (first, second) = systems(*flags), systems(*flags, "--confidence"), systems(*flags, files[2])
    for name in TEXT_METRICS:
        assert plain[name] == alone[name] == first[name] == second[name] and f"{name}-ci" not in plain
        assert alone[f"{name}-ci"] == second[f"{name}-ci"] > 0 and second[f"{name}-p-value"] == 1


def test_the_table_shows_what_the_json_holds(files):
    flags = ("-r", files[0], "-i", files[1], files[3], "--metrics", "exact-match")
    value, mean, ci, p_value = list(systems(*flags)[1].values())[1:]
    expected = f"exact-match {value:.2f} ({mean:.2f} ± {ci:.2f}) p={p_value:.4f}*"
    assert call("evaluate", *flags).stdout.splitlines()[-1].split() == expected.split()


def test_worst_lines_and_confusions(tmp_path):
    texts = {
        "-s": ["eins", "zwei", "drei", "vier", "fünf"],
        "-r": ["the red cat", "a big dog runs", "", "the red hat", "the sea"],
        "-i": ["a red cat", "a dog runs", "", "a red hat now", "the sea"],
    }
    flags = [word for flag, lines in texts.items() for word in (flag, write_lines(tmp_path / flag[1], lines))]
    (found,) = systems(*flags, "--worst", "--confusions")
    chrf = {n + 1: sacrebleu.sentence_chrf(texts["-i"][n], [texts["-r"][n]]).score for n in (0, 1, 3)}
    assert [(each["line"], each["chrf"]) for each in found["worst"]] == sorted(chrf.items(), key=lambda each: each[1])
    assert [list(each.values()) for each in found["confusions"]] == [["the", "a", 2], ["big", "", 1], ["", "now", 1]]
    table = call("evaluate", *flags, "--worst", 1, "--confusions", 2).stdout.split("\n\n")[1:]
    assert table == [
        f"line 4, chrF {chrf[4]:.1f}\n  source     vier\n  reference  the red hat\n  output     a red hat now",
        "  times  reference -> output\n      2  the -> a\n      1  big -> (nothing)\n",
    ]
    write_lines(tmp_path / "s", ["eins"])
    assert "s has 1 lines" in refusal(call("evaluate", *flags, "--worst"))


def test_a_book_on_one_line_is_compared_or_refused_at_once(tmp_path):
    words = [f"w{number}" for number in range(30_000)]
    flags = ["-r", write_lines(tmp_path / "r", [" ".join(words)])]
    flags += ["-i", write_lines(tmp_path / "i", [" ".join(["x", *words[1:-1]])])]
    (found,) = systems(*flags, "--metrics", "token-error-rate", "--confusions")
    assert [list(each.values()) for each in found["confusions"]] == [["w0", "x", 1], ["w29999", "", 1]]
    assert "Line 1 has more than 3,000 words" in refusal(call("evaluate", *flags, "--metrics", "rougel"))


@given(st.text("abc", max_size=8), st.text("abc", max_size=8))
def test_an_alignment_spells_both_lines_with_the_fewest_edits(reference, output):
    pairs = align_tokens(" ".join(output), [" ".join(reference)])
    assert ["".join(pair[side] for pair in pairs) for side in (0, 1)] == [reference, output]
    assert sum(wanted != found for wanted, found in pairs) == edit_distance(list(reference), list(output))
