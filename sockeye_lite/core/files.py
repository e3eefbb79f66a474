"""Reads and writes files. A write is atomic, flushed to the disk, and no more readable than its inputs."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.process import UNFINISHED_FILES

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


@contextlib.contextmanager
def output_file(path: StrPath) -> Iterator[BinaryIO]:
    """Opens a file that the user named for results. It is written aside, and replaces the old one only when whole.

    A link stays a link, and the old file's permissions are kept. A pipe or a device is written to directly.
    """
    with writing(path):
        if is_stream(path):
            with open(path, "ab") as stream:
                yield stream
            return
        final = Path(os.path.realpath(path))
        if exists := final.exists():
            open(final, "ab").close()  # a rename would not ask whether the file may be written
        # A writable file may lie in a folder that is not.
        folder = Path(tempfile.gettempdir()) if exists and not os.access(final.parent, os.W_OK) else final.parent
        partial = folder / f"{final.name[:50]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}"
        UNFINISHED_FILES.add(partial)
        try:
            with open(partial, "xb") as file:
                if exists:
                    _copy_permissions(final, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())
            try:
                os.replace(partial, final)
            except OSError:  # such a file, and one that is mounted into a container, can only be written over
                shutil.copyfile(partial, final)
        finally:
            partial.unlink(missing_ok=True)
            UNFINISHED_FILES.discard(partial)


def is_stream(path: StrPath) -> bool:
    """Says whether a path names a pipe, a device, or an open descriptor as /dev/stdout does."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return False
    is_descriptor = (str(link.parent.resolve()).startswith(("/proc/", "/dev/fd")) for link in link_chain(path))
    return not stat.S_ISREG(mode) or any(is_descriptor)


def link_chain(path: StrPath) -> Iterator[Path]:
    """Yields the path of a file that exists, and then what each symbolic link on the way to it points to."""
    yield (link := Path(path))
    while link.is_symlink():
        yield (link := link.parent / link.readlink())


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    for owner in (status.st_uid, -1), (-1, status.st_gid):
        with contextlib.suppress(OSError):  # only root may give a file away
            os.chown(new, *owner)
    with contextlib.suppress(OSError):  # some file systems have no permissions
        new.chmod(stat.S_IMODE(status.st_mode))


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


@contextlib.contextmanager
def as_private_as(inputs: Iterable[Path], output: Path) -> Iterator[int]:
    """Narrows the umask, so that new files in `output` are no more readable than any of the `inputs`.

    It yields the permissions that are withheld for that reason.
    """
    output = output.resolve()
    withheld = 0
    for path in inputs:
        withheld |= _withheld_by(path.resolve(), output) if os.path.isfile(path) else 0
    umask = os.umask(0o077)
    os.umask(umask | withheld)
    try:
        yield withheld
    finally:
        os.umask(umask)


def withhold(paths: Iterable[Path], permissions: int) -> None:
    """Takes permissions from existing files. Some file systems have none, and another's files cannot be changed."""
    for path in paths:
        with contextlib.suppress(OSError):
            if not path.is_symlink() and (mode := stat.S_IMODE(path.stat().st_mode)) & permissions:
                path.chmod(mode & ~permissions)


def _withheld_by(file: Path, output: Path) -> int:
    """Judges a file by its own mode, and by those of the folders around it that do not hold the output too."""
    needed = {file: stat.S_IROTH} | {each: stat.S_IXOTH for each in file.parents if not output.is_relative_to(each)}
    group, withheld = _group_of_new_files(output), 0
    for path, permission in needed.items():
        status = path.stat()
        others_may = status.st_mode & permission
        group_may = status.st_mode >> 3 & permission if status.st_gid == group else others_may
        withheld |= (0 if others_may else stat.S_IRWXO) | (0 if group_may else stat.S_IRWXG)
    return withheld


def _group_of_new_files(folder: Path) -> int:
    status = next(filter(os.path.exists, (folder, *folder.parents))).stat()
    return status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()
