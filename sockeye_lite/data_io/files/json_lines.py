"""One JSON object on each line, whose keys are languages, or source and target."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.data_io.files.columns import language_keys, language_titles, titled_sides
from sockeye_lite.data_io.files.reader import READERS, Unit, UnitReader
from sockeye_lite.data_io.files.sides import UNKNOWN, Codes, Languages
from sockeye_lite.tokenization.languages import covers, language_of_title
from sockeye_lite.tokenization.sentences import normalize

_SURROGATE = re.compile("[\ud800-\udfff]")


@READERS.register("jsonl")
class JsonLinesReader(UnitReader):
    format = "jsonl"

    def units(self) -> Iterator[Unit]:
        has_pairs = False
        for number, line in enumerate(self.files[0].lines(), 1):
            if not line.strip():
                continue
            try:
                record = _parse(line)
            except ValueError as error:
                raise InputError(f"{self.name}, line {number}: this is not one JSON object ({error}).") from None
            codes, texts = _texts(record, self.options.languages, self.options.legacy)
            if not has_pairs and len(codes) > 1:
                has_pairs = True
                self._declare(codes, record)
            if not (has_pairs or codes):
                raise InputError(
                    f"{self.name}, line {number}: the keys {name_some(list(record), 10)} name no pair. Call them "
                    "source and target, or choose two with --source-lang and --target-lang."
                )
            if not all(isinstance(text, str) and not _SURROGATE.search(text) for text in texts):
                raise InputError(f"{self.name}, line {number}: a source or target is not a valid string.")
            yield Unit(number, codes, texts)

    def _declare(self, codes: Codes, record: dict[str, Any]) -> None:
        """Keys that name languages give no direction, as their order means nothing. English used to be the source."""
        english = [code for code in codes if covers("en", code)]
        if self.options.legacy:
            if len(codes) == 2 and len(english) == 1:
                self.declared = english[0], codes[1 - codes.index(english[0])]
        elif len(codes) == 2 and language_keys(tuple(record)):
            self.declared = codes[0], codes[1]


def json_line(record: Mapping[str, object]) -> str:
    """Returns a record as JSON, without the characters at which some readers break a line."""
    text = json.dumps(record, ensure_ascii=False)
    return text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)})


def holds_pairs(head: str) -> bool:
    """Says whether the first line of a file is a JSON object with a source and a target."""
    with contextlib.suppress(ValueError):
        codes, texts = _texts(_parse(normalize(head).lstrip().partition("\n")[0]), UNKNOWN)
        return len(codes) > 1 and all(isinstance(text, str) for text in texts)
    return False


def _parse(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line, parse_int=str, parse_float=str)  # a number is text here, as it was written
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg}: column {error.colno}") from None
    if not isinstance(record, dict):
        raise ValueError("it has no keys")
    return record


def _texts(record: dict[str, Any], wanted: Languages, legacy: bool = False) -> tuple[Codes, list[Any]]:
    """Returns the languages of a record and their texts. Hugging Face's datasets nest them under "translation"."""
    if isinstance(nested := record.get("translation"), dict):
        record = nested
    naming = () if legacy else language_keys(tuple(record))
    codes, keys = _chosen_keys(tuple(key for key in record if key not in naming), wanted, legacy)
    if naming and codes == UNKNOWN:
        codes = tuple(language_of_title(name) or name for name in (str(record[key] or "") for key in naming))
    if record is nested and len(keys) < 2:  # here even a rare code is a language
        codes = keys = tuple(record)
    return codes, ["" if record[key] is None else record[key] for key in keys]


@functools.lru_cache(256)
def _chosen_keys(keys: tuple[str, ...], wanted: Languages, legacy: bool) -> tuple[Codes, tuple[str, ...]]:
    if set(wanted) <= set(keys):
        return wanted, wanted
    if sides := titled_sides([key.lower() for key in keys], legacy=legacy):
        return UNKNOWN, tuple(keys[number - 1] for number in sides)
    languages = language_titles(keys, wanted=wanted)
    return tuple(languages.values()), tuple(keys[number - 1] for number in languages)
