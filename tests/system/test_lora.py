"""Fine-tuning with low-rank adapters, through the commands."""

import shutil
import signal
import subprocess

import numpy as np
import pytest

from sockeye_lite.core import safe_yaml
from sockeye_lite.formats import load_model
from sockeye_lite.inference import Translator
from sockeye_lite.model import parameters
from sockeye_lite.model.adapters import adapter_parts, is_adapter
from tests.contracts.test_exact_resume import TerminateAfterThreeUpdates
from tests.system.test_crashes import Wrecks, before_each_file_operation
from tests.toy import (
    ROOT,
    as_flags,
    assert_close,
    call,
    command_line,
    metrics_of,
    outcome,
    read_lines,
    refusal,
    snapshot,
    weights_of,
)

ARCHITECTURES = {
    "transformer": {"transformer_feed_forward_gated": True, "transformer_attention_bias": True},
    "rnn": {"encoder": "rnn", "decoder": "rnn"},
    "cnn": {"encoder": "cnn", "decoder": "cnn"},
}
T5 = ROOT / "tests/fixtures/pretrained/t5"
LORA = {"lora_rank": 3, "lora_alpha": 5, "initial_learning_rate": 0.01}


@pytest.fixture(scope="module")
def parents(toy, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in ARCHITECTURES}
    for name, folder in folders.items():
        toy.train(folder, max_updates=20, checkpoint_interval=20, **ARCHITECTURES[name])
    return folders


@pytest.fixture(scope="module")
def parent(parents):
    return parents["transformer"]


@pytest.fixture(scope="module")
def trained_child(toy, parent, tmp_path_factory):
    toy.train(folder := tmp_path_factory.mktemp("child"), params=parent, **LORA)
    return folder


@pytest.fixture
def child(trained_child, tmp_path):
    return shutil.copytree(trained_child, tmp_path / "child")


def scores(toy, model):
    return Translator([model], threads=1).score(read_lines(toy.val_source), read_lines(toy.val_target))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_child_starts_as_its_parent_and_learns_in_its_adapters_alone(toy, parents, tmp_path, architecture):
    parent = parents[architecture]
    toy.train(tmp_path, params=parent, validate_first=True, **ARCHITECTURES[architecture], **LORA)
    first, *_, last = (row["perplexity-val"] for row in metrics_of(tmp_path))
    assert first == pytest.approx(metrics_of(parent)[-1]["perplexity-val"], rel=1e-4)
    assert last < first

    np.testing.assert_equal(weights_of(tmp_path, "params.base"), weights_of(parent))
    for name in ("params.00003", "params.best", "training_state/params"):
        assert all(is_adapter(each) and array.any() for each, array in weights_of(tmp_path, name).items())
    merged, unmerged = load_model(tmp_path), load_model(tmp_path, merge=False)
    assert merged.config == load_model(parent).config
    np.testing.assert_allclose(scores(toy, merged), scores(toy, unmerged), rtol=1e-5)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_native_and_reference_operators_and_two_contexts_agree(toy, parents, tmp_path, architecture):
    # More rows than one block of the native backward pass has.
    run = {"dropout": 0, "optimizer": "sgd", "max_updates": 3, "batch_size": 700, **ARCHITECTURES[architecture], **LORA}
    for name, way in {"native": {}, "reference": {"kernels": "reference"}, "contexts": {"threads": 2}}.items():
        toy.train(tmp_path / name, params=parents[architecture], **run, **way, dtype="float32")
        assert_close(weights_of(tmp_path / "native"), weights_of(tmp_path / name), 1e-3)


def test_each_projection_has_an_adapter_of_its_own_with_the_arithmetic_of_peft(child):
    merged, unmerged = load_model(child).weights, load_model(child, merge=False).weights
    counts = {"self_attention.qkv": 3, "cross_attention.key_value": 2, "ffn.up": 2, "ffn.down": 1}
    for layer, count in counts.items():
        name = f"decoder.layers.0.{layer}.weight"
        changes = np.split(merged[name] - unmerged[name], count)
        for change, (a, b) in zip(changes, adapter_parts(unmerged, name), strict=True):
            assert len(a) == 3
            np.testing.assert_allclose(change, 5 / 3 * b @ a, atol=1e-6)
        assert np.linalg.matrix_rank(np.concatenate(changes), tol=1e-5) == 3 * count


@pytest.mark.parametrize(
    "case",
    [
        {"optimizer": "muon", "weight_decay": 0.1},
        {"ema_decay": 0.9, "decode_and_evaluate": 5},
        {"gradient_compression_type": "2bit", "threads": 2},
        {"freeze": ["^encoder", "lora_a"], "softmax_samples": 1},
        {"kernels": "reference"},
    ],
    ids=lambda case: next(iter(case)),
)
def test_an_interrupted_run_ends_the_same_without_its_parent(toy, parent, tmp_path, case):
    copy, broken = shutil.copytree(parent, tmp_path / "parent"), tmp_path / "broken"
    toy.train(tmp_path / "unbroken", params=copy, **LORA, **case)
    assert not toy.train(broken, [TerminateAfterThreeUpdates()], params=copy, **LORA, **case).finished
    shutil.rmtree(copy)
    written = (broken / "params.base").stat().st_mtime_ns
    while not toy.train(broken, [TerminateAfterThreeUpdates()], params=copy, **LORA, **case).finished:
        pass
    assert outcome(broken) == outcome(tmp_path / "unbroken")
    assert (broken / "params.base").stat().st_mtime_ns == written


