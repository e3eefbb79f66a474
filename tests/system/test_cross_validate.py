"""sockeye-lite-cross-validate"""

import json
import os
import shutil
import signal
import statistics
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.inference import Translator
from sockeye_lite.tools.folds import GroupedText
from sockeye_lite.training.run_folder import FolderLock
from tests.toy import call, outcome, read_lines, refusal, reversal_pairs, snapshot, spawn, write_lines

PAIRS, GROUPS = 60, 20
FOLDS = ("fold-1", "fold-2", "fold-3")
SIGNALLER = """
import os
from sockeye_lite.training.extensions.progress import TrainingProgress

def send_signal(_, trainer):
    if (trainer.output.parent.name, trainer.progress.updates) == ("fold-2", 3):
        os.kill(os.getpid(), int(os.environ["SIGNAL"]))

TrainingProgress.__call__ = send_signal
"""


class Task:
    """Each pair begins with a letter that only its group has."""

    def __init__(self, toy, folder):
        self._toy = toy
        marks = [chr(ord("A") + number % GROUPS) for number in range(PAIRS)]
        self.sources, self.targets = (
            [f"{mark} {line}" for mark, line in zip(marks, side, strict=True)] for side in reversal_pairs(PAIRS, seed=5)
        )
        self._options = {
            "source": write_lines(folder / "source", self.sources),
            "target": write_lines(folder / "target", self.targets),
            "groups": write_lines(folder / "groups", marks),
            "validation_source": None,
            "validation_target": None,
            "folds": 3,
            "max_updates": 6,
            "checkpoint_interval": 2,
            "decode_beam_size": 1,
            "subwords": "char",
        }

    def flags(self, output, **overrides):
        return self._toy.flags(output, **{**self._options, **overrides})

    def run(self, output, **overrides):
        return call("cross-validate", *self.flags(output, **overrides))


@pytest.fixture(scope="module")
def task(toy, tmp_path_factory):
    return Task(toy, tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="module")
def finished(task, tmp_path_factory):
    """The folder and the table."""
    folder = tmp_path_factory.mktemp("folds") / "folds"
    result = task.run(folder, final_model=True)
    assert result.returncode == 0, result.stderr
    return folder, result.stdout


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def marks_in(path):
    return {line[0] for line in read_lines(path)}


def test_each_pair_is_tested_once_and_nothing_of_its_group_is_seen(task, finished):
    folders = [finished[0] / name for name in FOLDS]
    assert Counter(line for each in folders for line in read_lines(each / "test.source")) == Counter(task.sources)
    for folder in folders:
        train, validation, test = (marks_in(folder / f"{part}.source") for part in ("train", "validation", "test"))
        assert len(train) + len(validation) + len(test) == len(train | validation | test) == GROUPS
        vocabulary = json.loads((folder / "model/vocab.src.0.json").read_bytes())
        assert set(filter(str.isupper, vocabulary)) == train
        subwords = (folder / "model/subwords.src.model").read_bytes()
        assert {mark for mark in train | test if b"\n\x01" + mark.encode() + b"\x15" in subwords} == train
        assert f"validation-source: {folder}/validation.source" in (folder / "model/args.yaml").read_text("utf-8")


def test_table_holds_each_folds_scores_with_mean_and_deviation(finished):
    titles, *rows = map(str.split, finished[1].splitlines())
    assert [row[0] for row in rows] == ["1", "2", "3", "mean", "deviation"]
    perplexities, chrfs = [], []
    for folder in (finished[0] / name for name in FOLDS):
        pairs = read_lines(folder / "test.source"), read_lines(folder / "test.target")
        perplexities.append(np.exp(np.hstack(Translator.load(folder / "model", threads=1).score_tokens(*pairs)).mean()))
        scores = call("evaluate", "-r", folder / "test.target", "-i", folder / "test.output", "--json")
        chrfs.append(json.loads(scores.stdout)["chrf"])
    for name, values in (("perplexity", perplexities), ("chrf", chrfs)):
        expected = [*values, statistics.mean(values), statistics.stdev(values)]
        assert [float(row[titles.index(name)]) for row in rows] == pytest.approx(expected, abs=0.006)


def test_final_model_has_all_the_folds(task, finished):
    final = finished[0] / "final"
    assert sorted(read_lines(final / "train.source") + read_lines(final / "validation.source")) == sorted(task.sources)
    assert (final / "model/params.best").is_file()


