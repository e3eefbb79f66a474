"""How flags, config files, presets and the options of a resumed run combine."""

import os
import shutil

import pytest
import yaml

from sockeye_lite import train
from sockeye_lite.config import layers
from sockeye_lite.training import EXTENSIONS
from tests.toy import as_flags, call, isolate_plugins, metrics_of, outcome, read_lines, refusal, spawn, write_lines

RECIPE = {"initial-learning-rate": 0.005, "max-updates": 8, "subwords": "char", "weight-decay": 0.01}
FROM_RECIPE = {"initial_learning_rate": None, "max_updates": None}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs the preset `mine`, or a retuned one."""
    folder = shutil.copytree(layers._folder(), tmp_path / "presets")
    monkeypatch.setattr(layers, "_folder", lambda: folder)
    return lambda values, name="mine": (folder / f"{name}.yaml").write_text(yaml.safe_dump(values))


def log_of(*arguments, command="train"):
    result = call(command, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stderr


def recorded(folder):
    return yaml.safe_load((folder / "args.yaml").read_text())


def test_a_config_may_be_a_pipe(toy, tmp_path):
    reading, writing = os.pipe()
    os.write(writing, b"optimizer: sgd\n")
    os.close(writing)
    log_of("--config", f"/dev/fd/{reading}", *toy.flags(tmp_path))
    os.close(reading)
    assert recorded(tmp_path)["optimizer"] == "sgd"


def test_later_configs_lie_over_earlier_ones_in_the_command_and_in_python(toy, tmp_path):
    mine = write_lines(tmp_path / "mine.yaml", ["weight-decay: 0.2"])
    options = toy.options(tmp_path / "command", encoder="rnn", decoder="rnn", max_updates=2)
    log_of("--config", "rnn", "--config", mine, *as_flags(options))
    assert (recorded(tmp_path / "command")["optimizer"], recorded(tmp_path / "command")["weight-decay"]) == (
        "muon",
        0.2,
    )
    train.run({**options, "config": ["rnn", mine], "output": tmp_path / "python"})
    assert outcome(tmp_path / "python") == outcome(tmp_path / "command")


@pytest.mark.parametrize(
    ("preset", "stack", "main"),
    [("rnn", "rnn", "rnn-decoder-hidden-dropout"), ("convs2s", "cnn", "cnn-hidden-dropout")],
)
def test_dropout_on_the_command_line_wins_over_a_preset(toy, tmp_path, preset, stack, main):
    log = log_of(*toy.flags(tmp_path, config=preset, encoder=stack, decoder=stack, dropout=0.3, max_updates=0))
    model = yaml.safe_load((tmp_path / "config").read_text())["model"]
    assert (model[main.replace("-", "_")], model["embed_dropout"], recorded(tmp_path)[main]) == (0.3, 0, 0.3)
    assert "yields" not in log


def test_another_way_to_name_the_data_replaces_that_of_a_config(toy, tmp_path):
    toy.train(tmp_path / "first")
    table = write_lines(
        tmp_path / "table", map("\t".join, zip(read_lines(toy.source), read_lines(toy.target), strict=True))
    )
    log_of("--config", tmp_path / "first" / "args.yaml", "--parallel", table, "-o", tmp_path / "second")
    assert outcome(tmp_path / "second") == outcome(tmp_path / "first")


def test_a_metric_of_decoded_text_turns_decoding_on_under_a_preset(toy, tmp_path, install):
    install({"decode-and-evaluate": 0})
    log_of(*toy.flags(tmp_path / "run", config="mine", optimized_metric="exact-match", decode_and_evaluate=None))
    assert "exact-match-val" in metrics_of(tmp_path / "run")[-1]


def test_a_run_keeps_the_preset_that_it_began_with(toy, tmp_path, install):
    install(RECIPE)
    log_of(*toy.flags(tmp_path / "unbroken", config="mine", **FROM_RECIPE))
    log_of(*toy.flags(tmp_path / "run", config="mine", **FROM_RECIPE, max_checkpoints=1))
    install({"initial-learning-rate": 0.5, "max-updates": 20, "label-smoothing": 0.3})
    again = toy.flags(tmp_path / "run", config="mine", **FROM_RECIPE, max_checkpoints="none")
    assert "Changed on resume: --initial" not in log_of(*again)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")
    log_of(*toy.flags(tmp_path / "run", config="mine", initial_learning_rate=0.001, max_updates=9))
    assert (metrics_of(tmp_path / "run")[-1]["learning-rate"], recorded(tmp_path / "run")["weight-decay"]) == (
        0.001,
        0.01,
    )


def test_a_cross_validation_keeps_its_preset_too(toy, tmp_path, install):
    flags = toy.flags(tmp_path / "folds", config="mine", **FROM_RECIPE, folds=2)
    install(RECIPE)
    log_of(*flags, command="cross-validate")
    install({"initial-learning-rate": 0.5, "max-updates": 20})
    log_of(*flags, "--final-model", command="cross-validate")
    assert metrics_of(tmp_path / "folds" / "final" / "model")[-1]["learning-rate"] == 0.005


@pytest.mark.parametrize("again", [[], ["--config", "mine"]])
def test_output_alone_continues_a_run_as_it_was_begun(toy, tmp_path, install, again):
    install(RECIPE)
    toy.train(tmp_path / "unbroken", config="mine", dropout=0.2)
    toy.train(tmp_path / "run", config="mine", dropout=0.2, max_updates=4)
    assert "Already finished" in log_of("-o", tmp_path / "run", *again)
    assert "warning" not in log_of("-o", tmp_path / "run", *again, "--max-updates", 12)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


@pytest.mark.parametrize("config", [None, "mine", "own.yaml"])
def test_an_option_that_is_left_out_keeps_its_value_whatever_a_config_says(toy, tmp_path, install, monkeypatch, config):
    values = {"keep-last-params": 1, "label-smoothing": 0.3, "max-updates": 3}
    install(values)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(values))
    once = {"keep_last_params": -1, "label_smoothing": 0.2, "ema_decay": 0.9, "seed": 5, "dropout": 0.2}
    always = {"config": config, "checkpoint_interval": 1}
    toy.train(tmp_path / "unbroken", **always, **once)
    toy.train(tmp_path / "run", **always, **once, max_updates=8)
    before = outcome(tmp_path / "run")
    log = log_of(*toy.flags(tmp_path / "run", **always, max_updates=None))
    assert "Already finished" in log and "Changed on resume" not in log and outcome(tmp_path / "run") == before
    toy.train(tmp_path / "run", **always)
    assert outcome(tmp_path / "run") == outcome(tmp_path / "unbroken")


def test_an_edit_of_a_config_file_applies_on_resuming(toy, tmp_path):
    for updates, dropout in ((2, 0.1), (4, 0.3)):
        mine = write_lines(tmp_path / "mine.yaml", [f"dropout: {dropout}", "embed-dropout: 0.2"])
        toy.train(tmp_path / "run", config=mine, max_updates=updates)
    now = recorded(tmp_path / "run")
    assert (now["transformer-dropout-prepost"], now["embed-dropout"]) == (0.3, 0.2)


def test_plugins_with_one_file_name_both_load_and_never_because_a_folder_names_them(toy, tmp_path, monkeypatch):
    isolate_plugins(monkeypatch, EXTENSIONS)
    plugins = []
    for name in "ab":
        (tmp_path / name).mkdir()
        code = [
            "from sockeye_lite.training import EXTENSIONS, Extension",
            f"@EXTENSIONS.register('{name}')",
            "class Mine(Extension):",
            f"    def __call__(self, trainer): trainer.report({{'{name}': 1}})",
        ]
        plugins.append(write_lines(tmp_path / name / "mine.py", code))
    log_of(*toy.flags(tmp_path / "run", plugin=plugins, extensions=["a", "b"]))
    assert {"a", "b"} <= metrics_of(tmp_path / "run")[-1].keys()
    assert "--plugin" in refusal(spawn("train", "-o", tmp_path / "run"))


@pytest.mark.parametrize("limit", [{"max_seconds": 0.05}, {"max_samples": 200}, {"max_checkpoints": 1}])
def test_a_limit_that_cuts_the_schedule_short_gets_a_warning(toy, tmp_path, limit):
    log = log_of(*toy.flags(tmp_path, learning_rate_scheduler_type="linear-decay", max_updates=100_000, **limit))
    assert f"warning: {as_flags(limit)[0]} ends this run near update" in log


def test_a_limit_that_is_never_reached_gets_none(toy, tmp_path):
    assert "warning: --" not in log_of(*toy.flags(tmp_path, learning_rate_scheduler_type="cosine", max_samples=400))


def test_a_flags_limit_that_a_presets_limit_precedes_gets_a_warning(toy, tmp_path, install):
    install({"max-updates": 2})
    log = log_of(*toy.flags(tmp_path / "run", config="mine", max_updates=None, max_num_epochs=3))
    assert "--max-num-epochs has no effect: --max-updates 2 ends the run sooner" in log
