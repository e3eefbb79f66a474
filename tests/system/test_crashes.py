"""A kill or a full disk at every file operation of a run, and of the recovery from one."""

import contextlib
import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.toy import ToyTask, call, outcome

# Three checkpoints, so that states rotate and params files are pruned.
RUN = {"max_updates": 3, "checkpoint_interval": 1, "keep_last_params": 1, "transformer_model_size": 8, "max_seq_len": 8}
_watchers = []


def _audit(event, arguments):
    """Python reports every file operation here just before it happens, whichever code asks for it."""
    if not _watchers:
        return
    creates = event == "open" and arguments[2] & os.O_CREAT and not str(arguments[0]).endswith((os.sep + "log", ".pyc"))
    if creates or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir"):
        _notify()


def _notify():
    watcher = _watchers.pop()  # its own file operations are not reported
    try:
        watcher()
    finally:
        _watchers.append(watcher)


sys.addaudithook(_audit)


@contextlib.contextmanager
def before_each_file_operation(watcher):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: _notify())
        _watchers.append(watcher)
        try:
            yield
        finally:
            _watchers.clear()


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return ToyTask(tmp_path_factory.mktemp("task"), pairs=30)


@pytest.fixture(scope="module")
def unbroken(task, tmp_path_factory):
    task.train(folder := tmp_path_factory.mktemp("unbroken"), **RUN)
    return outcome(folder)


class Wrecks:
    """Copies of a folder as a kill would leave it. After one operation is before the next, so both are covered."""

    def __init__(self, root):
        self._root, self._seen = root, set()
        self.waiting = []

    def keep(self, folder, half_written=True):
        paths = sorted(path for path in folder.rglob("*") if path.name != "log")
        # Timings differ from run to run, so only params files count by their content.
        kind = tuple(
            (
                str(path.relative_to(folder)),
                path.is_file() and (path.read_bytes() if "params" in path.name else path.stat().st_size > 0),
            )
            for path in paths
        )
        if kind in self._seen or not folder.exists():
            return
        self._seen.add(kind)
        self.waiting.append(shutil.copytree(folder, self._root / str(len(self._seen))))
        newest = max(filter(Path.is_file, paths), key=lambda path: path.stat().st_mtime_ns, default=None)
        if half_written and newest and (newest.suffix == ".partial" or newest.parent.suffix == ".next"):
            self.waiting.append(shutil.copytree(folder, self._root / f"{len(self._seen)}-half"))
            os.truncate(self.waiting[-1] / newest.relative_to(folder), newest.stat().st_size // 2)


def test_a_kill_around_any_file_operation_changes_nothing(task, unbroken, tmp_path):
    wrecks = Wrecks(tmp_path)
    with before_each_file_operation(lambda: wrecks.keep(tmp_path / "run")):
        task.train(tmp_path / "run", **RUN)
    first_kills, wrecks.waiting = wrecks.waiting, []
    assert len(first_kills) > 80

    for number, folder in enumerate(first_kills):
        recovering = [True] * (number % 5 == 0)  # neighbours recover alike

        def watch(folder=folder, recovering=recovering):
            if recovering:
                wrecks.keep(folder, half_written=False)

        def recovered(_trainer, recovering=recovering):
            recovering.clear()

        with before_each_file_operation(watch):
            task.train(folder, [recovered], **RUN)
        assert outcome(folder) == unbroken, folder
    assert len(wrecks.waiting) > 5
    for folder in wrecks.waiting:
        task.train(folder, **RUN)
        assert outcome(folder) == unbroken, folder


def test_a_full_disk_at_any_file_operation_gives_one_message_and_loses_nothing(task, unbroken, tmp_path):
    for failing in itertools.count():
        folder, operations = tmp_path / str(failing), itertools.count()

        def fill_up(operations=operations, failing=failing):
            if next(operations) >= failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with before_each_file_operation(fill_up):
            result = call("train", *task.flags(folder, **RUN))
        if next(operations) <= failing:
            break
        assert result.returncode == 1, result.stderr
        (message,) = [line for line in result.stderr.splitlines() if "error" in line]
        assert str(folder) in message and "No space left on device" in message
        task.train(folder, **RUN)
        assert outcome(folder) == unbroken, folder
    assert failing > 80


@pytest.mark.parametrize("in_the_image", ["training_state", "training_state.next"])
def test_a_folder_that_overlayfs_cannot_rename_is_saved_safely(task, unbroken, tmp_path, monkeypatch, in_the_image):
    def stop(trainer):
        if trainer.progress.updates == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    def replace(old, new, replace=os.replace):
        if Path(old, "from the image").exists():
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        replace(old, new)

    task.train(run := tmp_path / "run", [stop], **RUN)
    (run / "training_state").rename(run / in_the_image)
    (run / in_the_image / "from the image").mkdir()
    monkeypatch.setattr(os, "replace", replace)
    wrecks = Wrecks(tmp_path)
    with before_each_file_operation(lambda: any(run.glob("*/from the image")) and wrecks.keep(run, half_written=False)):
        task.train(run, **RUN)
    assert outcome(run) == unbroken and len(wrecks.waiting) > 10
    for folder in wrecks.waiting:
        assert "Going on after update" in call("train", *task.flags(folder, **RUN)).stderr
        assert outcome(folder) == unbroken, folder


def test_a_file_system_that_cannot_flush_folders_will_do(task, unbroken, tmp_path, monkeypatch):
    def fsync(descriptor):
        if os.path.isdir(descriptor):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    monkeypatch.setattr(os, "fsync", fsync)
    task.train(tmp_path, **RUN)
    assert outcome(tmp_path) == unbroken
