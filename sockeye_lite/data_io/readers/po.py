"""Message catalogues of gettext: PO files, whose entries keep the lines that they came from, and compiled MO files."""

import functools
import gettext
import itertools
import re
import struct
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS
from sockeye_lite.data_io.readers.units import UNREVIEWED, Unit, UnitReader
from sockeye_lite.data_io.syntax.detection import MO_MAGIC
from sockeye_lite.tokenization.normalization import normalize

MAX_ENTRY_LINES = 100_000
MACHINE_COMMENT = re.compile(r"# Machine translation(?: \(checksum \w+\))?\s*")
_MAX_PLURAL_FORMS = 20
_MANY = 5  # a count that takes the ordinary plural, also in languages with a dual

_TRANSLATION = re.compile(r"\s*(?:#~\s*)?msgstr")
_CONTINUATION = re.compile(r'\s*(?:(?:#~\s*)?(?:msgstr|")|$)')
_STRING = re.compile(r'(?:(msg\w+(?:\[\d\d?\])?)\s*)?"([^"\\]*(?:\\.[^"\\]*)*)"')
_KEYWORDS = re.compile(r"(?:msgctxt )?msgid(?: msgid_plural)?(?: msgstr|(?: msgstr\[\d+\])+)")
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{1,2})+)|\\(.)")
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {ord(c): f"\\{key}" for key, c in _ESCAPED.items()}
_plural_rule = functools.lru_cache(16)(gettext.c2py)  # it accepts nothing but arithmetic


@dataclass(frozen=True)
class Header:
    language: str = ""
    source_language: str = ""
    plural_forms: str = ""
    charset: str = "utf-8"

    @classmethod
    def parse(cls, text: str) -> "Header":
        fields = {name.lower(): value.strip() for name, value in re.findall(r"(?m)^[ \t]*([\w-]+):(.*)", text)}
        charset = fields.get("content-type", "").partition("charset=")[2]
        try:
            b"text".decode(charset)
        except (LookupError, ValueError):  # a template says CHARSET
            charset = cls.charset
        language, source, rule = (fields.get(name, "") for name in ("language", "x-source-language", "plural-forms"))
        return cls(language, source, rule, charset)

    def form_for(self, count: int) -> int:
        """Returns the index of the plural form for a count. Without a valid rule, that of English applies."""
        rule = re.search(r"\bplural\s*=([^;]+)", self.plural_forms)
        try:
            return _plural_rule(rule[1])(count) if rule else int(count != 1)
        except (ValueError, ArithmeticError, SyntaxError):
            return int(count != 1)

    @property
    def form_count(self) -> int | None:
        count = re.search(r"nplurals\s*=\s*([1-9]\d?)\b", self.plural_forms)
        return min(int(count[1]), _MAX_PLURAL_FORMS) if count else None


@dataclass(frozen=True)
class Message:
    context: str | None
    singular: str
    plural: str
    translations: Sequence[str]  # one for each plural form
    flags: Sequence[str] = ()
    obsolete: bool = False
    mark: str = ""  # the comment that says that a model translated it

    @property
    def key(self) -> tuple[str | None, str]:
        return self.context, self.singular

    @property
    def is_machine_made(self) -> bool:
        """True if a model wrote the translations, and nobody has changed them since."""
        return self.mark == machine_comment(self.translations)

    @property
    def is_unreviewed(self) -> bool:
        """Like `is_machine_made`, but also true if a mark without a checksum leaves that open."""
        return self.is_machine_made or (bool(self.mark) and "checksum" not in self.mark)


@dataclass(frozen=True)
class Entry:
    line: int
    lines: list[str]  # as the file has them, with the blank ones that follow
    message: Message | None = None  # unless the lines are the header or only comments
    header: Header | None = None


