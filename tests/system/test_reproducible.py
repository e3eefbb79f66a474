"""No layout that a run resumes on changes a bit. Under --reproducible, nor does the one that it begins on."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from sockeye_lite import train
from sockeye_lite.config.placement import Placement
from sockeye_lite.ops.native import INSTRUCTION_SET_VARIABLE, supported_instruction_sets
from sockeye_lite.training import memory
from tests.pretrained import FOLDER
from tests.system.test_scaling import MPIEXEC, ON_THIS_HOST, SGD, needs_mpi
from tests.toy import ROOT, SIZES, assert_close, call, outcome, refusal, weights_of

RUN = {
    **{"reproducible": True, "batch_size": 3000, "no_bucketing": True, "max_updates": 4, "checkpoint_interval": 2},
    **{"decode_and_evaluate": 5, "decode_beam_size": 2, "gradient_clipping_type": "norm"},
    "max_seq_len": 20,  # an untrained model writes up to the limit
}
PLAIN = {"reproducible": None, "batch_size": 600, "max_updates": 3, "checkpoint_interval": 1}
IMPORTED = {"params": FOLDER / "t5", "num_layers": None, **dict.fromkeys(SIZES["transformer"])}
NATIVE = {  # these call no BLAS
    "transformer": {"transformer_model_size": 40, "transformer_positional_embedding_type": "rotary"},
    "rnn": {"encoder": "rnn", "decoder": "rnn", "rnn_decoder_state_init": "avg"},
    "cnn": {"encoder": "cnn", "decoder": "cnn"},
    "muon": {"optimizer": "muon", "ema_decay": 0.9, "transformer_model_size": 40},
    "sampled softmax": {**IMPORTED, "softmax_samples": 1, "word_dropout": 0.1},
    "lora": {**IMPORTED, "lora_rank": 2},
    "bfloat16": {"dtype": "bfloat16"},
    "lora in bfloat16": {**IMPORTED, "lora_rank": 2, "dtype": "bfloat16"},
    "2bit": {"gradient_compression_type": "2bit"},
    "copy": {"copy": True, "num_words": 7},
    "ensemble": {"ensemble_size": 2},
    "two shards": {"batch_size": 64, "update_interval": 2},
    "empty shards": {"batch_size": 1},
}
CASES = {
    **NATIVE,
    "reference": {"kernels": "reference", "optimizer": "muon", "coverage_loss": 0.1},
    "comparable": {"comparable_threshold": -99, "comparable_interval": 1},
}
LAYOUTS = [{"threads": 2, "device_ids": [0, 1, 2]}, {"threads": 2, "device_ids": [0]}]
TRAIN_ALL = "import json, sys; from sockeye_lite import train; list(map(train.run, json.loads(sys.argv[1])))"


@pytest.fixture(autouse=True)
def a_shard_for_each_core(monkeypatch):
    """The toy's batches would otherwise get two on any machine."""
    monkeypatch.setattr("sockeye_lite.training.distributed.shards._FEWEST_TOKENS", 1)


def options_of(toy, case, folder, plain=False, **more):
    comparable = {"comparable_source": toy.source, "comparable_target": toy.target} if case == "comparable" else {}
    return toy.options(folder / case, **{**RUN, **(PLAIN if plain else {}), **CASES[case], **comparable, **more})


def train_apart(runs, launcher=(), **variables):
    """Makes all runs in one further process or job, which saves starting it for each."""
    command = [*launcher, sys.executable, "-c", TRAIN_ALL, json.dumps(runs, default=str)]
    result = subprocess.run(
        command, env=os.environ | variables, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, timeout=400
    )
    assert result.returncode == 0, result.stderr.decode()


