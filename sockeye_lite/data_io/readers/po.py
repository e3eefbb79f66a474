"""Message catalogues of gettext."""

from collections.abc import Iterator

from sockeye_lite.data_io.readers.reader import READERS
from sockeye_lite.data_io.readers.units import Unit, UnitReader
from sockeye_lite.data_io.syntax.po import read_entries

_MANY = 5  # a count that takes the ordinary plural, also in languages with a dual


@READERS.register("po")
class PoReader(UnitReader):
    format = "po"

    def units(self) -> Iterator[Unit]:
        singular, plural = 0, 1
        for entry in read_entries(self.name, self.files[0].lines()):
            if header := entry.header:
                self.declared = header.source_language, header.language
                singular, plural = header.form_for(1), header.form_for(_MANY)
            if (message := entry.message) is None:
                continue
            unfit = "obsolete" if message.obsolete else "fuzzy" if message.fuzzy else ""
            forms = message.msgstr_plural
            yield Unit(entry.line, self.declared, (message.msgid, forms.get(singular, message.msgstr)), unfit)
            if message.msgid_plural:
                yield Unit(entry.line, self.declared, (message.msgid_plural, forms.get(plural, "")), unfit)
