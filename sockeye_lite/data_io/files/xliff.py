"""XLIFF 1.2 and 2. It reads the pairs of a file's segments, and fills in those that have no translation."""

import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from xml.sax.saxutils import escape, quoteattr

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.document import (
    APPROVED,
    MAX_TEXT_CHARACTERS,
    Document,
    Memory,
    Passage,
    Provenance,
    Translations,
    edited,
    with_utf8_declared,
)
from sockeye_lite.data_io.files.reader import READERS, UNREVIEWED, Unit, UnitReader
from sockeye_lite.data_io.files.xml import CODES, FORBIDDEN, PLACEHOLDERS, Element, read_elements
from sockeye_lite.tokenization.languages import language_tag
from sockeye_lite.tokenization.masking import Code

logger = logging.getLogger(__name__)

MACHINE_QUALIFIER, MACHINE_SUBSTATE = "mt-suggestion", "sockeye-lite:mt"
# The states of Trados (conf) and of memoQ (mq:status).
_UNCONFIRMED = ("Draft", "Unspecified", "NotStarted", "PreTranslated", "PartiallyEdited", "MachineTranslated")
_REJECTED = ("RejectedTranslation", "RejectedSignOff", "Rejected")


@dataclass(frozen=True)
class Segment:
    unit: Element
    source: Element  # in a unit of version 1.2 with several segments, these two are <mrk mtype="seg">
    target: Element | None
    holder: Element | None  # the element with the state: the <target> in version 1.2, and the <segment> in version 2
    trados: Element | None = None  # its <sdl:seg>

    @property
    def is_version_2(self) -> bool:
        return self.unit.name == "unit"

    @property
    def languages(self) -> tuple[str, str]:
        """The codes of source and target. One that the file does not name is empty."""
        source, target = ("srcLang", "trgLang") if self.is_version_2 else ("source-language", "target-language")
        own = self.target.attributes.get("xml:lang", "") if self.target else ""
        return self.unit.inherited(source), self.unit.inherited(target) or own

    @property
    def is_translatable(self) -> bool:
        is_header = self.unit.attributes.get("restype") == "x-gettext-domain-header"
        return self.unit.inherited("translate") != "no" and not is_header

    @property
    def is_locked(self) -> bool:
        attributes = self.unit.attributes | (self.trados.attributes if self.trados else {})
        locks = (value for name, value in attributes.items() if name.rpartition(":")[2] == "locked")
        return any(value in ("true", "yes", "1", "locked") for value in locks)

    @property
    def is_untranslated(self) -> bool:
        """True if the target is missing, is blank, or is a copy of the source that waits for a translator."""
        text = self.target.plain_text().strip() if self.target else ""
        if self.trados:
            waits = self._tool_state in ("", *_UNCONFIRMED) and self.trados.attributes.get("origin") != "mt"
        else:
            waits = self._state in ("new", "needs-translation", "initial")
        return not text or (waits and text == self.source.plain_text().strip())

    @property
    def is_machine_made(self) -> bool:
        """True if the target is marked as a model's, and nobody has moved its state on. Tools may leave the mark."""
        marks = self.holder.attributes if self.holder else {}
        if self.is_version_2:
            return marks.get("subState") == MACHINE_SUBSTATE and self._state in ("initial", "translated")
        return marks.get("state-qualifier") == MACHINE_QUALIFIER and (not self._state or self._needs_review)

    @property
    def flaw(self) -> str:
        """Why the segment is no training pair, or nothing."""
        if not self.is_translatable:
            return "not to be translated"
        if self.is_untranslated:
            return "untranslated"
        if self._tool_state in _REJECTED:
            return "rejected"
        if self.trados and self._tool_state:  # it is the segment's own, while the target's state is the whole unit's
            return "in need of review" if self._tool_state in _UNCONFIRMED else ""
        if self.is_machine_made:
            return UNREVIEWED
        return "in need of review" if self._needs_review or self._tool_state in _UNCONFIRMED else ""

    @property
    def legacy_flaw(self) -> str:
        """The same by the first rules, which knew only `translate` and a `state` that is written out."""
        waits = self.holder and "state" in self.holder.attributes and self.is_untranslated
        return "unfinished" if not self.is_translatable or waits or self._needs_review else ""

    @property
    def _state(self) -> str:
        state = self.holder.attributes.get("state", "") if self.holder else ""
        return state or ("initial" if self.is_version_2 else "")

    @property
    def _needs_review(self) -> bool:
        return self._state.startswith("needs-")

    @property
    def _tool_state(self) -> str:
        return self.trados.attributes.get("conf", "") if self.trados else self.unit.attributes.get("mq:status", "")


