import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
import yaml

from sockeye_lite.formats import params_file
from sockeye_lite.model.replica import Replica
from sockeye_lite.training.run_folder import FolderLock
from tests.pretrained import FOLDER
from tests.toy import (
    SIZES,
    ToyTask,
    call,
    command_line,
    metrics_of,
    outcome,
    read_lines,
    refusal,
    snapshot,
    weights_of,
    write_lines,
)


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    toy.train(folder := tmp_path_factory.mktemp("unbroken"))
    return outcome(folder)


@pytest.fixture
def paused(toy, tmp_path):
    """A run that stands at update 8 of 12."""
    toy.train(tmp_path / "run", max_updates=8)
    return tmp_path / "run"


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)


def test_real_signals_to_real_processes_change_nothing(toy, tmp_path):
    long = {"max_updates": 400, "checkpoint_interval": 20, "batch_size": 32}
    toy.train(tmp_path / "unbroken", **long)
    folder = tmp_path / "broken"
    for rows, number, code in ((1, signal.SIGTERM, 143), (3, signal.SIGKILL, -9), (5, signal.SIGINT, 130)):
        command = command_line("train", *toy.flags(folder, **long))
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
            done = len(metrics_of(folder)) if rows > 1 else 0
            wait_for(lambda: (folder / "metrics").exists() and len(metrics_of(folder)) > done, process)  # noqa: B023
            os.killpg(process.pid, number)
            log = process.communicate(timeout=60)[1]
        assert process.returncode == code, log
        if code > 0:
            stopped_at = log.partition("Stopped by a signal after update ")[2].partition(".")[0]
            assert f"Saved the state of update {stopped_at} " in log
    assert call("train", *toy.flags(folder, **long)).returncode == 0
    assert outcome(folder) == outcome(tmp_path / "unbroken")


def test_a_second_sigint_interrupts_at_once_and_safely(toy, tmp_path, unbroken):
    def press_twice(trainer):
        if trainer.progress.updates == 6:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path, [press_twice])
    toy.train(tmp_path)
    assert outcome(tmp_path) == unbroken


def test_the_state_is_saved_between_checkpoints(toy, tmp_path):
    def crash(trainer):
        if trainer.progress.updates == 7:
            raise SystemExit

    with pytest.raises(SystemExit):
        toy.train(tmp_path, [crash], save_interval=0)
    assert "Going on after update 6" in call("train", *toy.flags(tmp_path)).stderr


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("name", ["params", "arrays", "state.json", "checksums", "vocab.src.0.json"])
@pytest.mark.parametrize("damage", [flip_a_bit, os.remove, lambda path: os.truncate(path, path.stat().st_size - 9)])
def test_a_damaged_state_gives_way_to_the_previous_one(toy, paused, unbroken, name, damage):
    damage(paused / "training_state" / name)
    result = call("train", *toy.flags(paused))
    (warning,) = [line for line in result.stderr.splitlines() if line.startswith("warning")]
    assert str(paused / "training_state" / name) in warning
    assert "Going on after update 4" in result.stderr
    assert outcome(paused) == unbroken


def test_with_no_good_state_nothing_is_overwritten(toy, paused):
    for state in paused.glob("training_state*"):
        flip_a_bit(state / "params")
    before = snapshot(paused)
    assert "No whole training state" in refusal(call("train", *toy.flags(paused)))
    assert snapshot(paused) == before
    for state in paused.glob("training_state*"):
        shutil.rmtree(state)
    assert "holds a trained model but no training_state" in refusal(call("train", *toy.flags(paused)))


@pytest.mark.parametrize("name", ["params.best", "params.00002", "metrics", "config", "version", "vocab.trg.0.json"])
def test_a_finished_run_changes_nothing_but_repairs_its_files(toy, paused, name):
    before = {path: content for path, content in snapshot(paused).items() if not path.endswith("log")}
    flip_a_bit(paused / name)
    result = call("train", *toy.flags(paused, max_updates=8))
    assert result.returncode == 0 and "Already finished: --max-updates 8 is reached" in result.stderr
    assert before.items() <= snapshot(paused).items()


def test_raising_a_limit_gives_the_weights_of_an_unbroken_run(toy, tmp_path):
    plateaus = {"learning_rate_reduce_num_not_improved": 1, "initial_learning_rate": 0.5, "max_updates": 20}
    plateaus["checkpoint_interval"] = 2  # among so many, one is worse on any processor
    toy.train(tmp_path / "unbroken", **plateaus)
    for limit in (5, 6, 13, 20):
        toy.train(tmp_path / "raised", **{**plateaus, "max_updates": limit})
    assert metrics_of(tmp_path / "unbroken")[-1]["learning-rate"] < 0.5
    np.testing.assert_equal(weights_of(tmp_path / "raised"), weights_of(tmp_path / "unbroken"))


