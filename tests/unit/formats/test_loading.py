"""Folders that are no model themselves, but hold some."""

import json
import shutil

import pytest

from tests.pretrained import FOLDER
from tests.toy import call, refusal


@pytest.fixture
def output_dir(tmp_path):
    """What transformers' Trainer leaves if nobody calls `save_model`."""
    for step in (500, 1000):
        shutil.copytree(FOLDER / "t5", tmp_path / f"checkpoint-{step}")
    (tmp_path / "runs").mkdir()
    return tmp_path


def message(folder):
    return refusal(call("translate", "-m", folder, "-i", FOLDER / "bart" / "merges.txt"))


def test_the_checkpoints_are_named_and_the_latest_is_proposed(output_dir):
    wanted = f"It holds checkpoint-1000, checkpoint-500. Give one, such as {output_dir / 'checkpoint-1000'}."
    assert wanted in message(output_dir)
    shutil.copy(FOLDER / "t5" / "config.json", output_dir)
    assert f"no pytorch_model.bin. {wanted}" in message(output_dir)


def test_the_trainers_best_checkpoint_is_proposed(output_dir):
    state = {"best_model_checkpoint": "elsewhere/checkpoint-500"}
    (output_dir / "checkpoint-1000" / "trainer_state.json").write_text(json.dumps(state))
    assert f"such as {output_dir / 'checkpoint-500'}." in message(output_dir)


def test_a_folder_without_models_is_told_what_it_lacks(tmp_path):
    (tmp_path / "runs").mkdir()
    assert "it has no config" in message(tmp_path)
