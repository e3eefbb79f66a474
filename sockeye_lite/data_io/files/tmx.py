"""Translation memories in TMX 1.1 to 1.4."""

from collections.abc import Iterator

from sockeye_lite.data_io.files.reader import READERS, Unit, UnitReader
from sockeye_lite.data_io.files.xml import read_elements


@READERS.register("tmx")
class TmxReader(UnitReader):
    format = "tmx"

    def units(self) -> Iterator[Unit]:
        for element in read_elements(self.name, self.files[0].valid_text(), ("header", "tu")):
            source_language = element.attributes.get("srclang", "*all*")
            if not self.declared[0] and source_language.lower() != "*all*":
                self.declared = source_language, ""
            if element.name == "tu":
                variants = [
                    (variant.attributes.get("xml:lang") or variant.attributes.get("lang", ""), segment.plain_text())
                    for variant in element.children("tuv")
                    if (segment := variant.child("seg"))
                ]
                yield Unit(element.line, tuple(code for code, _ in variants), [text for _, text in variants])
