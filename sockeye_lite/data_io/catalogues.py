"""Chooses the files of one language in a folder of catalogues, such as a project's po/ or locale/."""

import os
from collections.abc import Callable
from pathlib import Path

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.data_io.readers.reader import CorpusReader
from sockeye_lite.data_io.readers.units import UnitReader
from sockeye_lite.data_io.sides import Languages
from sockeye_lite.data_io.syntax.detection import detect_format, extension_of
from sockeye_lite.tokenization.languages import closest_codes, language_of_title, language_tag, same_language


def choose_catalogues(folder: Path, wanted: Languages, reader_of: Callable[[Path], CorpusReader]) -> list[Path]:
    """Returns the catalogues that translate into a `wanted` language. If there is only one language, all do."""
    by_language: dict[str, list[Path]] = {}
    for path in catalogue_paths(folder):
        reader = reader_of(path)
        units = reader.units() if isinstance(reader, UnitReader) else ()
        if unit := next((each for each in units if not each.unfit and all(each.texts)), None):
            language = unit.codes[-1] or _language_of_path(path)
            by_language.setdefault(language_tag(language), []).append(path)
    if not by_language:
        raise InputError(f"{folder} is a folder without translated PO, MO or XLIFF files. Name the files themselves.")
    if len(by_language) == 1:
        return next(iter(by_language.values()))
    # Catalogues translate out of English, so en_GB is not what a model from German into English needs.
    code = wanted[0] if wanted[0] and same_language(wanted[1], "en") else wanted[1] or wanted[0]
    found = closest_codes(code, by_language) if code else []
    if len(found) != 1:
        languages = name_some(sorted(filter(None, found or by_language)), 50)
        raise InputError(f"{folder} has catalogues for {languages}. Which is meant? Name it with --target-lang.")
    return by_language[found[0]]


def catalogue_paths(folder: Path) -> list[Path]:
    """Returns the catalogues below a folder in a fixed order, without hidden ones and those compiled from a PO file."""
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if extension_of(path.name) == "mo":
                paths += [] if path.stem + ".po" in names else [path]
            elif extension_of(path.name) == "po" or detect_format("", path.name) == "xliff":
                paths.append(path)
    return sorted(paths)


def _language_of_path(path: Path) -> str:
    """Returns the language of de.po or de/LC_MESSAGES/app.po, for a file whose header names none."""
    name = path.parent.parent.name if path.parent.name == "LC_MESSAGES" else path.name.partition(".")[0]
    return language_of_title(name) or ""
