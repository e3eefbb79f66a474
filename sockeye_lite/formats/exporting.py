"""Writes a model into a new folder or file, whole or not at all."""

import contextlib
import logging
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError, RunError, name_some
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.model.bundle import ModelBundle

logger = logging.getLogger(__name__)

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


def export_model(model: ModelBundle, output: Path, writer: ModelFormat) -> None:
    """Writes a model with `writer`. `output` is a new or empty folder, or a new file with the format's suffix."""
    if model.config.options.copy and not writer.keeps_pointer:
        raise InputError(f"The format {FORMATS.name_of(type(writer))} has no place for the pointer of a --copy model.")
    with files.reading(output):
        is_file = output.suffix.lower() == writer.suffix and not output.is_dir()
        if is_file and os.path.lexists(output):
            raise InputError(f"{output} already exists. Choose a new --output.")
        present = sorted(set(os.listdir(output)) - {_STAGING_NAME, "lost+found"}) if output.exists() else []
    if present:
        raise InputError(f"{output} already holds {name_some(present)}. Choose a new or empty --output.")
    if model.others and not writer.keeps_ensembles:
        logger.warning(
            "This format holds one model, so only the first of the ensemble's %d goes in.", len(model.members)
        )
    folder = output.parent if is_file else output
    staging = folder / (f"{output.name}.{_STAGING_NAME}" if is_file else _STAGING_NAME)
    new_folders = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        files.remove(staging)
        files.make_folder(staging)
        with files.writing(output):
            writer.write(model, staging)
        for path in sorted(staging.iterdir(), key=lambda path: path.name == writer.main_file):
            files.rename(path, output if is_file else folder / path.name)
    finally:
        with contextlib.suppress(RunError, OSError):
            files.remove(staging)
            for path in new_folders:
                path.rmdir()  # it is empty only if the export failed


def source_prefix(model: ModelBundle) -> str:
    """Returns the text that goes before each source: the tag of the target language, and the prefix."""
    return model.tokenizers.prefixed(["."])[0][:-1].strip()
