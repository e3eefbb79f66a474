"""A model folder quotes its data, so it is no more readable than that."""

import os
import shutil
import stat

import pytest

from tests.toy import ToyTask


@pytest.fixture
def task(tmp_path):
    outer = os.umask(0o022)
    (tmp_path / "data").mkdir()
    yield ToyTask(tmp_path / "data", pairs=50)
    assert os.umask(outer) == 0o022


def granted(folder):
    """What the group and others may do with the folder, or with anything in it."""
    return {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        ("train.src", 0o644, {0o044, 0o055}),
        ("train.trg", 0o640, {0o040, 0o050}),
        ("val.src", 0o600, {0}),
        (".", 0o700, {0}),
    ],
)
def test_the_most_private_input_decides(task, tmp_path, name, mode, expected):
    (tmp_path / "data" / name).chmod(mode)
    task.train(tmp_path / "model", max_updates=1, decode_and_evaluate=2)
    assert (tmp_path / "model" / "samples.json").exists() and granted(tmp_path / "model") == expected


def test_a_resumed_run_follows_its_data_and_a_child_its_parent(task, tmp_path):
    task.train(tmp_path / "model", max_updates=1)
    task.source.chmod(0o600)
    task.train(tmp_path / "model", max_updates=2, source=None, target=None)
    task.source.chmod(0o644)
    task.train(tmp_path / "child", max_updates=1, params=tmp_path / "model")
    assert granted(tmp_path / "model") == granted(tmp_path / "child") == {0}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file to any group")
def test_another_group_than_the_datas_gets_nothing(task, tmp_path):
    task.source.chmod(0o640)
    shutil.chown(task.source, group=os.getegid() + 1)
    task.train(tmp_path / "model", max_updates=1)
    assert granted(tmp_path / "model") == {0}
