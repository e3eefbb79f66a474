"""Reads and writes files. A write is atomic and flushed to the disk, and a failure becomes one message."""

import contextlib
import errno
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from sockeye_lite.core.errors import InputError, RunError

PARTIAL_SUFFIX = ".partial"

StrPath = str | os.PathLike[str]
# A file's content, whole or in parts. Parts spare a large file from being copied in memory.
Content = bytes | Iterable[bytes | memoryview]

_BLOCK_SIZE = 1 << 20


@contextlib.contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turns a failure to write `path` into a `RunError`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turns a failure to read `path` into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


def require_reachable(path: StrPath) -> None:
    """Refuses a path of which the system cannot tell whether it exists, and a folder that may not be entered."""
    with reading(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.stat(os.path.join(path, "."))


def read_bytes(path: StrPath) -> bytes:
    with reading(path):
        return Path(path).read_bytes()


def read_blocks(path: StrPath) -> Iterator[bytes]:
    """Yields the content of a file, one block at a time."""
    with reading(path), open(path, "rb") as file:
        while block := file.read(_BLOCK_SIZE):
            yield block


def checksum(content: Content) -> int:
    """Returns the CRC-32 of a file's content."""
    crc = 0
    for part in _parts(content):
        crc = zlib.crc32(part, crc)
    return crc


def _parts(content: Content) -> Iterable[bytes | memoryview]:
    return [content] if isinstance(content, bytes) else content


def write_flushed(path: Path, content: Content) -> None:
    with writing(path), open(path, "wb") as file:
        file.writelines(_parts(content))
        file.flush()
        os.fsync(file.fileno())


def write_atomically(path: Path, content: Content) -> None:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        write_flushed(partial, content)
        rename(partial, path)
    except RunError:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def write_if_changed(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return
    write_atomically(path, content)


def make_folder(path: Path) -> None:
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)


def rename(old: Path, new: Path) -> None:
    with writing(new):
        os.replace(old, new)
    flush_folder(new.parent)


def move_folder(old: Path, new: Path) -> None:
    """Renames a folder of plain files. One of the two names holds all of it at any moment.

    overlayfs cannot rename a folder that came with a container's image, so that one is copied and then removed.
    """
    with writing(new):
        try:
            os.replace(old, new)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            new.mkdir()
            for path in filter(Path.is_file, old.iterdir()):
                write_flushed(new / path.name, path.read_bytes())
            flush_folder(new)
            flush_folder(new.parent)
            remove(old)
    flush_folder(new.parent)


def remove(path: Path) -> None:
    with writing(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()


def flush_folder(path: Path) -> None:
    """Flushes a folder's list of names to the disk, so that a rename survives a power cut."""
    with writing(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems flush only files
                raise
        finally:
            os.close(descriptor)
