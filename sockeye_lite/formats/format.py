"""The `ModelFormat` interface, and writing a model into a new folder or file, whole or not at all."""

import contextlib
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, ClassVar

from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError, RunError, name_some
from sockeye_lite.core.options import Options
from sockeye_lite.core.plugins import Registry
from sockeye_lite.core.process import UNFINISHED_FILES
from sockeye_lite.model.bundle import ModelBundle

_STAGING_NAME = "sockeye-lite-export" + files.PARTIAL_SUFFIX


class ModelFormat:
    """A way to store a model. A subclass overrides `recognizes` and `read`, or `write`, or all three."""

    options_type: ClassVar[type[Options]] = Options  # its flags in sockeye-lite-export
    # A written folder does not load without this file, so it is put in place last.
    main_file: ClassVar[str | None] = None
    # If it writes a single file: that file's suffix. An output with this suffix names the file, not a folder for it.
    suffix: ClassVar[str | None] = None
    keeps_adapters: ClassVar[bool] = False  # `write` gets a model's adapters unmerged
    keeps_languages: ClassVar[bool] = False  # it names the languages even of a model without language codes
    kept_search: ClassVar[Collection[str]] = ()  # the settings of the search that it writes
    is_self_contained: ClassVar[bool] = False  # it holds ensembles and any output head, and adds the prefix itself
    is_lossless: ClassVar[bool] = False  # it also holds all of `generation`
    source: Path | None = None  # where sockeye-lite-export read the model that it writes

    def __init__(self, options: Any = None) -> None:
        self.options: Any = options or self.options_type()

    def recognizes(self, path: Path) -> bool:
        """Says whether the file or folder `path` holds a model in this format."""
        return False

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        """Reads a model. `checkpoint` is the number that the user chose, if any."""
        raise NotImplementedError

    def write(self, model: ModelBundle, folder: Path) -> None:
        """Writes a model into an empty folder."""
        raise NotImplementedError


FORMATS: Registry[type[ModelFormat]] = Registry("model format")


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
    if not writer.is_self_contained:
        _require_plain(model, FORMATS.name_of(type(writer)))
    _require_free(output)
    # A folder that exists may be mounted, or the working directory, so that one is filled and not replaced.
    fills = output.is_dir()
    staging = output / _STAGING_NAME if fills else output.with_name(f"{output.name}.{_STAGING_NAME}")
    with _temporary_folder(staging):
        with files.writing(output):
            writer.write(model, staging)
        written = sorted(staging.iterdir(), key=lambda path: path.name == writer.main_file)
        for path in (*written, staging):
            files.flush_folder(path)
        _require_free(output)  # writing a large model takes a while
        if fills:
            for path in written:
                files.rename(path, output / path.name)
        else:
            files.rename(written[0] if output.suffix.lower() == writer.suffix else staging, output)


def _require_plain(model: ModelBundle, name: str) -> None:
    if model.config.options.transducer:
        raise InputError(
            f"The format {name} has no place for a transducer. Deploy it with --format onnx or --format sockeye-lite."
        )
    if model.config.options.copy:
        raise InputError(
            f"The format {name} has no place for the pointer of a --copy model. "
            "Deploy it with --format onnx or --format sockeye-lite, or train again with --copy no."
        )
    if model.others:
        raise InputError(
            f"The format {name} holds one model, and this is an ensemble of {len(model.members)}. Choose one with "
            "--member 1, which alone translates less well, or keep them all with --format onnx or "
            "--format sockeye-lite."
        )


def _require_free(output: Path) -> None:
    with files.reading(output):
        if not output.is_dir():
            if os.path.lexists(output):
                raise InputError(f"{output} already exists. Choose a new --output.")
        elif present := sorted(set(os.listdir(output)) - {_STAGING_NAME, "lost+found"}):
            raise InputError(f"{output} already holds {name_some(present)}. Choose a new or empty --output.")


@contextlib.contextmanager
def _temporary_folder(path: Path) -> Iterator[None]:
    """Makes a folder in place of what a killed export has left there. Removes it again, with new empty parents."""
    new_parents = [each for each in path.parents if not each.exists()]
    UNFINISHED_FILES.add(path)
    try:
        files.remove(path)
        files.make_folder(path)
        yield
    finally:
        UNFINISHED_FILES.discard(path)
        with contextlib.suppress(RunError, OSError):
            files.remove(path)
            for parent in new_parents:
                parent.rmdir()


def source_prefix(model: ModelBundle) -> str:
    """Returns the text that goes before each source: the tag of the target language, and the prefix."""
    return model.tokenizers.prefixed(["."])[0][:-1].strip()
