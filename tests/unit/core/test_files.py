import os
import stat

import pytest

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.files import output_file


def write(path, content=b"new"):
    with output_file(path) as file:
        file.write(content)


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.txt").write_bytes(b"old")
    return tmp_path / "old.txt"


def test_a_failure_leaves_the_old_file_and_nothing_else(old, tmp_path):
    with pytest.raises(InputError), output_file(old) as file:
        file.write(b"half")
        raise InputError("bad line")
    assert old.read_bytes() == b"old" and list(tmp_path.iterdir()) == [old]


def test_a_link_and_the_permissions_stay(old, tmp_path):
    old.chmod(0o640)
    (link := tmp_path / "link").symlink_to(old.name)
    write(link)
    assert link.is_symlink() and old.read_bytes() == b"new" and stat.S_IMODE(old.stat().st_mode) == 0o640


def test_a_new_file_may_have_the_longest_name_and_gets_the_usual_permissions(old, tmp_path):
    write(new := tmp_path / ("ü" * 127))
    assert new.read_bytes() == b"new" and new.stat().st_mode == old.stat().st_mode


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new" and pipe.is_fifo()


def test_an_open_descriptor_is_appended_to(old, tmp_path):
    with open(old, "ab") as redirected:
        (link := tmp_path / "stdout").symlink_to(f"/dev/fd/{redirected.fileno()}")
        write(link)
        redirected.write(b"!")
    assert old.read_bytes() == b"oldnew!"


@pytest.mark.parametrize("name", ["missing/out.txt", "."])
def test_a_path_that_cannot_be_written_is_one_message(tmp_path, name):
    with pytest.raises(RunError, match="Cannot write"):
        write(tmp_path / name)