def test_without_groups_the_final_model_is_that_of_train(task, tmp_path):
    flags = ["-s", write_lines(tmp_path / "a", task.sources), "-t", write_lines(tmp_path / "b", task.targets)]
    flags += ["--max-updates", 10, "--ensemble-size", 1]
    folds = call("cross-validate", *flags, "--folds", 2, "--final-model", "-o", tmp_path / "folds")
    assert "learn them too" in folds.stderr and call("train", *flags, "-o", tmp_path / "plain").returncode == 0
    assert outcome(tmp_path / "folds/final/model") == outcome(tmp_path / "plain")


@pytest.mark.parametrize(("number", "code", "saved"), [(signal.SIGTERM, 143, 4), (signal.SIGKILL, -9, 2)])
def test_interrupted_one_goes_on_where_it_stopped(task, finished, tmp_path, number, code, saved):
    folder, plugin = tmp_path / "folds", write_lines(tmp_path / "signaller.py", [SIGNALLER])
    flags = [*task.flags(folder), "--plugin", plugin]
    stopped = spawn("cross-validate", *flags, env={**os.environ, "SIGNAL": str(int(number))})
    assert (stopped.returncode, stopped.stdout) == (code, "")
    first = snapshot(folder / "fold-1")
    resumed = task.run(folder, plugin=[])
    assert f"Going on after update {saved}," in resumed.stderr
    assert resumed.stdout == finished[1]
    assert snapshot(folder / "fold-1") == first
    assert outcome(folder / "fold-2/model") == outcome(finished[0] / "fold-2/model")


def test_finished_one_prints_its_table_and_a_raised_limit_reaches_every_fold(task, finished, copy):
    before = [snapshot(copy / name) for name in FOLDS]
    assert task.run(copy).stdout == call("cross-validate", "-o", copy).stdout == finished[1]
    assert [snapshot(copy / name) for name in FOLDS] == before
    assert task.run(copy, max_updates=8).stdout not in ("", finished[1])
    assert [outcome(copy / name / "model")[1][-1]["updates"] for name in FOLDS] == [8, 8, 8]


