"""What holds for every command, and for what users have stored."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from sockeye_lite.cli.reference import COMMANDS, reference
from sockeye_lite.inference import Translator
from tests.toy import ROOT, call, metrics_of, refusal

FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short_and_needs_no_mxnet(command):
    environment = {
        **os.environ,
        "PYTHONPROFILEIMPORTTIME": "1",
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }
    launcher = ROOT / "bin" / f"sockeye-lite-{command}"
    result = subprocess.run(
        [launcher, "--help"], env=environment, capture_output=True, text=True, check=True, timeout=60
    )
    assert f"usage: sockeye-lite-{command}" in result.stdout and result.stdout.count("\n") < 80
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "numpy" in imported and not imported & {"mxnet", "sacrebleu", "matplotlib", "ctranslate2", "rich"}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_flags_and_unknown_flags_are_refused(command):
    assert "required" in refusal(call(command))
    assert "error" in refusal(call(command, "--no-such-flag"))


def test_the_options_reference_is_current():
    assert (ROOT / "docs" / "options.md").read_text(encoding="utf-8") == reference(), "run: make docs"


def test_links_in_the_docs_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", re.sub("`.*?`", "", page.read_text(encoding="utf-8"))):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_a_format_1_model_translates_and_scores_as_it_did():
    translator = Translator.load(FORMAT_1 / "model", threads=1)
    assert translator.translate(["a b", "c a b"]) == ["b b b", "a b c"]
    np.testing.assert_allclose(translator.score(["a b", "c a b"], ["b a", "b a c"]), [2.82711, 3.34066], rtol=1e-4)


def test_a_format_1_state_resumes_on_format_1_data(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    result = call("train", "--config", "recipe.yaml", "--max-updates", 80)
    assert "Going on after update 60" in result.stderr and "warning" not in result.stderr
    assert metrics_of("model")[-1]["perplexity-val"] == pytest.approx(1.81362, rel=1e-3)
