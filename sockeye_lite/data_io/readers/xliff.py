"""XLIFF 1.2 and 2: the segments of its units, and what translation tools record about each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sockeye_lite.data_io.readers.reader import READERS
from sockeye_lite.data_io.readers.units import UNREVIEWED, Unit, UnitReader
from sockeye_lite.data_io.syntax.xml import Element, read_elements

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
            return marks.get("subState") == MACHINE_SUBSTATE and self._state == "translated"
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
