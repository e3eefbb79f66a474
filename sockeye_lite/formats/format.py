"""The `ModelFormat` interface."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

from sockeye_lite.core.options import Options
from sockeye_lite.core.registry import Registry
from sockeye_lite.model.bundle import ModelBundle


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
    is_lossless: ClassVar[bool] = False  # it also holds ensembles, the pointer of --copy, and all of `generation`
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