def machine_comment(translations: Iterable[str]) -> str:
    """Returns the mark of a model's translations. Editors keep comments, so only the checksum shows a correction."""
    return f"# Machine translation (checksum {zlib.crc32(normalize(chr(0).join(translations)).encode()):08x})"


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def unescape(text: str, charset: str) -> str:
    """Reads the escapes of C. Those with numbers stand for bytes in the file's `charset`."""

    def characters(found: re.Match[str]) -> str:
        if not found[1]:
            return _ESCAPED.get(found[2], found[0])
        numbers = (int(each[1:], 16) if each[0] == "x" else int(each, 8) for each in found[1].split("\\")[1:])
        return bytes(number & 0xFF for number in numbers).decode(charset, "replace")

    return _ESCAPE.sub(characters, text)


def read_entries(file_name: str, lines: Iterable[str]) -> Iterator[Entry]:
    """Yields entries that together hold all `lines` of a PO file."""
    header = Header()
    for first, group in _grouped(file_name, lines):
        entry = _entry(first, group, _message(file_name, first, group, header.charset))
        header = entry.header or header
        yield entry


def _grouped(file_name: str, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yields the lines of each entry, after the number of the first."""
    pending: list[str] = []
    first, translated = 1, False
    for number, line in enumerate(lines, 1):
        if translated and not _CONTINUATION.match(line):
            yield first, pending
            pending, first, translated = [], number, False
        pending.append(line)
        translated = translated or bool(_TRANSLATION.match(line))
        if len(pending) > MAX_ENTRY_LINES:
            raise InputError(f"{file_name}, line {first}: an entry exceeds the limit of {MAX_ENTRY_LINES:,} lines.")
    if not translated and any(line.lstrip().startswith("msg") for line in pending):
        raise InputError(f"{file_name}, line {first}: the last entry has no msgstr. Is the file cut off?")
    if pending:
        yield first, pending


def _message(file_name: str, first: int, lines: list[str], charset: str) -> Message | None:
    """Parses the lines of one entry. polib and Babel would misread escaped bytes, and a string without its end."""
    lines = [line.strip() for line in lines]
    obsolete = all(line.startswith("#") for line in lines if line)
    fields: list[tuple[str, list[str]]] = []
    for number, line in enumerate(lines, first):
        if string := _STRING.fullmatch(line.removeprefix("#~").lstrip() if obsolete else line):
            if string[1] or not fields:
                fields.append((string[1] or "", []))
            fields[-1][1].append(string[2])
        elif line and not line.startswith("#"):
            raise InputError(f"{file_name}, line {number}: {line[:40]!r} is not valid in a PO file.")
    if not _KEYWORDS.fullmatch(" ".join(keyword for keyword, _ in fields)):
        if obsolete:
            return None
        raise InputError(f"{file_name}, line {first}: this is no valid PO entry.")
    texts = {keyword: unescape("".join(strings), charset) for keyword, strings in fields}
    forms = {int(keyword[7:-1] or 0): text for keyword, text in texts.items() if keyword.startswith("msgstr")}
    return Message(
        texts.get("msgctxt"),
        texts["msgid"],
        texts.get("msgid_plural", ""),
        [forms.get(form, "") for form in range(max(forms) + 1)],
        [flag.strip() for line in lines if line.startswith("#,") for flag in line[2:].split(",")],
        obsolete,
        next(filter(MACHINE_COMMENT.fullmatch, lines), ""),
    )


def _entry(line: int, lines: list[str], message: Message | None) -> Entry:
    if message and message.key == (None, ""):
        return Entry(line, lines, header=None if message.obsolete else Header.parse(message.translations[0]))
    return Entry(line, lines, message)


class _MoFile:
    """Babel would ignore the charset, refuse odd dates, and miss the strings with macros such as <PRIu64>."""

    def __init__(self, data: bytes) -> None:
        self._data, self._order = data, "<" if data.startswith(MO_MAGIC[0]) else ">"
        self._unread = 4 * len(data)  # strings that overlap could add up to any size

    def pairs(self) -> Iterator[list[bytes]]:
        """Yields each source with its translation. A NUL stands between plural forms."""
        revision, count, *tables = self._numbers(4, 4)
        yield from ([self._string(table + 8 * index) for table in tables] for index in range(count))
        if revision & 0xFFFF:
            macros, count, *tables = self._numbers(32, 4)
            yield from ([self._with_macros(table + 4 * index, macros) for table in tables] for index in range(count))

    def _with_macros(self, pointer: int, macros: int) -> bytes:
        (place,) = self._numbers(pointer, 1)
        (start,), parts = self._numbers(place, 1), []
        for position in itertools.count(place + 4, 8):
            length, macro = self._numbers(position, 2)
            parts.append(self._bytes(start, length))
            if macro == 0xFFFFFFFF:
                break
            name, start = self._string(macros + 8 * macro).rstrip(b"\0"), start + length
            parts.append(name if name == b"I" else b"<%s>" % name)
        return b"".join(parts).removesuffix(b"\0")

    def _string(self, pointer: int) -> bytes:
        length, start = self._numbers(pointer, 2)
        return self._bytes(start, length)

    def _numbers(self, start: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"{self._order}{count}I", self._bytes(start, 4 * count))

    def _bytes(self, start: int, length: int) -> bytes:
        self._unread -= length
        if start + length > len(self._data) or self._unread < 0:
            raise EOFError
        return self._data[start : start + length]


def _mo_entries(data: bytes) -> Iterator[Entry]:
    """Yields the entries of an MO file, with their numbers in place of lines."""
    header = Header()
    for number, strings in enumerate(_MoFile(data).pairs(), 1):
        errors = "strict" if strings[0] else "replace"  # the header's own charset is not known yet
        source, target = (each.decode(header.charset, errors) for each in strings)
        context, _, source = source.rpartition("\x04")
        singular, _, plural = source.partition("\0")
        entry = _entry(number, [], Message(context or None, singular, plural, target.split("\0")))
        header = entry.header or header
        yield entry


class _CatalogueReader(UnitReader):
    @abstractmethod
    def entries(self) -> Iterator[Entry]: ...

    def units(self) -> Iterator[Unit]:
        singular, plural = 0, 1
        for entry in self.entries():
            if header := entry.header:
                self.declared = header.source_language, header.language
                singular, plural = header.form_for(1), header.form_for(_MANY)
            if (message := entry.message) is None:
                continue
            forms, unfit = dict(enumerate(message.translations)), self._flaw(message)
            first = forms.get(singular if len(forms) > 1 else 0, "")
            yield Unit(entry.line, self.declared, (message.singular, first), unfit)
            if message.plural:
                yield Unit(entry.line, self.declared, (message.plural, forms.get(plural, "")), unfit)

    def _flaw(self, message: Message) -> str:
        if message.obsolete or "fuzzy" in message.flags:
            return "obsolete" if message.obsolete else "fuzzy"
        return UNREVIEWED if message.is_unreviewed and not self.options.legacy else ""


@READERS.register("po")
class PoReader(_CatalogueReader):
    format = "po"

    def entries(self) -> Iterator[Entry]:
        lines = self.files[0].lines()
        if self.options.legacy:  # all but the simplest escapes were text
            lines = (
                re.sub(r'\\([\\ntrvbf"])?', lambda found: found[0] if found[1] else "\\\\", line) for line in lines
            )
        return read_entries(self.name, lines)


@READERS.register("mo")
class MoReader(_CatalogueReader):
    format = "mo"

    def entries(self) -> Iterator[Entry]:
        data = self.files[0].read_bytes()
        if not data.startswith(MO_MAGIC):
            raise InputError(f"{self.name} is no MO file.")
        try:
            yield from _mo_entries(data)
        except EOFError:
            raise InputError(f"{self.name} is cut off or damaged.") from None
        except UnicodeError as error:
            raise InputError(f"{self.name} has text that is not in the charset of its header ({error}).") from None
