"""Reads several pipes side by side, so that one process may feed them in any order."""

import contextlib
import io
import os
import select
import stat
import sys
import tempfile
import weakref
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, reading, writing

STDIN = "-"
_READ_BYTES = 1 << 16
_MEMORY_BYTES = 1 << 22  # a longer backlog moves to a temporary file


def display_name(path: StrPath) -> str:
    return "standard input" if path == STDIN else os.fspath(path)


def is_pipe(path: StrPath) -> bool:
    """Says whether a path can be read only once."""
    with contextlib.suppress(OSError, ValueError):
        return path == STDIN or stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
    return False


class Pipes:
    """The pipes among a command's files. While it waits for one of them, it stores what arrives in the others.

    With `rereadable`, it stores everything. Temporary files go to `folder`, or else to the system's.
    """

    def __init__(self, *, rereadable: bool = False, folder: StrPath | None = None) -> None:
        self._rereadable, self._folder = rereadable, folder
        self._pipes: dict[StrPath, _Pipe] = {}

    def add(self, path: StrPath) -> None:
        """Announces a file that will be read. Any but a pipe is ignored."""
        if path in self._pipes:
            self._pipes[path].rereadable = True
        elif is_pipe(path):
            self._pipes[path] = _Pipe(path, self._rereadable, self._folder)

    def require_readable(self, path: StrPath) -> None:
        with reading(display_name(path)):
            if os.path.isdir(path):
                os.listdir(path)
            else:
                self.open(path).close()

    def open(self, path: StrPath) -> io.BufferedReader:
        """Opens a pipe that was added, or any other file, at its start."""
        if path in self._pipes:
            return io.BufferedReader(_PipeReader(self._pipes[path], list(self._pipes.values())))
        return open(path, "rb")


class _Pipe:
    """A pipe and its backlog, which holds the bytes from `start` to `end` of all that has arrived."""

    def __init__(self, path: StrPath, rereadable: bool, folder: StrPath | None) -> None:
        self.name, self.rereadable = display_name(path), rereadable
        self.start = self.end = 0
        self.ended = False
        with reading(self.name):  # a blocking open would wait for a writer, which may be busy with another pipe
            self.descriptor = (
                os.dup(sys.stdin.fileno()) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            )
        place = None if folder is None else os.fspath(folder)
        self._backlog = tempfile.SpooledTemporaryFile(_MEMORY_BYTES, dir=place)  # noqa: SIM115
        weakref.finalize(self, os.close, self.descriptor)
        weakref.finalize(self, self._backlog.close)

    def receive(self) -> None:
        with reading(self.name):
            content = os.read(self.descriptor, _READ_BYTES)
        with writing(f"a temporary copy of {self.name}"):
            self._backlog.seek(self.end - self.start)
            self._backlog.write(content)
            self._backlog.flush()
        self.end, self.ended = self.end + len(content), not content

    def take(self, position: int, size: int) -> bytes:
        if position < self.start:
            raise InputError(f"{self.name} is a pipe, and cannot be read a second time.")
        self._backlog.seek(position - self.start)
        content = self._backlog.read(size)
        if not self.rereadable and position + len(content) == self.end:
            self._backlog.truncate(0)
            self.start = self.end
        return content


class _PipeReader(io.RawIOBase):
    def __init__(self, pipe: _Pipe, all_pipes: list[_Pipe]) -> None:
        self._pipe, self._all_pipes = pipe, all_pipes
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the whole buffer, as a file would, so that the writer's rhythm changes nothing."""
        while self._pipe.end < self._position + len(buffer) and not self._pipe.ended:
            self._wait()
        content = self._pipe.take(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _wait(self) -> None:
        unfinished, poll = {pipe.descriptor: pipe for pipe in self._all_pipes if not pipe.ended}, select.poll()
        for descriptor in unfinished:
            poll.register(descriptor, select.POLLIN)
        ready = [unfinished[descriptor] for descriptor, _ in poll.poll()]
        for pipe in [self._pipe] if self._pipe in ready else ready:
            pipe.receive()