def read_units(file_name: str, blocks: Iterable[str]) -> Iterator[list[Segment]]:
    """Yields the segments of each unit that has some."""
    for unit in read_elements(file_name, blocks, ("trans-unit", "unit")):
        if segments := list(_segments(unit)):
            yield segments


def _segments(unit: Element) -> Iterator[Segment]:
    for segment in unit.children("segment"):
        if source := segment.child("source"):
            yield Segment(unit, source, segment.child("target"), segment)
    if not (source := unit.child("seg-source") or unit.child("source")):
        return
    target, sources = unit.child("target"), marked_segments(source)
    targets = marked_segments(target) if target else {}
    trados = {each.attributes.get("id"): each for each in unit.descendants() if each.name == "seg"}
    whole = Segment(unit, source, target, target)
    if not sources or not (targets or whole.is_untranslated):
        yield whole
        return
    for name, each in sources.items():
        yield Segment(unit, each, targets.get(name), target, trados.get(name.replace("_x0020_", " ")))


def marked_segments(element: Element) -> dict[str, Element]:
    """Returns the segments that version 1.2 marks inside a source or target, by their ids."""
    marks = (each for each in element.descendants() if each.name == "mrk" and each.attributes.get("mtype") == "seg")
    return {each.attributes.get("mid") or f"#{number}": each for number, each in enumerate(marks)}


@READERS.register("xliff")
class XliffReader(UnitReader):
    format = "xliff"

    def units(self) -> Iterator[Unit]:
        for segments in read_units(self.name, self.files[0].valid_text()):
            first, legacy = segments[0], self.options.legacy
            if legacy and (source := first.unit.child("source")):  # a unit of version 1.2 was one pair
                segments = [Segment(first.unit, source, first.holder, first.holder)]
            for each in segments:
                if not any(self.declared):
                    self.declared = each.languages
                texts = each.source.plain_text(), each.target.plain_text() if each.target else ""
                yield Unit(each.source.line, each.languages, texts, each.legacy_flaw if legacy else each.flaw)


_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_GAPS = re.compile(r"(\n\s*\n|\t)")
_LINE_GAPS = re.compile(r"([\n\t])")  # where white space is preserved
_NOT_XML = re.compile("[\0-\b\v\f\x0e-\x1f\ufffe\uffff]")
_VERSION_1_MARKS = {"state": "needs-review-translation", "state-qualifier": MACHINE_QUALIFIER}
_VERSION_2_MARKS = {"state": "translated", "subState": MACHINE_SUBSTATE}
_TRADOS_MARKS = {"conf": "Draft", "origin": "mt"}

_Edit = tuple[int, int, bytes]  # the parser counts bytes, so the edits are made in the text's UTF-8
_Unit = list[Segment]
_Place = tuple[tuple[str, str], ...]  # the kind and the name of a unit, and of each group and file around it


