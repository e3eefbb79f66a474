"""No command writes over a file that it reads, and a path that cannot be reached gets one message."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.toy import ROOT, call, command_line, refusal, snapshot, write_lines


@pytest.fixture(scope="module")
def original(toy, tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    toy.train(root / "m", max_updates=2, checkpoint_interval=1)
    for name in ("s", "t", "m/notes"):
        shutil.copy(toy.val_source, root / name)
    write_lines(root / "plug.py", ["# adds nothing"])
    return root


@pytest.fixture
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "here"))
    os.link("s", "hard")
    os.symlink("m/vocab.src.0.json", "soft")
    os.symlink("loop", "loop")
    return tmp_path / "here"


@pytest.mark.parametrize(
    "line",
    [
        "translate -m m -i s -o ./m/../s",
        "translate -m m -i s -o hard",
        "translate -m m -i s -o soft",
        "translate -m m -i s -o m/params.best",
        "translate -m m/params.00001 -i s -o m/config",
        "translate -m m -i s --plugin plug -o plug.py",
        "score -m m -s s -t t -o t",
        "score -m m -s s -t t -o m/training_state/params",
        "report m -o m/metrics",
        "average m/params.00001 m/params.best -o m/params.best",
        "export -m m -o m/config",
        "prepare-data -s s -t t --source-vocab soft -o m/vocab.src.0.json",
        "train -s m/log -t t -o m --overwrite-output",
        "train -s s -t t -vs m/metrics -vt t -o m",
        "train -s s -t t --monitor x=s,m/log -o m --overwrite-output",
        "train -s s -t t --source-vocab soft -o m --overwrite-output",
        "train -s s -t t --params m -o m --overwrite-output",
        "train -s s -t t --params-from encoder=m/params.best -o m --overwrite-output",
    ],
)
def test_an_output_that_is_an_input_is_refused(here, line):
    before = snapshot(here)
    assert "is an input too" in refusal(call(*line.split()))
    assert snapshot(here) == before


def test_a_config_and_what_it_names_are_inputs(here):
    write_lines(here / "mine.yaml", ["source: m/log", "target: t"])
    write_lines(here / "m/config", ["source: s", "target: t"])
    for config in ("mine.yaml", "m/config"):
        assert "is an input too" in refusal(call("train", "--config", config, "-o", "m", "--overwrite-output"))


def test_cross_validation_keeps_text_that_lies_in_a_fold(here):
    os.makedirs("folds/fold-1")
    source = shutil.copy("s", "folds/fold-1/train.source")
    assert "is an input too" in refusal(call("cross-validate", "-s", source, "-t", "t", "-o", "folds"))


@pytest.mark.parametrize("line", ["translate -m m -o s < s", "translate -m m < s >> s", "evaluate -r t -i s >> t"])
def test_redirections_count(here, line):
    before, (command, rest) = snapshot(here), line.split(" ", 1)
    shell = ["sh", "-c", f'exec "$@" {rest}', "sh", *command_line(command)]
    result = subprocess.run(shell, capture_output=True, text=True, timeout=60, env={**os.environ, "PYTHONPATH": ROOT})
    assert "is an input too" in refusal(result)
    assert snapshot(here) == before


@pytest.mark.parametrize(
    "line",
    [
        "translate -m m -i s -o m/notes --threads 1",
        "translate -m m -i /dev/null -o /dev/null --threads 1",
        "average m -n 2 -o m/params.best",
        "train --config m/args.yaml -o m --params m/params.best --source-vocab soft",
        "train --config m/args.yaml -o m -vs m/notes --overwrite-output",
    ],
)
def test_other_files_of_a_folder_may_be_used(here, line):
    result = call(*line.split())
    assert result.returncode == 0, result.stderr


PATH_USES = [
    "translate -m {} -i s",
    "translate -m m -i s -o {}",
    "score -m {} -s s -t t",
    "export -m {} -o new",
    "export -m m -o {}",
    "train -s s -t t -p {} -o new",
    "train -d {} -o new",
    "train --config {} -o new",
    "train -s s -t t -o {}",
    "cross-validate -s s -t t -o {}",
    "prepare-data -s s -t t --like {} -o new",
    "evaluate -r {} -i s",
    "average {} -o new",
    "average m -o {}",
    "report {}",
]


@pytest.mark.parametrize("path", ["x" * 300, "loop"], ids=["too long", "loop"])
@pytest.mark.parametrize("line", PATH_USES)
def test_a_path_that_cannot_be_reached_is_named(here, line, path):
    assert f"Cannot read {path}: " in refusal(call(*line.format(path).split()))


def test_a_folder_that_may_not_be_entered_is_named(here):
    (here / "shut").mkdir(0)
    here.chmod(0o755)
    script = f"""
import importlib, os
from tests.toy import call, refusal
lines = [line.format("shut").split() for line in {PATH_USES}]
for line in lines:
    importlib.import_module("sockeye_lite.cli." + line[0].replace("-", "_"))
if os.getuid() == 0:  # who may enter any folder
    os.seteuid(65534)
for line in lines:
    assert "Cannot read shut: Permission denied" in refusal(call(*line)), line
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, env={**os.environ, "PYTHONPATH": ROOT})
    (here / "shut").chmod(0o700)


@pytest.mark.parametrize("line", ["translate -m m -i s", "score -m m -s s -t t", "probe -m m -s s", "report m"])
@pytest.mark.parametrize("output", ["base/model.safetensors", "base/config.json", "link"])
def test_results_replace_no_part_of_another_model(here, line, output):
    """An adapter's base is such a model. In the hub's cache, its files are links."""
    (here / "base").mkdir()
    write_lines(here / "base/config.json", ["{}"])
    os.symlink(write_lines(here / "blob", ["weights"]), "base/model.safetensors")
    os.symlink("base/model.safetensors", "link")
    before = snapshot(here)
    assert "is a part of the model in base" in refusal(call(*line.split(), "-o", output))
    assert snapshot(here) == before
