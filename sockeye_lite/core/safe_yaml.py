"""Reads YAML as plain data, within size limits.

Scalars stay text, so that `1e-3`, `n` and `3:3` mean what their option says.
"""

import codecs
import copy
import functools
import io
from collections.abc import Iterator
from typing import Any

import yaml

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, reading

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases written out
TAG_KEY = "!"  # holds the tag of a mapping such as `!ModelConfig`


def load_mapping(path: StrPath) -> dict[str, Any]:
    with reading(path), open(path, "rb") as file:
        return parse_mapping(file.read(MAX_BYTES + 1), path)


def parse_mapping(content: bytes, path: StrPath) -> dict[str, Any]:
    """Does what `load_mapping` does, for the content of a file. `path` serves only for messages."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES:,} bytes, the limit for YAML.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
        document = copy.deepcopy(_document(text))
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        odd = [number for number, each in enumerate(text.split("\n")[:line], 1) if ":\xa0" in each]
        cause = f" Line {odd[0]} has a no-break space after a colon, where YAML needs a plain one." if odd else ""
        raise InputError(f"{path}, line {line}: {error.problem}.{cause}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not UTF-8 YAML: {str(error).splitlines()[0]}.") from None
    if not isinstance(document, dict | None):
        raise InputError(f"{path} must hold lines of the form 'key: value'.")
    return document or {}


def dump(values: dict[str, Any]) -> bytes:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True).encode()


@functools.lru_cache(maxsize=8)  # a resumed run asks for the same files several times, and the parser is slow
def _document(text: str) -> Any:
    return _Builder(yaml.parse(io.StringIO(text), yaml.SafeLoader)).document()


class _Builder:
    """Builds a document from the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def document(self) -> Any:
        documents = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._build(event, depth=1)) is not None:
                documents.append(value)
                _require(len(documents) == 1, "a second document begins", event)
        return documents[0] if documents else None

    def _build(self, event: Any, depth: int) -> Any:
        _require(depth <= MAX_DEPTH, f"nested deeper than the limit of {MAX_DEPTH} levels", event)
        before = self._values
        if isinstance(event, yaml.AliasEvent):
            _require(event.anchor in self._anchors, f"the alias *{event.anchor} is undefined or contains itself", event)
            value, size = self._anchors[str(event.anchor)]
            self._values += size
        else:
            self._values += 1
            value = self._node(event, depth)
            if event.anchor:
                self._anchors[event.anchor] = (value, self._values - before)
        _require(self._values <= MAX_VALUES, f"more than the limit of {MAX_VALUES:,} values", event)
        return value

    def _node(self, event: Any, depth: int) -> Any:
        harmless = not event.tag or "python/" not in event.tag or event.tag.endswith("python/tuple")
        _require(harmless, "Python objects are never loaded", event)
        if isinstance(event, yaml.ScalarEvent):
            return None if not event.style and event.value in ("", "~", "null", "Null", "NULL") else event.value
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._build(item, depth + 1) for item in self._children()]
        mapping = {TAG_KEY: event.tag[1:]} if event.tag and event.tag.startswith("!") else {}
        for key_event in self._children():
            key = self._build(key_event, depth + 1)
            _require(isinstance(key, str), "a key must be plain text", key_event)
            _require(key not in mapping, f"'{key}' is given twice", key_event)
            mapping[key] = self._build(next(self._events), depth + 1)
        return mapping

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event


def _require(holds: bool, problem: str, event: Any) -> None:
    if not holds:
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