def test_a_kill_around_any_file_operation_changes_nothing(toy, parent, tmp_path):
    run, wrecks = {"params": parent, "max_updates": 1, **LORA}, Wrecks(tmp_path)
    with before_each_file_operation(lambda: wrecks.keep(tmp_path / "run")):
        toy.train(tmp_path / "run", **run)
    assert any((folder / "params.base.partial").exists() for folder in wrecks.waiting)
    for folder in wrecks.waiting:
        if (folder / "metrics").exists():  # the first state is saved, and all that follows is as without adapters
            continue
        toy.train(folder, **run)
        assert outcome(folder) == outcome(tmp_path / "run"), folder


@pytest.mark.parametrize("rank", [None, 2])
def test_real_signals_do_not_change_the_fine_tuning_of_an_imported_model(toy, tmp_path, rank):
    def flags(name):
        data = {"source": toy.source, "target": toy.target, "validation_split": 10, "decode_and_evaluate": 0}
        run = {"max_updates": 40, "checkpoint_interval": 10, "batch_size": 128, "save_interval": 0, "threads": 1}
        adapters = {"lora_rank": rank} if rank else {}
        return as_flags({"params": T5, "output": tmp_path / name, "optimizer": "adamw", **data, **run, **adapters})

    assert call("train", *flags("unbroken")).returncode == 0
    for number, update in ((signal.SIGKILL, 5), (signal.SIGTERM, 19)):
        with subprocess.Popen(command_line("train", *flags("broken")), stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if f"Saved the state of update {update} " in line)
            process.send_signal(number)
            process.communicate(timeout=120)
        assert process.returncode in (-number, 128 + number)
    assert call("train", *flags("broken")).returncode == 0
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


def test_freezing_applies_to_the_adapters(toy, parent, tmp_path):
    toy.train(tmp_path, params=parent, freeze=["^encoder"], **LORA)
    moved = {name for name, array in weights_of(tmp_path).items() if name.endswith("lora_b") and array.any()}
    assert {name.partition(".")[0] for name in moved} == {"decoder"}


@pytest.mark.parametrize("rank", [None, 2])
def test_a_child_is_an_ordinary_parent(toy, child, tmp_path, rank):
    toy.train(tmp_path / "next", params=child, lora_rank=rank, validate_first=True, max_updates=1)
    best = min(row["perplexity-val"] for row in metrics_of(child))
    assert metrics_of(tmp_path / "next")[0]["perplexity-val"] == pytest.approx(best, rel=1e-5)
    assert (tmp_path / "next/params.base").exists() == bool(rank)


def test_a_bare_params_file_can_be_the_parent(toy, parent, child, tmp_path):
    bare = shutil.copy(parent / "params.best", tmp_path / "bare")
    toy.train(tmp_path / "run", params=bare, **ARCHITECTURES["transformer"], **LORA)
    assert outcome(tmp_path / "run") == outcome(child)


def test_averaging_and_exporting(toy, child, tmp_path):
    assert call("average", child, "-n", 2, "-o", child / "params.average").returncode == 0
    flags = ("-m", child / "params.average", "--format", "sockeye-lite", "-o", tmp_path / "merged")
    assert call("export", *flags).returncode == 0
    assert not any(map(is_adapter, weights_of(tmp_path / "merged", "params.best")))
    assert "lora_rank" not in safe_yaml.load_mapping(tmp_path / "merged/config")["model"]
    assert scores(toy, load_model(tmp_path / "merged")) == scores(toy, load_model(child / "params.average"))

    assert "a name that runs use" in refusal(call("average", child, "-n", 2, "-o", child / "params.base"))
    moved = shutil.move(child / "params.average", tmp_path / "alone")
    assert "holds only adapters" in refusal(call("train", *toy.flags(tmp_path / "run", params=moved)))


@pytest.mark.parametrize("fault", ["missing", "damaged", "another model's"])
def test_a_wrong_base_is_refused(toy, parent, child, fault):
    base = child / "params.base"
    if fault == "missing":
        base.unlink()
    elif fault == "damaged":
        base.write_bytes(base.read_bytes()[:-1])
    else:
        toy.train(child.with_name("other"), params=parent, max_updates=1)
        shutil.copy(child.with_name("other") / "params.best", base)
    before = snapshot(child)
    resuming = call("train", *toy.flags(child, params=parent, max_updates=13, **LORA))
    for result in (resuming, call("translate", "-m", child, "-i", toy.val_source)):
        assert f"{base} is {fault}" in refusal(result)
    assert snapshot(child) == before


def test_what_would_stay_random_is_refused(toy, parent, tmp_path):
    for changes, cause in (
        ({"params": None}, "Name that model with --params"),
        ({"allow_missing_params": True}, "--allow-missing-params adds"),
        ({"freeze": ["lora"]}, "no parameter to train"),
    ):
        assert cause in refusal(call("train", *toy.flags(tmp_path / "run", **{"params": parent, **LORA, **changes})))
        assert not (tmp_path / "run").exists()


def test_the_rank_cannot_change_on_resume(toy, parent, child):
    assert "--lora-rank was 3 and is now 4" in refusal(call("train", *toy.flags(child, params=parent, lora_rank=4)))


def test_only_the_adapters_draw_initial_values(toy, parent, tmp_path, monkeypatch):
    drawn, draw = [], parameters.initial_value
    monkeypatch.setattr(parameters, "initial_value", lambda each, *rest: drawn.append(each.name) or draw(each, *rest))
    for updates in (1, 2):
        toy.train(tmp_path, params=parent, max_updates=updates, **LORA)
        assert sorted(drawn) == sorted(weights_of(tmp_path))