def test_a_live_folder_is_refused(toy, paused):
    lock, before = FolderLock(paused), snapshot(paused)
    assert "Another run is writing" in refusal(call("train", *toy.flags(paused, overwrite_output=True)))
    assert snapshot(paused) == before
    lock.release(undo=False)
    assert call("train", *toy.flags(paused)).returncode == 0


def test_folder_and_data_may_move(tmp_path, unbroken):
    (tmp_path / "old").mkdir()
    ToyTask(tmp_path / "old").train(tmp_path / "old" / "run", max_updates=8)
    moved = (tmp_path / "old").rename(tmp_path / "nöw here")
    assert "Changed on resume: --source" in call("train", *ToyTask(moved).flags(moved / "run")).stderr
    assert outcome(moved / "run") == unbroken


def test_other_rate_batch_size_and_devices_apply_from_here_on(toy, paused):
    changes = {
        "initial_learning_rate": 0.001,
        "batch_size": 1000,
        "threads": 2,
        "max_updates": "none",
        "max_num_epochs": 1,
    }
    log = call("train", *toy.flags(paused, **changes)).stderr
    assert "--initial-learning-rate was 0.003 and is now 0.001" in log and "--batch-size was 128 and is now 1000" in log
    last = metrics_of(paused)[-1]
    assert (last["learning-rate"], last["samples"], last["epoch"]) == (0.001, 1500, 1)
    assert last["updates"] < 20


def test_another_optimizer_needs_a_reset(toy, paused, tmp_path, unbroken):
    assert "--reset-optimizer" in refusal(call("train", *toy.flags(paused, optimizer="sgd")))
    assert (
        call(
            "train", *toy.flags(shutil.copytree(paused, tmp_path / "sgd"), optimizer="sgd", reset_optimizer=True)
        ).returncode
        == 0
    )
    before = weights_of(paused)
    toy.train(paused, reset_optimizer=True, max_updates=9)
    # Adam's first step moves each weight by the whole rate.
    moves = np.abs(weights_of(paused)["output.bias"] - before["output.bias"])
    np.testing.assert_allclose(moves, 0.003, rtol=1e-3)


def test_another_architecture_or_other_data_is_refused(toy, paused, tmp_path):
    before = snapshot(paused)
    message = refusal(call("train", *toy.flags(paused, transformer_attention_heads=2)))
    assert "--transformer-attention-heads was 4 and is now 2" in message and "--params" in message
    for flag, path in (("target", toy.target), ("validation_target", toy.val_target)):
        edited = write_lines(tmp_path / "edited", ["j j", *read_lines(path)[1:]])
        message = refusal(call("train", *toy.flags(paused, **{flag: edited})))
        assert "data was" in message and "--params" in message
    assert snapshot(paused) == before


def test_someone_elses_files_are_refused_and_never_removed(toy, tmp_path, unbroken):
    write_lines(tmp_path / "log", ["mine"])
    write_lines(tmp_path / "params.notes", ["mine"])
    assert "log, params.notes" in refusal(call("train", *toy.flags(tmp_path)))
    assert sorted(os.listdir(tmp_path)) == ["log", "params.notes"]
    assert "wrote: log." in refusal(call("train", *toy.flags(tmp_path, overwrite_output=True)))
    (tmp_path / "log").unlink()
    toy.train(tmp_path, overwrite_output=True, max_updates=20, seed=1)
    toy.train(tmp_path, overwrite_output=True)
    assert read_lines(tmp_path / "params.notes") == ["mine"]
    (tmp_path / "params.notes").unlink()
    assert outcome(tmp_path) == unbroken


def test_overwriting_removes_exactly_what_belongs_to_the_old_model(toy, tmp_path):
    folder, imported = (
        tmp_path / "run",
        {"params": FOLDER / "t5", "num_layers": None, **dict.fromkeys(SIZES["transformer"])},
    )
    toy.train(tmp_path / "fresh", max_updates=1)
    toy.train(folder, **imported, max_updates=2, checkpoint_interval=1)
    assert list(folder.glob("original.*"))
    mine = {"original.en", "original.de.partial", "mined.tsv", "params.average.txt", "wandb"}
    for name in mine:
        shutil.copy(toy.source, folder / name)
    shutil.copy(folder / "params.best", folder / "params.average")
    toy.train(folder, source=folder / "original.en", max_updates=1, overwrite_output=True)
    assert set(os.listdir(folder)) == {*os.listdir(tmp_path / "fresh"), *mine}

    before = snapshot(folder)
    mining = {"comparable_source": toy.source, "comparable_target": toy.target}
    assert "would replace" in refusal(call("train", *toy.flags(folder, **mining, overwrite_output=True)))
    assert snapshot(folder) == before


