"""The files of a Marian model, whether they lie in a folder or in a zip."""

import contextlib
import os
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath
from typing import IO

from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.archives import open_zip, read_member, unzipping
from sockeye_lite.formats.tensors import require_memory

MAX_BYTES = 50_000_000  # of a file without weights
_MAX_RATIO = 20  # trained weights hardly compress at all


class Package:
    """Files are known by their last name alone, so that no name in a zip or in decoder.yml leads elsewhere."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        """The files can be read until `stack` closes."""
        self.path, self._stack = path, stack
        self._archive: zipfile.ZipFile | None = None
        if path.is_dir():
            with files.reading(path):
                members = [name for name in os.listdir(path) if (path / name).is_file()]
        else:
            self._archive = stack.enter_context(open_zip(path))
            members = [
                name for name in self._archive.namelist() if not name.startswith("__MACOSX/") and name[-1:] != "/"
            ]
        self._members = {PurePosixPath(name).name: name for name in members}
        if sum(name.endswith(".npz") for name in members) > len(self.ending_in(".npz")):
            raise InputError(f"{path} holds several models. Unpack it, and give the folder of one.")

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def ending_in(self, *endings: str) -> list[str]:
        return sorted(name for name in self._members if name.endswith(endings))

    def read(self, name: str) -> bytes:
        member = self._member(name)
        if self._archive:
            return read_member(self._archive, member, MAX_BYTES)
        with files.reading(self.path / name), open(self.path / name, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{self.path / name} is larger than {MAX_BYTES:,} bytes, the limit for such a file.")
        return content

    def open_weights(self, name: str) -> IO[bytes]:
        """Returns an .npz as a file that can seek. One in a zip is unpacked to a temporary file without a name."""
        member = self._member(name)
        if not self._archive:
            with files.reading(self.path / name):
                return self._stack.enter_context(open(self.path / name, "rb"))
        size = self._archive.getinfo(member).file_size  # no more than this is ever unpacked
        require_memory(size, str(self.path))
        if size > MAX_BYTES + _MAX_RATIO * self.path.stat().st_size:
            raise InputError(f"{self.path}: {name} would unpack to {size:,} bytes, which trained weights never do.")
        with unzipping(self.path), files.writing(tempfile.gettempdir()), self._archive.open(member) as packed:
            unpacked = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(packed, unpacked)
        return unpacked

    def _member(self, name: str) -> str:
        if name not in self._members:
            raise InputError(f"{self.path} is incomplete: it has no {name}.")
        return self._members[name]
