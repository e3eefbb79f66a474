"""Runs the commands for back-translation in docs/better-data.md on the toy task."""

import json
import re
import shlex
import subprocess
from pathlib import Path

from sockeye_lite.inference import Translator
from tests.toy import ROOT, SIZES, as_flags, call, read_lines, reversal_pairs, write_lines

SMALL = {**SIZES["transformer"], "num_layers": 1, "batch_size": 256, "dropout": 0, "word_dropout": 0}


def test_the_documented_recipe_learns_a_task_from_few_pairs_and_monolingual_text(reverser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("train", 60), ("val", 40), ("mono", 900)):
        for language, lines in zip(("en", "de"), reversal_pairs(count, seed=name), strict=True):
            write_lines(Path(f"{name}.{language}"), lines)
    page = (ROOT / "docs/better-data.md").read_text(encoding="utf-8").partition("## Back-translation")[2]
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].replace("\\\n", "").splitlines()
    shortcuts = {  # reversing is its own inverse, so the reverse model is at hand
        "reverse": {"params": reverser, "max_updates": 0},
        "model": {**SMALL, "max_updates": 300},
    }
    for command in commands:
        program, name, *flags = shlex.split(command)
        if program != "sockeye-lite":
            subprocess.run(command, shell=True, check=True, timeout=60)
            continue
        flags = flags[2:] if flags[-1] == "reverse" else flags
        result = call(name, *flags, *as_flags(shortcuts.get(flags[-1], {})), "--threads", 1)
        assert result.returncode == 0 and "look wrong" not in result.stderr, result.stderr
    assert json.loads(Path("model/data.json").read_text())["pairs"] == 960
    translator = Translator.load("model", threads=1)
    assert translator.tokenizers.source.tokenize(read_lines("synthetic.en")[0])[0] == "▁<BT>"
    outputs = translator.translate(read_lines("val.en"))
    assert sum(map(str.__eq__, outputs, read_lines("val.de"))) >= 30
