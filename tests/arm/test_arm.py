"""The Arm wheel under qemu gives the bits of this x86 checkout. `make test-arm` sets it up."""

import json
import os
import re
import subprocess

import pytest

from sockeye_lite import train
from tests.serving import Client
from tests.system.test_reproducible import NATIVE, RUN, TRAIN_ALL
from tests.toy import ROOT, call, outcome, read_lines, write_lines

PYTHON = ROOT / ".venv-arm" / "python"
WIDE = {"transformer_model_size": 72, "transformer_feed_forward_num_hidden": 600}  # with edges, and several spans
CASES = {
    **NATIVE,
    "wide": {**WIDE, "optimizer": "muon", "softmax_samples": 2, "softmax_sampling": "frequency"},
    "transducer": {"transducer": True, "copy": True, "encoder": "rnn", "decoder": "cnn"},
}


def on_arm(*arguments, cpu="neoverse-n1"):
    result = subprocess.run(
        [PYTHON, *map(str, arguments)], env=os.environ | {"QEMU_CPU": cpu}, capture_output=True, text=True, timeout=3000
    )
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_a_run_that_moves_to_arm_and_back_has_the_same_bits(toy, tmp_path, dtype):
    def runs(folder, updates):
        run = {**RUN, "reproducible": None, "batch_size": 300, "dtype": dtype, "max_updates": updates}
        return [toy.options(tmp_path / folder / name, **(run | case)) for name, case in CASES.items()]

    list(map(train.run, runs("unbroken", 6) + runs("moved", 2)))
    log = on_arm("-c", TRAIN_ALL, json.dumps(runs("moved", 4), default=str)).stderr
    list(map(train.run, runs("moved", 6)))
    assert "round differently" not in log
    assert [name for name in CASES if outcome(tmp_path / "moved" / name) != outcome(tmp_path / "unbroken" / name)] == []


@pytest.mark.parametrize("task", ["words", "sentences"])
def test_a_run_of_auto_that_begins_on_arm_has_the_same_bits(toy, tmp_path, task):
    spell = (lambda line: line.replace(" ", "")) if task == "words" else lambda line: re.sub(r"\w", r"\g<0>" * 9, line)
    files = [write_lines(tmp_path / each.name, map(spell, read_lines(each)[:400])) for each in (toy.source, toy.target)]
    flags = ["-s", files[0], "-t", files[1], "--max-updates", 6, "--threads", 2]
    assert call("train", *flags, "-o", tmp_path / "x86").returncode == 0
    assert "built for neon" in on_arm("-m", "sockeye_lite.cli.train", *flags, "-o", tmp_path / "arm").stderr
    assert outcome(tmp_path / "arm") == outcome(tmp_path / "x86")


@pytest.mark.parametrize(
    ("cpu", "dtype"), [("neoverse-n1", "float32"), ("neoverse-n1", "int8"), ("cortex-a72", "int8")]
)
def test_translations_and_scores_are_the_same_with_and_without_dot_products(toy, reverser, cpu, dtype):
    flags = ["-m", reverser, "-i", toy.val_source, "--dtype", dtype, "--output-type", "translation_with_score"]
    expected = call("translate", *flags).stdout
    assert len(expected.splitlines()) == len(read_lines(toy.val_source))
    assert on_arm("-m", "sockeye_lite.cli.translate", *flags, cpu=cpu).stdout == expected


def test_it_serves(reverser):
    command = [PYTHON, "-m", "sockeye_lite.cli.serve", "-m", reverser, "--port", "0"]
    with subprocess.Popen([*command, "--source-lang", "en", "--target-lang", "de"], stderr=subprocess.PIPE) as server:
        try:
            port = next(found[1] for line in server.stderr if (found := re.search(rb"127\.0\.0\.1:(\d+)", line)))
            assert Client(int(port)).translate("a b c") == "c b a"
        finally:
            server.terminate()
