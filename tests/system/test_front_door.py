"""What a newcomer meets: `sockeye-lite`, the help, `auto` by default, and `fit` and `load`."""

import json
import os
import shlex
import signal

import pandas as pd
import pytest
import yaml

import sockeye_lite
from sockeye_lite import InputError
from sockeye_lite.cli import flags, main
from sockeye_lite.training.training_model import TrainingModel
from tests.pretrained import FOLDER
from tests.toy import SIZES, call, outcome, read_lines, reversal_pairs, write_lines

PAIRS = list(zip(*reversal_pairs(300, 1), strict=True))
SHORT = {"max_updates": 6, "threads": 1, "ensemble_size": 1, "num_embed": 8, "config": "auto"}


def test_sockeye_lite_lists_and_runs_the_commands(toy, reverser):
    listing = call("main").stdout
    assert all(f"\n  {name} " in listing for name in main.COMMANDS)
    arguments = "-m", reverser, "-i", toy.val_source
    assert call("main", "translate", *arguments).stdout == call("translate", *arguments).stdout != ""
    wrong = call("main", "trian")
    assert wrong.returncode == 2 and "Did you mean train?" in wrong.stderr


@pytest.mark.parametrize("name", main.COMMANDS)
def test_each_help_opens_with_an_example_of_its_flags_and_shows_few(name):
    groups = main.module_of(name).groups() + main.module_of("train").groups() * (name == "cross-validate")
    parser, example = flags.Parser(name, groups), main.COMMANDS[name].example
    assert parser.format_help().startswith(f"Example: sockeye-lite-{name} {example}\n")
    assert parser.format_help().count("\n  -") <= 16
    assert not [each for each in parser.parse_known_args(shlex.split(example))[1] if each.startswith("-")]


@pytest.mark.parametrize(
    ("given", "is_auto"),
    [
        ([], True),
        (["--batch-size", 64, "--copy", "no", "--seed", 2], True),
        (["--params", FOLDER / "t5"], True),
        (["--num-layers", 1, "--transformer-model-size", 16], False),
        (["--params", FOLDER / "t5", "--initial-learning-rate", 0.1], False),
    ],
)
def test_auto_applies_unless_a_flag_describes_the_model(toy, tmp_path, given, is_auto):
    common = "-s", toy.source, "-t", toy.target, "--max-updates", 1, "--threads", 1, *given
    log = call("train", *common, "-o", tmp_path / "bare").stderr
    assert ("so auto chooses it" in log, "has Sockeye's defaults" in log) == (is_auto, not is_auto)
    if is_auto:
        call("train", *common, "--config", "auto", "-o", tmp_path / "named")
        assert outcome(tmp_path / "bare") == outcome(tmp_path / "named")
    else:
        assert yaml.safe_load((tmp_path / "bare" / "args.yaml").read_text())["optimizer"] == "adam"


def test_a_dry_run_gives_the_whole_time_and_times_a_large_model_on_small_batches(toy, tmp_path, monkeypatch):
    sizes, update = [], TrainingModel.update
    monkeypatch.setattr(TrainingModel, "update", lambda self: sizes.append(report := update(self)) or report)
    monkeypatch.setattr("sockeye_lite.config.length._DRY_RUN_WORK", 1)
    monkeypatch.setattr("sockeye_lite.config.length._DRY_RUN_SECONDS", 0)
    printed = call("train", *toy.flags(tmp_path / "run", batch_size=2000, max_updates=4000, dry_run=True)).stdout
    values = dict(line.split(": ") for line in printed.splitlines())
    assert values["updates in the whole run"] == "4000" and max(step.tokens for step in sizes) < 200
    assert float(values["estimated seconds for the whole run"]) > float(values["estimated seconds per epoch"])


@pytest.fixture(scope="module")
def by_command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    table = write_lines(folder / "pairs.tsv", map("\t".join, PAIRS))
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in SHORT.items()]
    assert call("train", "--parallel", table, *arguments, "-o", folder / "model").returncode == 0
    return folder


SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
FORMS = {
    "path": lambda folder: folder / "pairs.tsv",
    "two paths": lambda folder: (write_lines(folder / "a.src", SOURCES), write_lines(folder / "a.trg", TARGETS)),
    "pairs": lambda _: zip(SOURCES, TARGETS, strict=True),
    "frame": lambda _: pd.DataFrame({"mine": SOURCES, "theirs": TARGETS}),
    "titled frame": lambda _: pd.DataFrame({"note": None, "Target": TARGETS, "Source": SOURCES}),
    "records": lambda _: [{"source": source, "target": target} for source, target in PAIRS],
}


@pytest.mark.parametrize("form", FORMS)
def test_fit_trains_as_the_command_does_on_data_in_any_form(by_command, tmp_path, form, capsys):
    sockeye_lite.fit(FORMS[form](by_command), tmp_path / "model", **SHORT)
    assert outcome(tmp_path / "model") == outcome(by_command / "model")
    assert "update 1 " in capsys.readouterr().err


def test_an_interrupted_fit_goes_on(by_command, tmp_path, monkeypatch):
    def interrupted(self, update=TrainingModel.update):
        if self.updates == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return update(self)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingModel, "update", interrupted)
        sockeye_lite.fit(PAIRS, tmp_path / "model", **SHORT)
    sockeye_lite.fit(PAIRS, tmp_path / "model", **SHORT)
    assert outcome(tmp_path / "model") == outcome(by_command / "model")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (pd.DataFrame({"en": ["a", "b"], "de": ["c", None]}), "Row 2 of the data, column de, is missing"),
        ([("a", "b"), ("c", float("nan"))], "Row 2 .* is missing"),
        ([("a", "b"), ("c",)], "Row 2 of the data has 1 cell"),
        ([("a", ["b"])], "is no text"),
        (pd.DataFrame({"x": ["a"], "y": ["b"], "z": ["c"]}), "Which are source and target"),
        ((SOURCES, TARGETS), r"zip\(sources, targets\)"),
        ([], "has none"),
    ],
)
def test_doubtful_data_gets_a_message_and_no_folder(tmp_path, data, cause):
    with pytest.raises(InputError, match=cause):
        sockeye_lite.fit(data, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_model_translates_evaluates_fine_tunes_and_exports(toy, reverser, tmp_path):
    model = sockeye_lite.load(reverser, threads=1)
    assert model.translate("a b c\nd e") == "c b a\ne d" and model.translate(pd.Series(["a b"])) == ["b a"]
    outputs = write_lines(tmp_path / "outputs", model.translate(read_lines(toy.val_source)))
    printed = json.loads(call("evaluate", "-r", toy.val_target, "-i", outputs, "--json").stdout)
    assert model.evaluate((toy.val_source, toy.val_target)) == printed
    assert [row["updates"] for row in model.history] == [125, 250, 375, 500]
    assert "transformer" in repr(model) and "trained for 500 updates" in repr(model)
    child = model.fine_tune([(source, source) for source in SOURCES], tmp_path / "child", max_updates=60, threads=1)
    assert child.translate("a b c") == "a b c"
    child.export(tmp_path / "small", format="sockeye-lite")
    assert sockeye_lite.load(tmp_path / "small").translate("a b c") == "a b c"


def test_a_detail_of_recipes_is_set_in_a_file(toy, tmp_path):
    assert "into a file" in call("train", *toy.flags(tmp_path), "--muon-steps", 2).stderr
    toy.train(tmp_path, **SIZES["transformer"], optimizer="muon", muon_steps=2, max_updates=1)
    assert yaml.safe_load((tmp_path / "args.yaml").read_text())["muon-steps"] == 2