def test_changes_on_resume_are_refused(task, copy, tmp_path):
    before = snapshot(copy)
    changes = {
        "--folds was 3 and is now 4": {"folds": 4},
        "the training data": {"target": write_lines(tmp_path / "target", [*task.targets[:-1], "a b"])},
        "--groups": {"groups": write_lines(tmp_path / "groups", [str(number // 3) for number in range(PAIRS)])},
        "--initial-learning-rate": {"initial_learning_rate": 0.1},
        "must divide": {"overwrite_output": True, "transformer_attention_heads": 5},
    }
    for cause, change in changes.items():
        assert cause in refusal(task.run(copy, **change))
    lock = FolderLock(copy)
    assert "Another run" in refusal(task.run(copy))
    lock.release(undo=False)
    assert snapshot(copy) == before
    write_lines(copy / "cross-validation.json", ['{"format": 3}'])
    assert "Upgrade" in refusal(task.run(copy))


def test_overwriting_spares_other_files(task, copy):
    mine = [write_lines(copy / name, ["mine"]) for name in ("notes", "fold-1/model/notes", "final/translation.de")]
    assert task.run(copy, folds=2, max_updates=1, overwrite_output=True).returncode == 0
    assert sorted(path.name for path in copy.glob("[fn]*")) == ["final", "fold-1", "fold-2", "notes"]
    assert all(path.exists() for path in mine) and os.listdir(copy / "final") == ["translation.de"]


def test_equal_sources_share_a_fold_whatever_their_labels(task, tmp_path):
    sources, targets = (
        write_lines(tmp_path / f"train.{language}", [line + " " * copy for copy in range(4) for line in lines[:15]])
        for language, lines in (("en", task.sources), ("de", task.targets))
    )
    sources.chmod(0o600)
    for name, groups in (("plain", None), ("labelled", write_lines(tmp_path / "labels", map(str, range(60))))):
        result = task.run(tmp_path / name, source=sources, target=targets, groups=groups, folds=2, max_updates=1)
        assert result.returncode == 0, result.stderr
        fold = tmp_path / name / "fold-1"
        train, validation, test = (marks_in(fold / f"{part}.source") for part in ("train", "validation", "test"))
        assert len(train | validation) + len(test) == 15
    assert Translator.load(fold / "model").tokenizers.prompt.given() == {"source_lang": "en", "target_lang": "de"}
    assert not any(path.stat().st_mode & 0o077 for path in (tmp_path / "plain").rglob("*"))


def test_labels_and_sources_connect_groups(tmp_path):
    text = ParallelText([write_lines(tmp_path / "pairs", [f"{source}\tx" for source in "abcdbe"])])
    labels = write_lines(tmp_path / "labels", "112334")
    assert GroupedText.read(text, [labels]).groups.tolist() == [0, 0, 1, 0, 0, 2]
    earlier = ParallelText(text.paths, ParallelOptions(legacy=True))
    assert GroupedText.read(earlier, [labels]).groups.tolist() == [0, 0, 1, 2, 2, 3]


def test_the_help_lists_no_flag_that_is_refused():
    text = spawn("cross-validate", "--help-all").stdout
    assert "--folds" in text and "--dry-run" not in text and "--prepared-data" not in text


def test_bad_input_leaves_nothing(task, tmp_path):
    faults = {
        "at least 2": {"folds": 1},
        "as many groups, and there are 20": {"folds": 21},
        "has 2 lines, but there are 60 pairs": {"groups": write_lines(tmp_path / "short", "ab")},
        "line 2: the label is blank": {"groups": write_lines(tmp_path / "blank", ["a", "", *"bc" * 29])},
        "would leave none": {"validation_split": 50},
        "--prepared-data": {"prepared_data": tmp_path},
        "--dry-run": {"dry_run": True},
        "must divide": {"transformer_attention_heads": 5},
    }
    for cause, fault in faults.items():
        assert cause in refusal(task.run(tmp_path / "folds", **fault))
        assert not (tmp_path / "folds").exists()
    assert "but no cross-validation" in refusal(task.run(tmp_path))
    assert sorted(os.listdir(tmp_path)) == ["blank", "short"]


def test_table_with_titles_and_own_validation_files(toy, task, finished, tmp_path):
    rows = ["source\ttarget", "\t", *map("\t".join, zip(task.sources, task.targets, strict=True)), ""]
    result = task.run(
        tmp_path / "folds",
        **dict.fromkeys(["source", "target"]),
        parallel=write_lines(tmp_path / "table", rows),
        groups=write_lines(tmp_path / "groups", ["group", "", *(f" {line[0]}\r" for line in task.sources)]),
        validation_source=toy.val_source,
        validation_target=toy.val_target,
        max_updates=1,
    )
    assert result.returncode == 0, result.stderr
    fold = tmp_path / "folds/fold-2"
    assert read_lines(fold / "test.source") == read_lines(finished[0] / "fold-2/test.source")
    assert read_lines(fold / "validation.target") == read_lines(toy.val_target)
    assert len(read_lines(fold / "train.source") + read_lines(fold / "test.source")) == PAIRS


def test_source_factors_follow_their_pairs(task, tmp_path):
    factor = write_lines(tmp_path / "factor", [line.swapcase() for line in task.sources])
    options = {"source_factors": factor, "source_factors_combine": "sum", "subwords": None, "groups": None}
    assert task.run(tmp_path / "folds", **options, folds=2, max_updates=1).returncode == 0
    words, factors = (read_lines(tmp_path / "folds/fold-1" / name) for name in ("test.source", "test.factor-1"))
    assert [line.swapcase() for line in words] == factors


@given(st.lists(st.integers(1, 30), min_size=4, max_size=30), st.integers(2, 4))
def test_folds_are_even_and_validation_leaves_something_to_train_on(sizes, folds):
    text = GroupedText([], np.repeat(np.arange(len(sizes)), sizes))
    dealt = text.assign_folds(folds, seed=0)
    assert len(set(zip(text.groups, dealt, strict=True))) == len(sizes)
    assert np.ptp(np.bincount(dealt, minlength=folds)) <= max(sizes)
    held = text.hold_out(dealt != 0, None, seed=0)
    assert 0 < held.sum() < (dealt != 0).sum()
    assert not held[dealt == 0].any()


def test_a_signal_during_a_folds_last_validation_stops_it(task, tmp_path, monkeypatch):
    def send_signal(_, trainer):
        if trainer.finished:
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr("sockeye_lite.training.extensions.progress.TrainingProgress.__call__", send_signal)
    assert task.run(tmp_path / "folds").returncode == 143
