"""The extension `tensorboard`, as TensorBoard's own readers see it."""

import os
import signal
import sys

import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.plugin_util import markdown_to_safe_html

from sockeye_lite.train import run
from sockeye_lite.training import Extension
from tests.toy import call, metrics_of, refusal, snapshot, spawn, weights_of, write_lines

RUN = {"tensorboard_histogram_interval": 6, "validate_first": True}
KILLER = """
import os, signal
from sockeye_lite.training import EXTENSIONS, Extension

@EXTENSIONS.register("killer")
class Killer(Extension):
    priority = 50  # after the events are written, and before the state is

    @property
    def trigger(self):
        return lambda trainer: str(trainer.progress.updates) == os.environ["KILL_AT"]

    def __call__(self, trainer):
        if os.environ["FLUSHED"]:
            trainer.state_dict()
        os.kill(os.getpid(), signal.SIGKILL)
"""


def read(folder):
    return event_accumulator.EventAccumulator(str(folder / "tensorboard"), {"histograms": 0}).Reload()


def plugin_reader(folder):
    return plugin_event_accumulator.EventAccumulator(str(folder / "tensorboard"))


def steps_by_tag(reader):
    return {tag: [event.step for event in reader.Tensors(tag)] for tag in reader.Reload().Tags()["tensors"]}


def scalars(folder):
    events = read(folder)
    tags = [tag for tag in events.Tags()["scalars"] if "time" not in tag and "second" not in tag]
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in tags}


class TerminateEveryFifthUpdate(Extension):
    def __call__(self, trainer):
        if trainer.progress.updates % 5 == 4:
            os.kill(os.getpid(), signal.SIGTERM)


def train(toy, folder, *extensions, **overrides):
    return run({**toy.options(folder, **RUN, **overrides), "extensions": ["tensorboard"]}, extensions=extensions)


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tensorboard") / "model"
    train(toy, folder)
    return folder


def test_events_hold_what_the_run_did(toy, tmp_path):
    steps = []

    class Listener(Extension):
        def __call__(self, trainer):
            trainer.report({"doubled": 2 * trainer.progress.updates})
            steps.append(trainer.step)

    train(toy, tmp_path, Listener(), dashboard_interval=3)
    found, step, weights = scalars(tmp_path), steps[-1], weights_of(tmp_path)["output.weight"]
    assert [update for update, _ in found["update/loss"]] == [3, 6, 9, 12]
    assert found["checkpoint/doubled"] == [(4, 8), (8, 16), (12, 24)]
    expected = {
        "update/loss": step.loss / step.tokens,
        "update/learning-rate": 0.003,
        "update/gradient-norm": step.gradient_norm,
        "update/batch-tokens": step.tokens,
        "update/batch-sentences": step.sentences,
        "checkpoint/perplexity-val": metrics_of(tmp_path)[-1]["perplexity-val"],
        "parameter-deviation/output.weight": weights.std(),
    }
    assert {tag: found[tag][-1][1] for tag in expected} == pytest.approx(expected, rel=1e-5)
    first, last = read(tmp_path).Histograms("parameter/output.weight")
    assert (first.step, last.step) == (6, 12)
    assert (sum(last.histogram_value.bucket), last.histogram_value.max) == (weights.size, weights.max())


def test_samples_stay_text(toy, tmp_path):
    text = write_lines(tmp_path / "text", ["<b>a</b> *b* \r![c](d) ```"])
    train(toy, tmp_path / "model", validation_source=text, validation_target=text, decode_and_evaluate=1, max_updates=1)
    event = read(tmp_path / "model").Tensors("samples/text_summary")[-1]
    page = markdown_to_safe_html(event.tensor_proto.string_val[0])
    assert "&lt;b&gt;a&lt;/b&gt; *b*" in page
    assert "![c](d) ```" in page


def test_stops_neither_double_nor_lose_a_step(toy, tmp_path, unbroken):
    while not train(toy, tmp_path, TerminateEveryFifthUpdate()).finished:
        pass
    assert len(list((tmp_path / "tensorboard").iterdir())) == 3
    assert scalars(tmp_path) == scalars(unbroken)
    assert steps_by_tag(plugin_reader(tmp_path)) == steps_by_tag(plugin_reader(unbroken))

    before = snapshot(tmp_path / "tensorboard")
    train(toy, tmp_path)
    assert snapshot(tmp_path / "tensorboard") == before


def test_kills_neither_double_nor_lose_a_step(toy, tmp_path, unbroken):
    folder, plugin = tmp_path / "model", write_lines(tmp_path / "killer.py", [KILLER])
    flags = [*toy.flags(folder, **RUN), "--plugin", plugin, "--extensions", "tensorboard", "killer"]

    def kill(update, flushed):
        environment = {**os.environ, "KILL_AT": str(update), "FLUSHED": "yes" * flushed}
        assert spawn("train", *flags, env=environment).returncode == -signal.SIGKILL

    kill(0, flushed=True)
    kill(5, flushed=False)
    left_open = plugin_reader(folder)
    kill(8, flushed=True)
    assert steps_by_tag(left_open)["update/loss"] == list(range(1, 9))  # the state is that of update 4
    train(toy, folder)
    assert scalars(folder) == scalars(unbroken)
    assert steps_by_tag(plugin_reader(folder)) == steps_by_tag(left_open) == steps_by_tag(plugin_reader(unbroken))


def test_missing_extra_is_refused_before_training(toy, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX.summary", None)
    assert "[tensorboard]" in refusal(call("train", *toy.flags(tmp_path / "model"), "--extensions", "tensorboard"))
    assert not (tmp_path / "model").exists()
