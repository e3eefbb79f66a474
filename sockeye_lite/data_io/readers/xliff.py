"""XLIFF 1.2 and 2."""

from collections.abc import Iterator

from sockeye_lite.data_io.readers.reader import READERS
from sockeye_lite.data_io.readers.units import Unit, UnitReader
from sockeye_lite.data_io.syntax.xliff import Segment, read_segments


@READERS.register("xliff")
class XliffReader(UnitReader):
    format = "xliff"

    def units(self) -> Iterator[Unit]:
        for segment in read_segments(self.name, self.files[0].valid_text()):
            languages = segment.languages
            if not any(self.declared):
                self.declared = languages
            texts = segment.source.plain_text(), segment.target.plain_text() if segment.target else ""
            yield Unit(segment.element.line, languages, texts, _flaw(segment))


def _flaw(segment: Segment) -> str:
    if not segment.is_translatable:
        return "not to be translated"
    if segment.is_untranslated:
        return "untranslated"
    return "in need of review" if segment.state.startswith("needs-") else ""
