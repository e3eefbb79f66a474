"""Model folders that the release wrote translate, score and resume as they did there.

Results agree within rounding only, because the operators depend on the processor.
"""

import shutil

import pytest
import yaml

from tests.toy import ROOT, call, metrics_of

RELEASE = ROOT / "tests" / "fixtures" / "release-0.1.0"
RUNS = yaml.safe_load((RELEASE / "runs.yaml").read_text(encoding="utf-8"))
pytestmark = pytest.mark.parametrize("name", RUNS)


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASE / "runs", tmp_path / "runs"))


def repeat(command, name, *more):
    result = call(command, *RUNS[name]["commands"][command].split(), *more)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("kernels", ["native", "reference"])
def test_translations_and_scores_are_the_same(name, kernels):
    assert repeat("translate", name, "--kernels", kernels).stdout.splitlines() == RUNS[name]["translations"]
    scores = repeat("score", name, "--kernels", kernels).stdout.split()
    assert list(map(float, scores)) == pytest.approx(RUNS[name]["scores"], abs=2e-4)


def test_the_same_command_finishes_the_run_with_the_same_metrics(name):
    log = repeat("train", name).stderr
    assert "Going on after update" in log and "warning" not in log
    for row, expected in zip(metrics_of(name), RUNS[name]["metrics"], strict=True):
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)
