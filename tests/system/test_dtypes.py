"""Training with products in fewer bits."""

import os

import numpy as np
import pytest
import yaml

from sockeye_lite.model.adapters import adapted_weights
from sockeye_lite.model.weights import Weights
from sockeye_lite.ops.native import INSTRUCTION_SET_VARIABLE, bfloat16_is_native, supported_instruction_sets
from tests.toy import call, metrics_of, outcome, refusal, spawn, weights_of

dtypes = pytest.mark.parametrize("dtype", ["int16", "bfloat16"])


def dtype_of(folder):
    return yaml.safe_load((folder / "args.yaml").read_text())["dtype"]


@dtypes
def test_it_learns_as_float32_does_and_resumes_exactly(toy, tmp_path, dtype):
    toy.train(tmp_path / "float32", dtype="float32")
    toy.train(tmp_path / "unbroken", dtype=dtype)
    toy.train(tmp_path / "resumed", dtype=dtype, max_updates=8)
    log = call("train", *toy.flags(tmp_path / "resumed")).stderr
    assert "Going on after update 8" in log
    assert ("is emulated" in log) == (dtype == "bfloat16" and not bfloat16_is_native())
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "unbroken") != outcome(tmp_path / "float32")
    exact, rounded = (metrics_of(tmp_path / name)[-1]["perplexity-val"] for name in ("float32", "unbroken"))
    assert rounded == pytest.approx(exact, rel=0.001 if dtype == "int16" else 0.01)
    assert all(each.dtype == np.float32 for each in weights_of(tmp_path / "unbroken").values())


def test_the_default_follows_the_kernels_and_a_stored_run_keeps_its_own(toy, tmp_path):
    for name, options in {"new": {}, "reference": {"kernels": "reference"}, "old": {"dtype": "float32"}}.items():
        toy.train(tmp_path / name, max_updates=1, **options)
    toy.train(tmp_path / "old", max_updates=2)
    assert [dtype_of(tmp_path / name) for name in ("new", "reference", "old")] == ["int16", "float32", "float32"]


@pytest.mark.skipif("avx2" not in supported_instruction_sets(), reason="needs AVX2")
def test_a_run_moves_between_instruction_sets(toy, tmp_path):
    options = {"optimizer": "muon", "transformer_model_size": 64, "transformer_feed_forward_num_hidden": 600}
    toy.train(tmp_path / "unbroken", **options)
    for updates, vnni in ((4, "0"), (8, "1")):
        environment = {**os.environ, INSTRUCTION_SET_VARIABLE: "avx2", "SOCKEYE_LITE_VNNI": vnni}
        assert (
            spawn("train", *toy.flags(tmp_path / "moved", max_updates=updates, **options), env=environment).returncode
            == 0
        )
    toy.train(tmp_path / "moved", **options)
    assert outcome(tmp_path / "moved") == outcome(tmp_path / "unbroken")


@pytest.mark.parametrize("decoder", ["transformer", "rnn", "cnn"])
def test_spare_cores_become_threads_and_change_no_bit(toy, tmp_path, monkeypatch, caplog, decoder):
    monkeypatch.setattr("sockeye_lite.training.distributed.shards._THREAD_WORK", 1)
    with caplog.at_level("INFO"):
        for threads in (2, 7):
            toy.train(tmp_path / str(threads), threads=threads, encoder=decoder, decoder=decoder, batch_size=400)
    assert "Contexts: cpu(0), cpu(1), each with 3 thread(s)" in caplog.text
    assert outcome(tmp_path / "2") == outcome(tmp_path / "7")


@dtypes
def test_the_reference_operators_refuse_it(toy, tmp_path, dtype):
    message = refusal(call("train", *toy.flags(tmp_path / "run", dtype=dtype, kernels="reference")))
    assert f"--dtype {dtype} needs the native operators" in message


@pytest.mark.parametrize("decoder", ["transformer", "rnn"])
def test_a_frozen_base_is_held_in_half_the_memory_and_saved_whole(toy, tmp_path, monkeypatch, decoder):
    toy.train(tmp_path / "parent", decoder=decoder)
    lora = {"params": tmp_path / "parent", "lora_rank": 2, "decode_and_evaluate": 3}
    held = toy.train(tmp_path / "halved", decoder=decoder, **lora).model.weights
    toy.train(tmp_path / "resumed", decoder=decoder, max_updates=8, **lora)
    toy.train(tmp_path / "resumed", decoder=decoder, **lora)
    monkeypatch.setattr(Weights, "halve", lambda _: None)
    whole = toy.train(tmp_path / "whole", decoder=decoder, **lora).model.weights

    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "halved")
    assert (tmp_path / "halved/params.base").read_bytes() == (tmp_path / "whole/params.base").read_bytes()
    rounded, exact = (metrics_of(tmp_path / name)[-1]["perplexity-val"] for name in ("halved", "whole"))
    assert rounded == pytest.approx(exact, rel=1e-3)
    saved = sum(each.nbytes for each in whole.buffers()) - sum(each.nbytes for each in held.buffers())
    assert saved == 2 * sum(whole[name].size for name in adapted_weights(whole)) > 0


def test_a_run_with_adapters_may_change_its_dtype(toy, tmp_path):
    toy.train(tmp_path / "parent")
    for updates, dtype in enumerate(["float32", "int16", "bfloat16", "float32"], 1):
        lora = {"params": tmp_path / "parent", "lora_rank": 2, "dtype": dtype, "max_updates": updates}
        assert toy.train(tmp_path / "child", **lora).progress.updates == updates
