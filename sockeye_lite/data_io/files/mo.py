"""The compiled message catalogues of gettext."""

import itertools
import struct
from collections.abc import Iterator

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.detection import MO_MAGIC
from sockeye_lite.data_io.files.po import CatalogueReader, Entry, Header, Message, entry_of
from sockeye_lite.data_io.files.reader import READERS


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
        entry = entry_of(number, [], Message(context or None, singular, plural, target.split("\0")))
        header = entry.header or header
        yield entry


@READERS.register("mo")
class MoReader(CatalogueReader):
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
