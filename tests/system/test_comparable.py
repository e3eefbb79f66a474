"""Training on comparable text."""

import os
import re
import signal

import pytest

from sockeye_lite.training import Extension
from sockeye_lite.training.extension import Priority
from tests.toy import call, metrics_of, outcome, read_lines, refusal, write_lines
from tests.toy_languages import distinct_reversals

PAIRS = distinct_reversals(200)
PARALLEL, HIDDEN, UNRELATED = PAIRS[:40], PAIRS[40:100], PAIRS[100:]


@pytest.fixture
def options(reverser, tmp_path):
    """A run of several short epochs, whose parent mines well from the start."""
    texts = {
        "source": [source for source, _ in PARALLEL],
        "target": [target for _, target in PARALLEL],
        "comparable_source": sorted(source for source, _ in HIDDEN + UNRELATED[:50]),
        "comparable_target": sorted(target for _, target in HIDDEN + UNRELATED[50:]),
    }
    files = {name: write_lines(tmp_path / name, lines) for name, lines in texts.items()}
    return {**files, "params": reverser, "batch_type": "sentence", "batch_size": 40, "max_updates": 8}


def mined(folder):
    return [tuple(line.split("\t")[:2]) for line in read_lines(folder / "mined.tsv")]


def test_each_epoch_trains_on_the_parallel_pairs_and_on_those_mined_before_it(toy, options, tmp_path):
    result = call("train", *toy.flags(tmp_path / "m", **options, checkpoint_interval="1epoch"))
    counts = [int(count) for count in re.findall(r"Mined (\d+) pairs", result.stderr)]
    rows, found = metrics_of(tmp_path / "m"), mined(tmp_path / "m")
    assert [row["mined-pairs"] for row in rows] == [0, *counts] and len(found) == counts[-1]
    assert [row["samples"] for row in rows[:3]] == [40, 80 + counts[0], 120 + sum(counts[:2])]
    assert 2 * len(set(found) & set(HIDDEN)) / (len(found) + len(HIDDEN)) > 0.85


class StopAtEveryUpdate(Extension):
    def __call__(self, trainer):
        os.kill(os.getpid(), signal.SIGTERM)


class CrashBeforeSaving(Extension):
    """The pairs of the second round are then written, but the state that holds them is not."""

    priority = Priority.DISPLAY

    def __call__(self, trainer):
        if trainer.progress.epochs == 2:
            raise KeyError


def test_no_interruption_changes_the_result(toy, options, tmp_path):
    options |= {"comparable_threshold_step": 0.5, "ema_decay": 0.5, "save_interval": 0}
    toy.train(tmp_path / "unbroken", **options)
    while not toy.train(tmp_path / "stopped", [StopAtEveryUpdate()], **options).finished:
        pass
    with pytest.raises(KeyError):
        toy.train(tmp_path / "crashed", [CrashBeforeSaving()], **options)
    (tmp_path / "crashed/mined.tsv").unlink()
    toy.train(tmp_path / "crashed", **options)
    for name in ("stopped", "crashed"):
        assert outcome(tmp_path / name) == outcome(tmp_path / "unbroken")
        assert read_lines(tmp_path / name / "mined.tsv") == read_lines(tmp_path / "unbroken/mined.tsv")


@pytest.mark.parametrize(("step", "expected"), [(0, [3, 3, 3]), (2, [3, 5, 7]), (-1, [3, 2, 1])])
def test_the_threshold_is_fixed_grows_or_decays(toy, options, tmp_path, step, expected):
    more = {"comparable_threshold": 3, "comparable_threshold_step": step, "comparable_interval": 2, "batch_size": 200}
    log = call("train", *toy.flags(tmp_path / "m", **options | more)).stderr
    rounds = re.findall(r"after epoch (\d+), .* threshold (\S+)\.", log)
    assert [(int(epoch), float(value)) for epoch, value in rounds] == list(zip((2, 4, 6), expected, strict=True))
    assert min(float(line.split("\t")[2]) for line in read_lines(tmp_path / "m/mined.tsv")) >= expected[-1]


def test_validation_sentences_are_not_trained_on(toy, options, tmp_path):
    validation = {"validation_source": None, "validation_target": None, "max_updates": 2}
    held_out = write_lines(tmp_path / "held-out", map("\t".join, HIDDEN[:30]))
    toy.train(tmp_path / "m", **options | validation, validation_parallel=held_out)
    assert not set(mined(tmp_path / "m")) & set(HIDDEN[:30]) and len(set(mined(tmp_path / "m")) & set(HIDDEN)) > 20


def test_mined_pairs_mix_with_aligned_pairs_and_with_copying(toy, options, tmp_path):
    links = write_lines(tmp_path / "links", ["0-6 6-0"] * len(PARALLEL))
    more = {"params": None, "guided_alignment": links, "copy": True, "num_words": 8, "comparable_threshold": -99}
    toy.train(tmp_path / "m", **options | more | {"max_updates": 2})
    assert metrics_of(tmp_path / "m")[-1]["mined-pairs"] > 0 == metrics_of(tmp_path / "m")[-1]["skipped-updates"]


def test_a_resumed_run_needs_the_same_comparable_text(toy, options, tmp_path):
    toy.train(tmp_path / "m", **options | {"max_updates": 2})
    write_lines(options["comparable_target"], read_lines(options["comparable_target"])[::-1])
    assert "cannot be resumed" in refusal(call("train", *toy.flags(tmp_path / "m", **options)))
    options |= {"comparable_source": None, "comparable_target": None, "max_updates": 1}
    toy.train(tmp_path / "m", **options, overwrite_output=True)
    assert not (tmp_path / "m/mined.tsv").exists()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"comparable_target": None}, "together"),
        ({"comparable_target": "missing"}, "Cannot read missing"),
        ({"max_num_epochs": 2, "learning_rate_scheduler_type": "linear-decay"}, "Epochs grow"),
    ],
)
def test_refusals(toy, options, tmp_path, more, message):
    assert message in refusal(call("train", *toy.flags(tmp_path / "m", **options | more)))
    assert not (tmp_path / "m").exists()