@pytest.fixture(scope="module")
def on_one_thread(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one thread")

    def outcome_of(case):
        if not (folder / case).exists():
            train.run(options_of(toy, case, folder))
        return outcome(folder / case)

    return outcome_of


@pytest.mark.parametrize("case", CASES)
def test_a_run_that_moves_among_threads_and_contexts_has_the_same_bits(toy, tmp_path, on_one_thread, case):
    for updates, layout in zip((2, 4), LAYOUTS, strict=True):
        train.run(options_of(toy, case, tmp_path, **layout, max_updates=updates))
    assert outcome(tmp_path / case) == on_one_thread(case)


@needs_mpi
def test_a_run_that_moves_among_ranks_has_the_same_bits(toy, tmp_path, on_one_thread):
    cases = ("rnn", "sampled softmax", "lora", "2bit", "ensemble", "empty shards", "copy", "comparable")
    for ranks, updates, layout in ((3, 2, {}), (2, 4, {"threads": 2})):
        runs = [options_of(toy, case, tmp_path, **layout, max_updates=updates) for case in cases]
        train_apart(runs, [MPIEXEC, *ON_THIS_HOST, "-n", str(ranks)])
    assert [case for case in cases if outcome(tmp_path / case) != on_one_thread(case)] == []


@pytest.mark.parametrize("case", CASES)
def test_by_default_a_run_keeps_the_bits_of_the_layout_that_it_began_on(toy, tmp_path, case):
    train.run(options_of(toy, case, tmp_path / "unbroken", plain=True, threads=4))
    for updates, layout in ((1, {"threads": 4}), (2, {"threads": 3}), (3, {"threads": 2, "device_ids": [0]})):
        train.run(options_of(toy, case, tmp_path, plain=True, max_updates=updates, **layout))
    assert outcome(tmp_path / case) == outcome(tmp_path / "unbroken" / case)


@pytest.mark.parametrize(
    ("begun", "resumed"),
    [
        ({"threads": 1}, {"threads": 3}),
        ({"threads": 1, "device_ids": [0]}, {"threads": 2}),
        ({"threads": 2, "device_ids": [0]}, {"threads": 1}),
        ({"threads": 2, "device_ids": [0], "ensemble_size": 2}, {"threads": 2, "device_ids": [0, 1]}),
        ({"threads": 1, "ensemble_size": 2}, {"threads": 4}),
        ({"threads": 5, "kvstore": "local"}, {"threads": 2}),
    ],
    ids=str,
)
def test_it_keeps_them_whatever_that_layout_was(toy, tmp_path, begun, resumed):
    for folder, updates, layout in (("unbroken", 3, begun), ("broken", 1, begun), ("broken", 3, resumed)):
        train.run(options_of(toy, "reference", tmp_path / folder, plain=True, max_updates=updates, **layout))
    assert outcome(tmp_path / "broken" / "reference") == outcome(tmp_path / "unbroken" / "reference")


def test_a_run_that_gets_more_cores_uses_them_only_if_it_is_asked_to(toy, tmp_path, monkeypatch):
    def train_on(cores, updates, **more):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores))
        monkeypatch.setattr("sockeye_lite.core.workers.cgroup_quotas", lambda *_: [])
        return call("train", *toy.flags(tmp_path, threads=None, max_updates=updates, **more)).stderr

    assert "Contexts: cpu(0), cpu(1), each" in train_on(2, 1)
    kept = train_on(3, 2)
    assert "Contexts: cpu(0), cpu(1), each" in kept and "--reshard" in kept
    for log in (train_on(3, 3, reshard=True), train_on(3, 4)):
        assert "cpu(2), each" in log and "warning" not in log


def test_an_older_state_keeps_the_layout_that_its_flags_show(toy, tmp_path, monkeypatch):
    toy.train(tmp_path / "unbroken", threads=3)
    with monkeypatch.context() as patch:
        patch.setattr(Placement, "record", lambda _: {"layout": None, "memory": None})
        toy.train(tmp_path / "broken", threads=3, max_updates=4)
    toy.train(tmp_path / "broken", threads=2)
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


@needs_mpi
def test_by_default_a_job_keeps_its_bits_on_other_ranks(toy, tmp_path):
    cases = ("transformer", "2bit", "ensemble", "copy")

    def runs(folder, updates, threads):
        return [
            options_of(toy, case, tmp_path / folder, plain=True, max_updates=updates, threads=threads) for case in cases
        ]

    def job(ranks, *each):
        train_apart([run for some in each for run in some], [MPIEXEC, *ON_THIS_HOST, "-n", str(ranks)])

    list(map(train.run, runs("alone", 3, 2) + runs("joined", 1, 2)))
    job(3, runs("job", 3, 2), runs("moved", 1, 2))
    job(2, runs("moved", 2, 3), runs("joined", 3, 1))
    list(map(train.run, runs("moved", 3, 4)))
    for broken, unbroken in (("moved", "job"), ("joined", "alone")):
        assert [
            case for case in cases if outcome(tmp_path / broken / case) != outcome(tmp_path / unbroken / case)
        ] == []


@pytest.mark.skipif("avx512" not in supported_instruction_sets(), reason="this processor has no AVX-512")
def test_avx2_has_the_bits_of_avx512(toy, tmp_path, on_one_thread):
    dispatched = np._core._multiarray_umath.__cpu_dispatch__
    as_on_avx2 = {
        INSTRUCTION_SET_VARIABLE: "avx2",
        "OPENBLAS_CORETYPE": "Haswell",
        "NPY_DISABLE_CPU_FEATURES": " ".join(name for name in dispatched if name.startswith(("AVX512", "X86_V4"))),
    }
    train_apart([options_of(toy, case, tmp_path) for case in NATIVE], **as_on_avx2)
    assert [case for case in NATIVE if outcome(tmp_path / case) != on_one_thread(case)] == []


def test_it_changes_only_the_rounding(toy, tmp_path):
    for name, reproducible in (("plain", None), ("fixed", True)):
        toy.train(tmp_path / name, **{**RUN, **SGD, "reproducible": reproducible})
    assert_close(weights_of(tmp_path / "plain"), weights_of(tmp_path / "fixed"), 1e-5)
    assert outcome(tmp_path / "plain") != outcome(tmp_path / "fixed")


def test_a_resume_with_kernels_that_round_differently_says_so(toy, tmp_path):
    def train_until(updates, **more):
        return call("train", *toy.flags(tmp_path / "run", reproducible=True, max_updates=updates, **more)).stderr

    assert "round differently" not in train_until(1) + train_until(2)
    best = supported_instruction_sets()[0]
    assert f"with {best} and with the reference operators on {best}" in train_until(3, kernels="reference")


def test_a_run_that_would_need_smaller_passes_is_refused(toy, tmp_path, monkeypatch):
    peak = toy.train(tmp_path / "roomy", **RUN).model.memory.peak
    monkeypatch.setattr(memory, "memory_limit", lambda _: (peak - 1000, "this machine has"))
    assert "no --reproducible" in refusal(call("train", *toy.flags(tmp_path / "tight", **RUN)))
