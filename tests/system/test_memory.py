"""Batches that are split to fit the memory. The limits are made up, and lie between two estimates."""

import pytest

from sockeye_lite.model.replica import Replica
from sockeye_lite.training import memory
from tests.contracts.test_exact_resume import TerminateAfterThreeUpdates
from tests.toy import assert_close, call, outcome, refusal, snapshot, weights_of

RUN = {"batch_size": 1000, "max_updates": 5, "optimizer": "sgd", "dtype": "float32"}
PLENTY = 10**12


@pytest.fixture
def limit(monkeypatch):
    return lambda size: monkeypatch.setattr(memory, "memory_limit", lambda _: (size, "the machine has"))


@pytest.fixture
def passes(monkeypatch):
    """The number of passes in each update."""
    counts, backpropagate = [], Replica.backpropagate

    def counting(replica, feeds, smoothing):
        counts.append(len(feeds))
        return backpropagate(replica, feeds, smoothing)

    monkeypatch.setattr(Replica, "backpropagate", counting)
    return counts


@pytest.fixture(scope="module")
def whole(toy, tmp_path_factory):
    """The folder of a run in whole batches, and a limit that is 2 MB short of its estimate."""
    folder = tmp_path_factory.mktemp("whole")
    return folder, int(toy.train(folder, **RUN).model.memory.peak) - 2 * 10**6


def test_a_split_changes_only_the_rounding(toy, whole, tmp_path, limit, passes):
    limit(whole[1])
    result = call("train", *toy.flags(tmp_path, **RUN))
    assert result.returncode == 0 and "split into smaller passes" in result.stderr
    assert min(passes) > 1
    assert_close(weights_of(whole[0]), weights_of(tmp_path), 1e-4)


def test_a_run_that_just_fits_is_not_split(toy, whole, tmp_path, limit):
    limit(whole[1] + 2 * 10**6 + 1)
    toy.train(tmp_path, **RUN)
    assert outcome(tmp_path) == outcome(whole[0])


def test_a_run_keeps_its_split_on_a_larger_machine(toy, whole, tmp_path, limit):
    limit(whole[1])
    toy.train(tmp_path / "unbroken", **RUN)
    assert not toy.train(tmp_path / "broken", [TerminateAfterThreeUpdates()], **RUN).finished
    limit(PLENTY)
    toy.train(tmp_path / "broken", **RUN)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken") != outcome(whole[0])


def test_a_run_is_not_split_further_on_a_smaller_machine(toy, whole, tmp_path, limit):
    toy.train(tmp_path, [TerminateAfterThreeUpdates()], **RUN)
    limit(whole[1])
    before = snapshot(tmp_path)
    assert "Smaller passes would change its result" in refusal(call("train", *toy.flags(tmp_path, **RUN)))
    assert snapshot(tmp_path) == before
    assert toy.train(tmp_path, **RUN, reshard=True).finished


def test_a_run_keeps_its_split_on_fewer_cores(toy, tmp_path, limit, passes):
    limit(toy.train(tmp_path / "whole", **RUN, threads=3).model.memory.peak - 10**6)
    toy.train(tmp_path / "unbroken", **RUN, threads=3)
    toy.train(tmp_path / "broken", [TerminateAfterThreeUpdates()], **RUN, threads=3)
    toy.train(tmp_path / "broken", **RUN, threads=1)
    assert passes[-1] > 1 and outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_adapters_fit_where_the_whole_model_does_not(toy, tmp_path, limit):
    run = {"transformer_model_size": 256, "max_updates": 1, "threads": 2}
    limit(toy.train(tmp_path / "parent", **run).model.memory.peak - 7 * 10**6)
    flags = toy.flags(tmp_path / "child", params=tmp_path / "parent", **run)
    message = refusal(call("train", *flags))
    assert all(flag in message for flag in ("--lora-rank", "--threads", "--optimizer"))
    assert call("train", *flags, "--lora-rank", 4).returncode == 0
