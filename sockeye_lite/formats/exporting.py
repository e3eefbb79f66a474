"""Writes a model into a new folder, whole or not at all."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError, RunError, name_some
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.model.bundle import ModelBundle

_STAGING_NAME = "export" + files.PARTIAL_SUFFIX


class _WritableFormats(Collection[str]):
    """The names of the formats that can be written, with those that plugins register later."""

    def __iter__(self) -> Iterator[str]:
        return (name for name, kind in FORMATS.items() if kind.write is not ModelFormat.write)

    def __contains__(self, name: object) -> bool:
        return name in list(iter(self))

    def __len__(self) -> int:
        return len(list(iter(self)))


WRITABLE_FORMATS = _WritableFormats()


def export_model(model: ModelBundle, folder: Path, writer: ModelFormat) -> None:
    """Writes a model with `writer`. `folder` must be new or empty."""
    with files.reading(folder):
        present = sorted(set(os.listdir(folder)) - {_STAGING_NAME, "lost+found"}) if folder.exists() else []
    if present:
        raise InputError(f"{folder} already holds {name_some(present)}. Choose a new or empty --output.")
    staging, new_folders = folder / _STAGING_NAME, [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        files.remove(staging)
        files.make_folder(staging)
        with files.writing(folder):
            writer.write(model, staging)
        for path in sorted(staging.iterdir(), key=lambda path: path.name == writer.main_file):
            files.rename(path, folder / path.name)
    finally:
        with contextlib.suppress(RunError, OSError):
            files.remove(staging)
            for path in new_folders:
                path.rmdir()  # it is empty only if the export failed
