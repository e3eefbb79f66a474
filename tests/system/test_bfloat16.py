import numpy as np
import pytest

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
