"""`TextChunk`: a few thousand rows of text, which is the unit in which corpora are read and encoded."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from sockeye_lite.core.errors import InputError

T = TypeVar("T")

_CHUNK_ROWS = 4096
_CHUNK_CHARACTERS = 1 << 24
_LINE_BREAK_OR_TAB = re.compile(r"[\t\n\r]")


@dataclass(frozen=True)
class TextChunk:
    origin: str  # the names of its files
    line_numbers: Sequence[int]
    columns: list[list[str]]  # source, target, then the source's factors
    is_line_aligned: bool = False  # its sides come from two files

    @contextlib.contextmanager
    def naming_origin(self) -> Iterator[None]:
        """Puts the names of the files before the message of an `InputError` that knows only the line."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None


def one_line(text: str) -> str:
    """Returns text without surrounding space, and with one space for each line break or tab and the space around it."""
    if text.isprintable():
        return text.strip()
    return " ".join(filter(None, (part.strip(" ") for part in _LINE_BREAK_OR_TAB.split(text)))).strip()


def in_chunks(rows: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    """Groups rows into lists of the size of a chunk. Very long rows make shorter lists."""
    rest = iter(rows)
    while True:
        chunk: list[T] = []
        size = 0
        while len(chunk) < _CHUNK_ROWS and size < _CHUNK_CHARACTERS and (part := list(itertools.islice(rest, 64))):
            chunk += part
            size += sum(map(characters, part))
        if not chunk:
            return
        yield chunk