class Xliff(Document):
    def parse(self) -> None:
        self._data = self.text.encode()
        self._units = list(read_units(self.name, [self.lines_before, self.text]))
        if not self._units:
            raise InputError(f"{self.name} has no XLIFF segments.")
        for languages in dict.fromkeys(each.languages for unit in self._units for each in unit):
            self.require_languages(*languages)
        self._passages: dict[Element, Passage] = {}  # by their sources
        for unit in self._units:
            protected: set[str] = set()
            for source, segment in _sources(unit):
                parts = list(self._parts(source, protected))  # of every source, as a protected span may begin in any
                if segment and segment.is_translatable and segment.is_untranslated and not segment.is_locked:
                    if sum(len(part) if isinstance(part, str) else 1 for part in parts) > MAX_TEXT_CHARACTERS:
                        raise self.too_long(source.line)
                    gaps = _LINE_GAPS if source.inherited("xml:space") == "preserve" else _GAPS
                    self._passages[source] = Passage(parts, gaps)
        self.passages = list(self._passages.values())
        self.kept = sum(map(len, self._units)) - len(self.passages)
        self._approved: dict[Element, str] = {}  # the texts from a memory, by their sources

    def recall(self, memory: Memory) -> None:
        for source in [each for each in self._passages if not any(isinstance(part, Element) for part in each.content)]:
            if (text := memory.exact(source.plain_text())) is not None:
                self._approved[source] = text
                del self._passages[source]
        self.passages, self.recalled = list(self._passages.values()), len(self._approved)

    def render(self, translations: Translations) -> str:
        texts = {
            source: passage.render(translations, _as_xml)
            for source, passage in self._passages.items()
            if passage.is_translated(translations)
        } | {source: _as_xml(text) for source, text in self._approved.items()}
        units = [unit for unit in self._units if any(each.source in texts for each in unit)]
        edits = [*(edit for unit in units for edit in self._unit_edits(unit, texts)), *self._language_edits(units)]
        return with_utf8_declared(edited(self._data, edits).decode())

    def merged_into(self, old: "Xliff") -> str:
        """A model's targets stay too while their source does, since nothing shows whether someone corrected them."""
        ours, theirs = _by_place(self._units), _by_place(old._units)
        if not any(map(_is_by_a_person, old._units)) and not any(
            _source_texts(ours[key]) == _source_texts(theirs[key]) for key in ours.keys() & theirs.keys()
        ):
            return self.text
        edits: list[_Edit] = []
        # In each group, a new unit follows the one that precedes it in this file, or else comes first.
        firsts = {key[0][1:]: unit[0].unit for key, unit in reversed(theirs.items())}
        lasts: dict[_Place, Element] = {}
        for key, unit in ours.items():
            markup, group = self._markup(unit[0].unit).encode(), key[0][1:]
            if not (mine := theirs.pop(key, None)):
                if group not in firsts:
                    raise self.merge_error(old, f"it lacks the file or group of the unit at line {unit[0].unit.line}")
                indent = old._indent(firsts[group]).encode()
                place = old._end(lasts[group]) if group in lasts else firsts[group].start - len(indent)
                edits.append((place, place, indent + markup))
                continue
            element = lasts[group] = mine[0].unit
            if _source_texts(unit) != _source_texts(mine) or _adds_translations(unit, mine):
                if _is_by_a_person(mine):
                    raise self.merge_error(old, f"its unit at line {element.line} has another source or translation")
                edits.append((element.start, old._end(element), markup))
        gone = [unit[0].unit for unit in theirs.values() if not _is_by_a_person(unit)]
        edits += [(each.start - len(old._indent(each)), old._end(each), b"") for each in gone]
        if edits and not _namespaces(self._units) <= _namespaces(old._units):
            raise self.merge_error(old, "it has another version of XLIFF, or lacks one of the namespaces")
        return edited(old._data, edits).decode()

    def _unit_edits(self, unit: _Unit, texts: Mapping[Element, str]) -> Iterator[_Edit]:
        done = [each for each in unit if each.source in texts]
        yield from (self._retagged(each.trados, _TRADOS_MARKS) for each in done if each.trados)
        first = done[0]
        provenances = [
            APPROVED if each.source in self._approved else self.provenance_of([self._passages[each.source]])
            for each in done
        ]
        if first.is_version_2:
            for each, provenance in zip(done, provenances, strict=True):
                assert each.holder
                yield self._retagged(
                    each.holder, _VERSION_2_MARKS | ({"state": "initial"} if provenance.is_doubtful else {})
                )
                yield self._target(each.source, each.target, texts[each.source], {})
        elif first.source.name != "mrk":
            yield self._target(first.source, first.target, texts[first.source], _VERSION_1_MARKS)
        elif first.holder and any(each.target for each in unit) and first.holder.plain_text().strip():
            yield self._retagged(first.holder, _VERSION_1_MARKS)
            yield from self._segment_edits(unit, texts)
        else:  # the target mirrors the source, with the tags and spaces around its segments
            source = next(each for each in first.source.lineage() if each.parent is first.unit)
            start = self._tag_end(source.start)
            marks = [(each.source, self._filled(each.source, texts.get(each.source, ""))) for each in unit]
            edits = [(mark.start - start, self._end(mark) - start, new) for mark, new in marks]
            mirror = edited(self._data[start : source.closing], edits).decode()
            yield self._target(source, first.holder, mirror, _VERSION_1_MARKS)
        if (whole := Provenance.of_all(provenances)).says_more:
            yield self._note(first.unit, whole)

    def _note(self, unit: Element, provenance: Provenance) -> _Edit:
        """In version 1.2, notes follow the target. In version 2, they stand together before the data and segments."""
        parts, name = [each for each in unit.content if isinstance(each, Element)], self._sibling_name(unit, "note")
        note = _element(name, f' {"category" if unit.name == "unit" else "from"}="sockeye-lite"', provenance)
        notes = [each for holder in unit.children("notes") for each in holder.children("note")]
        if before := notes if unit.name == "unit" else parts:
            return self._end(before[-1]), self._end(before[-1]), (self._indent(before[-1]) + note).encode()
        first = next(each for each in parts if each.name in ("originalData", "segment", "ignorable"))
        markup = _element(self._sibling_name(unit, "notes"), "", note) + self._indent(first)
        return first.start, first.start, markup.encode()

    def _sibling_name(self, element: Element, name: str) -> str:
        """Returns a name with the prefix that an element has for its namespace."""
        return self._tag_name(element).removesuffix(element.name) + name

    def _segment_edits(self, unit: _Unit, texts: Mapping[Element, str]) -> Iterator[_Edit]:
        """Fills the segments that a partly translated target leaves open. One that it lacks joins its neighbour."""
        place, is_first = next(each.target.start for each in unit if each.target), True
        for each in unit:
            if each.target:
                place, is_first = self._end(each.target), False
                if each.source in texts:
                    yield each.target.start, place, self._filled(each.target, texts[each.source])
            elif each.source in texts:
                mark = self._filled(each.source, texts[each.source])
                yield place, place, mark + b" " if is_first else b" " + mark

    def _language_edits(self, units: list[_Unit]) -> Iterator[_Edit]:
        """Names the target language of these units, where the file does not."""
        unnamed: dict[Element, str] = {}
        for first, *_ in units:
            holder, attribute = ("xliff", "trgLang") if first.is_version_2 else ("file", "target-language")
            if not first.unit.inherited(attribute):
                unnamed |= {each: attribute for each in first.unit.lineage() if each.name == holder}
        if language := self.language or self.model_languages[1]:
            yield from (self._retagged(each, {name: language_tag(language)}) for each, name in unnamed.items())
        elif unnamed:
            logger.warning("Neither %s nor the model names the target language. --target-lang adds it.", self.name)

    def _target(self, source: Element, target: Element | None, markup: str, marks: Mapping[str, str]) -> _Edit:
        name = re.sub("(seg-)?source$", "target", self._tag_name(source))
        tag = _with_attributes(self._start_tag(target).rstrip("/>") + ">" if target else f"<{name}>", marks)
        element = f"{tag}{markup}</{name}>"
        if target:
            return target.start, self._end(target), element.encode()
        return self._end(source), self._end(source), (self._indent(source) + element).encode()

    def _filled(self, element: Element, markup: str) -> bytes:
        return f"{self._start_tag(element).rstrip('/>')}>{markup}</{self._tag_name(element)}>".encode()

    def _retagged(self, element: Element, attributes: Mapping[str, str]) -> _Edit:
        tag = _with_attributes(self._start_tag(element), attributes)
        return element.start, self._tag_end(element.start), tag.encode()

    def _parts(self, element: Element, protected: set[str]) -> Iterator[str | Code]:
        """`protected` has the ids of the open <sm translate="no">. Up to their <em>, all is one word that is copied."""
        for is_copied, group in itertools.groupby(self._pieces(element, protected), lambda piece: piece[0]):
            parts = (part for _, part in group)
            if is_copied:
                yield Code("".join(escape(part) if isinstance(part, str) else part.markup for part in parts), "word")
            else:
                yield from parts

    def _pieces(self, element: Element, protected: set[str]) -> Iterator[tuple[bool, str | Code]]:
        for each in element.content:
            if isinstance(each, str):
                yield bool(protected), re.sub(f"{FORBIDDEN}+", " ", each)
                continue
            is_kept = each.attributes.get("translate") == "no" or each.attributes.get("mtype") == "protected"
            if each.name == "sm" and is_kept:
                protected.add(each.attributes.get("id", ""))
            if each.name in CODES or is_kept or not each.content:
                is_word = is_kept or (each.name in PLACEHOLDERS and each.attributes.get("ctype") != "lb")
                yield bool(protected), Code(self._markup(each), "word" if is_word else "mark")
            else:
                was_protected, inner = bool(protected), list(self._pieces(each, protected))
                is_copied = was_protected and bool(protected)
                yield is_copied, Code(self._start_tag(each), "opens")
                yield from ((is_copied or copied, part) for copied, part in inner)
                yield is_copied, Code(self._data[each.closing : self._end(each)].decode(), "closes")
            if each.name == "em":
                protected.discard(each.attributes.get("startRef", ""))

    def _markup(self, element: Element) -> str:
        return self._data[element.start : self._end(element)].decode()

    def _indent(self, element: Element) -> str:
        """Returns the line break and the spaces before an element that begins a line."""
        indent = re.search(rb"\n[ \t]*\Z", self._data[max(0, element.start - 200) : element.start])
        return indent[0].decode() if indent else ""

    def _tag_name(self, element: Element) -> str:
        return re.split(r"[\s/>]", self._start_tag(element))[0][1:]

    def _start_tag(self, element: Element) -> str:
        return self._data[element.start : self._tag_end(element.start)].decode()

    def _end(self, element: Element) -> int:
        return self._tag_end(element.start if self._start_tag(element).endswith("/>") else element.closing)

    def _tag_end(self, start: int) -> int:
        tag = _TAG.match(self._data, start)
        assert tag
        return tag.end()


