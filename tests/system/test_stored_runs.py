"""What earlier releases stored translates, scores and resumes as it did there. tests/fixtures/record.py made the runs.

Results agree within rounding only, because the operators depend on the processor.
"""

import json
import shlex
import shutil

import pytest
import yaml

from sockeye_lite.inference import Translator
from tests.toy import ROOT, call, metrics_of, refusal

FIXTURES = ROOT / "tests" / "fixtures"
RUNS = {
    (path.parent.name, name): run
    for path in sorted(FIXTURES.glob("format-*/runs.yaml"))
    for name, run in yaml.safe_load(path.read_text(encoding="utf-8")).items()
}
MODELS = [key for key in RUNS if key[1] != "folds"]
GONE = {"--momentum-schedule": 2, "--keep-best-params": 1, "--transformer-head-size": 1}  # with so many values


@pytest.fixture
def enter(tmp_path, monkeypatch):
    return lambda *parts: monkeypatch.chdir(shutil.copytree(FIXTURES.joinpath(*parts), tmp_path / "copy"))


def repeat(command, key, *more):
    words = shlex.split(RUNS[key]["commands"][command])
    for flag in GONE.keys() & words:  # the run keeps their values
        del words[words.index(flag) : words.index(flag) + 1 + GONE[flag]]
    result = call(command, *words, *more)
    assert result.returncode == 0, result.stderr
    return result


def assert_metrics(folder, key):
    for row, expected in zip(metrics_of(folder), RUNS[key]["metrics"], strict=True):
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kernels", ["native", "reference"])
@pytest.mark.parametrize("key", MODELS, ids="-".join)
def test_translations_and_scores_are_the_same(enter, key, kernels):
    enter(key[0], "runs")
    assert repeat("translate", key, "--kernels", kernels).stdout.splitlines() == RUNS[key]["translations"]
    scores = repeat("score", key, "--kernels", kernels).stdout.split()
    assert list(map(float, scores)) == pytest.approx(RUNS[key]["scores"], abs=2e-4)


@pytest.mark.parametrize("key", MODELS, ids="-".join)
def test_the_same_command_finishes_the_run_with_the_same_metrics(enter, key):
    enter(key[0], "runs")
    log = repeat("train", key).stderr
    assert "Going on after update" in log and "has no effect" not in log
    assert_metrics(key[1], key)


@pytest.mark.parametrize("key", sorted(RUNS.keys() - MODELS), ids="-".join)
def test_a_cross_validation_goes_on(enter, key):
    enter(key[0], "runs")
    repeat("cross-validate", key)
    assert_metrics("folds/fold-2/model", key)


def test_an_args_yaml_with_flags_that_are_gone_serves_as_a_config(enter):
    enter("format-2", "runs")
    files = "-s", "train.src", "-t", "train.trg", "-vs", "val.src", "-vt", "val.trg"
    assert call("train", "--config", "copy/args.yaml", *files, "-o", "again").returncode == 0
    with open("again/args.yaml") as file:
        assert yaml.safe_load(file).items() >= {"momentum": "0:0.5,40:0.9", "keep-last-params": 1}.items()


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_run_on_prepared_data_translates_scores_and_resumes(enter, name):
    enter(name)
    expected, translator = json.loads((FIXTURES / name / "expected.json").read_text()), Translator.load("model")
    assert translator.translate(["a b", "c a b"]) == expected["translations"]
    assert translator.score(["a b", "c a b"], ["b a", "b a c"]) == pytest.approx(expected["scores"], rel=1e-4)
    result = call("train", "--config", "recipe.yaml", "--max-updates", 80)
    assert "Going on after update 60" in result.stderr and "warning" not in result.stderr
    assert metrics_of("model")[-1]["perplexity-val"] == pytest.approx(expected["perplexity after 80 updates"], rel=1e-3)


def test_a_later_format_asks_for_an_upgrade(reverser, tmp_path):
    config = shutil.copytree(reverser, tmp_path / "model") / "config"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"format": 99}))
    assert "Upgrade sockeye-lite" in refusal(call("translate", "-m", config.parent, "-i", config))
