"""This checkout trains and translates as another does, bit for bit. Run it on a change that should alter no result."""

import signal

import pytest

from benchmarks.harness.bench import NATIVE
from benchmarks.harness.processes import ROOT, Process, measure, ours, send_signal
from tests.toy import metrics_of, read_lines, weights_of

RUN = ("--max-updates", 150, "--checkpoint-interval", 50)


def training(checkout, multi30k, preset, folder):
    data = [*multi30k.training("tok"), *multi30k.validation("tok")]
    return ours("train", "--config", preset, *NATIVE, *RUN, *data, "-o", folder, checkout=checkout)


def results(checkout, multi30k, preset, folder):
    measure(training(checkout, multi30k, preset, folder))
    files = ["-m", folder, "-i", multi30k.files("val", "tok")[0], "-o", folder.with_suffix(".de")]
    search = ["--output-type", "translation_with_score", "--text-handling", "no"]
    measure(ours("translate", *files, *search, checkout=checkout))
    weights = {
        (file, name): array.tobytes()
        for file in (*(path.name for path in folder.glob("params.*")), "training_state/params")
        for name, array in weights_of(folder, file).items()
    }
    return weights, metrics_of(folder), read_lines(folder.with_suffix(".de"))


@pytest.mark.parametrize("preset", ["quick", "rnn", "convs2s"])
def test_a_run_has_the_same_bits(other_checkout, multi30k, tmp_path, preset):
    theirs = results(other_checkout, multi30k, preset, tmp_path / "theirs")
    assert results(ROOT, multi30k, preset, tmp_path / "ours") == theirs


def test_a_run_that_the_other_began_ends_with_the_same_bits(other_checkout, multi30k, tmp_path):
    with Process(training(other_checkout, multi30k, "quick", tmp_path / "moved")) as process:
        process.wait_for(r"^Checkpoint 1 ")
        send_signal(process.family(), signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM
    theirs = results(other_checkout, multi30k, "quick", tmp_path / "theirs")
    assert results(ROOT, multi30k, "quick", tmp_path / "moved") == theirs
