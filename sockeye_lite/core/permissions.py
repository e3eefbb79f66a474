"""Keeps what a command writes from those who may not read what it is made of."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path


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
