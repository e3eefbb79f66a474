import numpy as np
import pytest

from sockeye_lite.model.adapters import adapted_weights
from sockeye_lite.model.weights import Weights
from sockeye_lite.ops.native import bfloat16_is_native
from tests.toy import call, metrics_of, outcome, refusal, weights_of


def test_it_learns_as_float32_does_and_resumes_exactly(toy, tmp_path):
    toy.train(tmp_path / "float32")
    toy.train(tmp_path / "unbroken", dtype="bfloat16")
    toy.train(tmp_path / "resumed", dtype="bfloat16", max_updates=8)
    log = call("train", *toy.flags(tmp_path / "resumed", dtype="bfloat16")).stderr
    assert "Going on after update 8" in log and ("is emulated" in log) != bfloat16_is_native()
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "unbroken") != outcome(tmp_path / "float32")
    exact, rounded = (metrics_of(tmp_path / name)[-1]["perplexity-val"] for name in ("float32", "unbroken"))
    assert rounded == pytest.approx(exact, rel=0.01)
    assert all(each.dtype == np.float32 for each in weights_of(tmp_path / "unbroken").values())


def test_the_reference_operators_refuse_it(toy, tmp_path):
    message = refusal(call("train", *toy.flags(tmp_path / "run", dtype="bfloat16", kernels="reference")))
    assert "--dtype bfloat16 needs the native operators" in message


@pytest.mark.parametrize("decoder", ["transformer", "rnn"])
def test_holding_a_frozen_base_in_bfloat16_changes_no_weight(toy, tmp_path, monkeypatch, decoder):
    toy.train(tmp_path / "parent", decoder=decoder)
    lora = {"params": tmp_path / "parent", "lora_rank": 2, "dtype": "bfloat16", "decode_and_evaluate": 3}
    held = toy.train(tmp_path / "halved", decoder=decoder, **lora).model.weights
    toy.train(tmp_path / "resumed", decoder=decoder, max_updates=8, **lora)
    toy.train(tmp_path / "resumed", decoder=decoder, **lora)
    monkeypatch.setattr(Weights, "halve", lambda _: None)
    whole = toy.train(tmp_path / "whole", decoder=decoder, **lora).model.weights

    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "halved")
    for name in ("params.base", "training_state/params"):
        assert (tmp_path / "halved" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    saved = sum(each.nbytes for each in whole.buffers()) - sum(each.nbytes for each in held.buffers())
    assert saved == 2 * sum(whole[name].size for name in adapted_weights(whole)) > 0


def test_a_run_with_adapters_may_change_its_dtype(toy, tmp_path):
    toy.train(tmp_path / "parent")
    for updates, dtype in enumerate(["float32", "bfloat16", "float32"], 1):
        lora = {"params": tmp_path / "parent", "lora_rank": 2, "dtype": dtype, "max_updates": updates}
        assert toy.train(tmp_path / "child", **lora).progress.updates == updates
