"""What holds for every command, and for what users have stored."""

import os
import re
import subprocess
import sys

import pytest

from sockeye_lite.cli.reference import COMMANDS, reference
from tests.toy import ROOT, call, refusal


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