def _as_xml(text: str) -> str:
    return escape(_NOT_XML.sub("", text))


def _element(name: str, attributes: str, content: object) -> str:
    return f"<{name}{attributes}>{content}</{name}>"


def _sources(unit: _Unit) -> list[tuple[Element, Segment | None]]:
    """Returns the sources of a unit in order, with those of the <ignorable> parts between its segments."""
    ignorable = [(source, None) for each in unit[0].unit.children("ignorable") if (source := each.child("source"))]
    return sorted([*((each.source, each) for each in unit), *ignorable], key=lambda pair: pair[0].start)


def _by_place(units: list[_Unit]) -> dict[tuple[_Place, int], _Unit]:
    """Returns units by their place, and by their number among those that share it."""
    seen: Counter[_Place] = Counter()
    placed = {}
    for unit in units:
        lineage = unit[0].unit.lineage()
        place = tuple((each.name, each.attributes.get("id") or each.attributes.get("original", "")) for each in lineage)
        seen[place] += 1
        placed[place, seen[place]] = unit
    return placed


def _source_texts(unit: _Unit) -> str:
    """Returns what a unit's source says, however a tool has segmented or indented it."""
    sources = unit[0].unit.children("source") or [source for source, _ in _sources(unit)]
    return "".join(word for source in sources for word in source.plain_text().split())


def _translations(unit: _Unit) -> set[str]:
    return {each.target.plain_text() for each in unit if each.target and not each.is_untranslated}


def _adds_translations(unit: _Unit, other: _Unit) -> bool:
    return _is_by_a_person(unit) and not _translations(unit) <= _translations(other)


def _is_by_a_person(unit: _Unit) -> bool:
    """Says whether a unit may hold a person's translation. Version 1.2 has one mark for all segments of a unit."""
    has_one_mark = len(unit) > 1 and not unit[0].is_version_2
    return any(not each.is_untranslated and (has_one_mark or not each.is_machine_made) for each in unit)


def _namespaces(units: list[_Unit]) -> set[tuple[str, str]]:
    around = list(units[0][0].unit.lineage())[1:]
    return {(name, value) for each in around for name, value in each.attributes.items() if name.startswith("xmlns")}


def _with_attributes(tag: str, attributes: Mapping[str, str]) -> str:
    end = "/>" if tag.endswith("/>") else ">"
    attribute = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
    others = attribute.sub(lambda found: "" if found[1] in attributes else found[0], tag.removesuffix(end))
    return others + "".join(f" {name}={quoteattr(value)}" for name, value in attributes.items()) + end
