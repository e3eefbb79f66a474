"""Streams the units of an XML file as small trees. It expands no entity and opens no other file."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from sockeye_lite.core.errors import InputError

MAX_DEPTH = 100
MAX_UNIT_BYTES = 4 << 20
_BLOCK_CHARACTERS = 1 << 16

# Inline elements of TMX and XLIFF that stand for the original's formatting. What they hold is not text.
PLACEHOLDERS = frozenset({"ph", "x", "ut", "cp"})
CODES = PLACEHOLDERS | {"bpt", "ept", "it", "bx", "ex", "sc", "ec", "sm", "em"}
# Tools export characters that XML forbids. Each is read as this one, so that it costs one unit and not the file.
FORBIDDEN = "\x7f"
_FORBIDDEN = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]|&#(?:x([0-9a-fA-F]{1,8})|([0-9]{1,8}));")
_CUT_REFERENCE = re.compile(rb"&[#\w]{0,10}\Z")
_REMOVED_CODE = re.compile(r"[ \0\1]*[\0\1][ \0\1]*")  # XML cannot hold these two characters


@dataclass(slots=True, eq=False)
class Element:
    name: str  # without its namespace prefix
    attributes: dict[str, str]
    parent: "Element | None"
    line: int
    start: int  # where its start tag begins, in bytes of UTF-8
    closing: int = 0  # where its end tag begins
    content: "list[Element | str]" = field(default_factory=list)

    def children(self, name: str) -> "list[Element]":
        return [each for each in self.content if isinstance(each, Element) and each.name == name]

    def child(self, name: str) -> "Element | None":
        return next(iter(self.children(name)), None)

    def descendants(self) -> "Iterator[Element]":
        for each in self.content:
            if isinstance(each, Element):
                yield each
                yield from each.descendants()

    def lineage(self) -> "Iterator[Element]":
        """Yields the element and its ancestors, up to the root."""
        yield self
        if self.parent:
            yield from self.parent.lineage()

    def inherited(self, attribute: str) -> str:
        """Returns the attribute of the nearest element that has it, or an empty string."""
        return next((each.attributes[attribute] for each in self.lineage() if attribute in each.attributes), "")

    def plain_text(self) -> str:
        """Returns the text without inline codes. A placeholder between two words leaves a space."""
        text = "".join(self._parts())
        return _REMOVED_CODE.sub(_space_for, text) if "\0" in text or "\1" in text else text

    def _parts(self) -> Iterator[str]:
        for each in self.content:
            if isinstance(each, str):
                yield each
            elif each.name in CODES:
                yield "\0" if each.name in PLACEHOLDERS else "\1"
            else:
                yield from each._parts()


def _space_for(codes: re.Match[str]) -> str:
    before, after = codes.string[codes.start() - 1 : codes.start()], codes.string[codes.end() : codes.end() + 1]
    parts_words = "\0" in codes[0] and after.isalnum() and (before.isalnum() or before in ".,:;!?")
    return " " if " " in codes[0] or parts_words else ""


def _masked(found: re.Match[bytes]) -> bytes:
    """Returns a valid character reference as it is, and anything else as `FORBIDDEN`, in as many bytes."""
    code = int(found[1], 16) if found[1] else int(found[2] or 0)
    is_valid = (
        code in (9, 10, 13) or 32 <= code < 0xD800 or (0xE000 <= code < 0x110000 and code not in (0xFFFE, 0xFFFF))
    )
    return found[0] if is_valid else FORBIDDEN.encode() * len(found[0])


def read_elements(file_name: str, blocks: Iterable[str], names: Collection[str]) -> Iterator[Element]:
    """Yields the elements with these `names`, whole. Their ancestors have attributes, but no content."""
    builder = _Builder(file_name, names)
    for block in blocks:
        for start in range(0, len(block), _BLOCK_CHARACTERS):  # the limit on a unit is checked after each
            yield from builder.feed(block[start : start + _BLOCK_CHARACTERS])
    yield from builder.feed("", final=True)


class _Builder:
    def __init__(self, file_name: str, names: Collection[str]) -> None:
        self._file_name, self._names = file_name, names
        self._open: list[Element] = []
        self._unit: Element | None = None
        self._finished: list[Element] = []
        self._held_back = b""
        self._fed = self._skipped_lines = 0
        self._parser = parser = expat.ParserCreate("utf-8")  # the text is decoded already, whatever it declares
        parser.buffer_text = parser.specified_attributes = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._text
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity

    def feed(self, text: str, final: bool = False) -> list[Element]:
        if not self._fed:  # XML allows nothing before its declaration, but editors put blank lines there
            stripped = text.lstrip("\ufeff \t\r\n")
            self._skipped_lines += text.count("\n", 0, len(text) - len(stripped))
            text = stripped
        data = self._held_back + text.encode()
        cut = None if final else _CUT_REFERENCE.search(data[-12:])
        self._held_back = cut[0] if cut else b""
        data = _FORBIDDEN.sub(_masked, data.removesuffix(self._held_back))
        self._fed += len(data)
        try:
            self._parser.Parse(data, final)
        except expat.ExpatError as error:
            problem = "the file ends too early" if final else expat.ErrorString(error.code)
            raise self._error(f"not well-formed XML ({problem})") from None
        if self._fed - (self._unit.start if self._unit else self._parser.CurrentByteIndex) > MAX_UNIT_BYTES:
            raise self._error(f"a unit or tag is longer than the limit of {MAX_UNIT_BYTES >> 20} MiB")
        finished, self._finished = self._finished, []
        return finished

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self._open) == MAX_DEPTH:
            raise self._error(f"elements are nested deeper than the limit of {MAX_DEPTH} levels")
        parent, line = self._open[-1] if self._open else None, self._parser.CurrentLineNumber + self._skipped_lines
        element = Element(name.rpartition(":")[2], attributes, parent, line, self._parser.CurrentByteIndex)
        if self._unit:
            self._open[-1].content.append(element)
        elif element.name in self._names:
            self._unit = element
        self._open.append(element)

    def _end(self, name: str) -> None:
        element = self._open.pop()
        element.closing = self._parser.CurrentByteIndex
        if element is self._unit:
            self._finished.append(element)
            self._unit = None

    def _text(self, text: str) -> None:
        if self._unit:
            self._open[-1].content.append(text)

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise self._error(f"the XML entity '{name[:40]}' is refused, as entities are never expanded. Write it out")

    def _error(self, problem: str) -> InputError:
        return InputError(f"{self._file_name}, line {self._parser.CurrentLineNumber + self._skipped_lines}: {problem}.")