def test_overwriting_leaves_no_copy_of_the_old_weights_to_load_in_the_new_model(toy, paused):
    shutil.copy(paused / "params.best", paused / "good one")
    before = snapshot(paused)
    assert "good one holds weights" in refusal(call("train", *toy.flags(paused, overwrite_output=True)))
    assert snapshot(paused) == before


def test_the_log_says_why_more_updates_leave_the_model_as_it_was(toy, paused):
    before = (paused / "params.best").read_bytes()
    log = call("train", *toy.flags(paused, initial_learning_rate=0.5)).stderr
    assert (paused / "params.best").read_bytes() == before
    assert "stays that of update 8, because the 4 later updates did no better" in log and "--checkpoints 3" in log
    assert "stays that of" not in call("train", *toy.flags(paused.with_name("other"))).stderr


def test_options_that_a_finished_run_is_given_stay(toy, paused):
    toy.train(paused, max_updates=8, keep_last_params=-1)
    toy.train(paused, checkpoint_interval=1, max_updates=20, initial_learning_rate=0.001)
    assert len(list(paused.glob("params.0*"))) == 14


def test_search_settings_that_were_edited_by_hand_stay_until_a_flag_changes_them(toy, paused):
    def beam_after(**flags):
        toy.train(paused, **flags)
        return int(yaml.safe_load(config.read_text())["decoding"]["beam_size"])

    config = paused / "config"
    config.write_text(config.read_text().replace("beam_size: 5", "beam_size: 2"))
    assert [beam_after(), beam_after(decode_beam_size=3), beam_after()] == [2, 3, 3]


def test_overwriting_waits_until_the_new_run_has_passed_its_checks(toy, paused):
    before = snapshot(paused)
    refusal(call("train", *toy.flags(paused, overwrite_output=True, source=toy.val_source)))
    assert snapshot(paused) == before


@pytest.mark.parametrize("compression", [None, "2bit"])
def test_a_gradient_that_is_not_finite_is_skipped_and_counted(toy, tmp_path, monkeypatch, compression):
    weights, backpropagate = [], Replica.backpropagate

    def spoil_the_third(replica, *arguments):
        scores = backpropagate(replica, *arguments)
        if len(weights) == 2:
            replica.gradient[3] = np.nan
        return scores

    monkeypatch.setattr(Replica, "backpropagate", spoil_the_third)
    toy.train(
        tmp_path,
        [lambda trainer: weights.append(params_file.encode(trainer.model.params))],
        threads=2,
        gradient_compression_type=compression,
    )
    assert weights[2] == weights[1] and len(set(weights)) == 11
    assert metrics_of(tmp_path)[-1]["skipped-updates"] == 1


@pytest.mark.parametrize("checkpoint_interval", [2, 100])
def test_divergence_exits_1_with_the_last_good_state(toy, paused, checkpoint_interval):
    before = outcome(paused)
    result = call(
        "train", *toy.flags(paused, initial_learning_rate=1e30, max_updates=50, checkpoint_interval=checkpoint_interval)
    )
    assert result.returncode == 1 and "diverged" in result.stderr
    assert outcome(paused) == before


def test_a_failing_validation_decoder_is_an_error(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("sockeye_lite.inference.native_engine.NativeSearch.run", lambda *_: 1 / 0)
    assert call("train", *toy.flags(tmp_path, decode_and_evaluate=5, optimized_metric="bleu")).returncode == 1
    assert metrics_of(tmp_path) == []


def test_a_short_run_ends_with_its_trained_weights_as_the_best(toy, tmp_path):
    toy.train(tmp_path, max_updates=5, checkpoint_interval=1000)
    np.testing.assert_equal(weights_of(tmp_path, "params.best"), weights_of(tmp_path))
    assert [row["updates"] for row in metrics_of(tmp_path)] == [5]


def test_pruning_keeps_the_last_and_the_best(toy, tmp_path):
    toy.train(tmp_path, checkpoint_interval=1, initial_learning_rate=0.5, keep_last_params="1:3")
    ranked = [row["number"] for row in sorted(metrics_of(tmp_path), key=lambda row: row["perplexity-val"])]
    assert sorted(path.name for path in tmp_path.glob("params.0*")) == [
        f"params.{n:05d}" for n in sorted({*ranked[:3], 12})
    ]
    assert (tmp_path / "params.best").read_bytes() == (tmp_path / f"params.{ranked[0]:05d}").read_bytes()
