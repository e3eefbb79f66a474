"""Reads zip files. No member is written to a path of its own choosing, or unpacked past a limit."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.files import StrPath, reading


@contextlib.contextmanager
def unzipping(origin: StrPath) -> Iterator[None]:
    """Turns a failure to unpack `origin` into an `InputError`."""
    try:
        with reading(origin):
            yield
    except (InputError, RunError):
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError) as error:
        raise InputError(f"{origin} is cut off or damaged ({error}). Copy or download it again.") from None


def open_zip(file: Path | IO[bytes], origin: str | None = None) -> zipfile.ZipFile:
    """Opens a zip whose members are stored or deflated. Python unpacks the other kinds without a limit."""
    with unzipping(origin or str(file)):
        archive = zipfile.ZipFile(file)
    if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in archive.infolist()):
        archive.close()
        raise InputError(f"{origin or file} is compressed by another method than deflate. Unpack it first.")
    return archive


def read_member(archive: zipfile.ZipFile, name: str, limit: int, origin: str | None = None) -> bytes:
    """Returns the content of a member that has at most `limit` bytes."""
    origin = origin or str(archive.filename)
    if archive.getinfo(name).file_size > limit:
        raise InputError(f"{origin}: {name} is larger than {limit:,} bytes, the limit for such a file.")
    with unzipping(origin), archive.open(name) as member:
        return member.read(limit)
