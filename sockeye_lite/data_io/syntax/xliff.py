"""Finds the segments of an XLIFF file of version 1.2 or 2."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sockeye_lite.data_io.syntax.xml import Element, read_elements


@dataclass(frozen=True)
class Segment:
    element: Element  # a trans-unit in version 1.2, and a segment in version 2
    source: Element
    target: Element | None

    @property
    def is_version_2(self) -> bool:
        return self.element.name == "segment"

    @property
    def languages(self) -> tuple[str, str]:
        """The codes of source and target. One that the file does not name is empty."""
        source, target = ("srcLang", "trgLang") if self.is_version_2 else ("source-language", "target-language")
        own = self.target.attributes.get("xml:lang", "") if self.target else ""
        return self.element.inherited(source), self.element.inherited(target) or own

    @property
    def state(self) -> str:
        holder = self.element if self.is_version_2 else self.target
        return holder.attributes.get("state", "") if holder else ""

    @property
    def is_translatable(self) -> bool:
        is_header = self.element.attributes.get("restype") == "x-gettext-domain-header"
        return self.element.inherited("translate") != "no" and not is_header

    @property
    def is_untranslated(self) -> bool:
        """True if the target is missing, is blank, or is a copy of the source that waits for a translator."""
        text = self.target.plain_text().strip() if self.target else ""
        return not text or (self.awaits_translation and text == self.source.plain_text().strip())

    @property
    def awaits_translation(self) -> bool:
        return self.state in ("new", "needs-translation", "initial")


def read_segments(file_name: str, blocks: Iterable[str]) -> Iterator[Segment]:
    for element in read_elements(file_name, blocks, ("trans-unit", "segment")):
        if source := element.child("source"):
            yield Segment(element, source, element.child("target"))
