"""Streams the entries of a gettext PO file, each with the lines that it came from."""

import gettext
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polib

from sockeye_lite.core.errors import InputError

MAX_ENTRY_LINES = 100_000
_MAX_PLURAL_FORMS = 20
_TRANSLATION = re.compile(r"\s*(?:#~\s*)?msgstr")
_CONTINUATION = re.compile(r'\s*(?:(?:#~\s*)?(?:msgstr|")|$)')
_LINE = re.compile(r'\s*(?:#.*|(?:(msg\w+(?:\[\d+\])?)\s*)?("(?:[^"\\]|\\.)*")\s*)?')
_RARE_LINE_BREAK = re.compile("[\r\v\f\x1c-\x1e\x85\u2028\u2029]")  # polib would end a line at each of them


@dataclass(frozen=True)
class Header:
    language: str = ""
    source_language: str = ""
    plural_forms: str = ""

    def form_for(self, count: int) -> int:
        """Returns the index of the plural form for a count. Without a valid rule, that of English applies."""
        rule = re.search(r"\bplural\s*=([^;]+)", self.plural_forms)
        try:
            return gettext.c2py(rule[1])(count) if rule else int(count != 1)  # it accepts nothing but arithmetic
        except (ValueError, ArithmeticError, SyntaxError):
            return int(count != 1)

    @property
    def form_count(self) -> int | None:
        count = re.search(r"nplurals\s*=\s*([1-9]\d?)\b", self.plural_forms)
        return min(int(count[1]), _MAX_PLURAL_FORMS) if count else None


@dataclass(frozen=True)
class Entry:
    line: int
    lines: list[str]  # as the file has them, with the blank ones that follow
    message: Any = None  # a `polib.POEntry`, unless the lines are the header or only comments
    header: Header | None = None


def read_entries(file_name: str, lines: Iterable[str]) -> Iterator[Entry]:
    """Yields entries that together hold all `lines`."""
    pending: list[str] = []
    first, translated = 1, False
    for number, line in enumerate(lines, 1):
        if translated and not _CONTINUATION.match(line):
            yield _parse(file_name, first, pending)
            pending, first, translated = [], number, False
        pending.append(line)
        translated = translated or bool(_TRANSLATION.match(line))
        if len(pending) > MAX_ENTRY_LINES:
            raise InputError(f"{file_name}, line {first}: an entry exceeds the limit of {MAX_ENTRY_LINES:,} lines.")
    if not translated and any(line.lstrip().startswith("msg") for line in pending):
        raise InputError(f"{file_name}, line {first}: the last entry has no msgstr. Is the file cut off?")
    if pending:
        yield _parse(file_name, first, pending)


def _parse(file_name: str, first: int, lines: list[str]) -> Entry:
    tidy = []  # polib misreads a string without its closing quote, and knows only some kinds of comment
    for number, line in enumerate(lines, first):
        if not (parts := _LINE.fullmatch(line)):
            raise InputError(f"{file_name}, line {number}: {line[:40]!r} is not valid in a PO file.")
        if parts[2]:
            tidy.append(f"{parts[1] or ''} {parts[2]}")
        elif flags := re.fullmatch(r"\s*#,(.*)", line):
            tidy.append(f"#, {flags[1]}")
        elif re.match(r'\s*#~\s+(msg|")', line):
            tidy.append(line)
    try:
        catalogue = polib.pofile("\n".join(_RARE_LINE_BREAK.sub(r"\\n", line) for line in tidy), encoding="utf-8")
    except (OSError, ValueError):
        raise InputError(f"{file_name}, line {first}: this is no valid PO entry.") from None
    fields = catalogue.metadata
    if catalogue and (catalogue[0].msgid or catalogue[0].msgctxt):
        return Entry(first, lines, catalogue[0])
    names = ("Language", "X-Source-Language", "Plural-Forms")
    return Entry(first, lines, header=Header(*(fields.get(name, "") for name in names)) if fields else None)
