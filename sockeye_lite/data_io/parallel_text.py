"""A parallel corpus as text: it chooses the reader for the files, and hands out their pairs in chunks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.files import StrPath
from sockeye_lite.data_io.readers.reader import READERS, ParallelOptions, Row
from sockeye_lite.data_io.text import TextFile, display_name
from sockeye_lite.tokenization.normalization import normalize

_CHUNK_ROWS = 4096
_CHUNK_CHARACTERS = 1 << 24


@dataclass(frozen=True)
class TextChunk:
    line_numbers: Sequence[int]
    columns: list[list[str]]  # source, target, then the source's factors


@dataclass(frozen=True)
class ParallelText:
    """Reads `paths` (source, target and factors, or one file with both sides) anew each time that it is iterated."""

    paths: Sequence[StrPath]
    options: ParallelOptions = ParallelOptions()

    def __str__(self) -> str:
        return " and ".join(map(display_name, self.paths))

    def __iter__(self) -> Iterator[TextChunk]:
        files = [TextFile(path, self.options.encoding) for path in self.paths]
        readers = (reader(files, self.options) for reader in reversed(list(READERS.values())))
        rows = next(reader for reader in readers if reader.recognizes()).rows()
        while chunk := _next_chunk(rows):
            line_numbers, texts = zip(*chunk, strict=True)
            yield TextChunk(line_numbers, [list(map(normalize, column)) for column in zip(*texts, strict=True)])

    def columns(self) -> list[list[str]]:
        """Returns all lines at once, column by column."""
        chunks = [chunk.columns for chunk in self] or [[[] for _ in range(max(2, len(self.paths)))]]
        return [list(itertools.chain.from_iterable(parts)) for parts in zip(*chunks, strict=True)]


def _next_chunk(rows: Iterator[Row]) -> list[Row]:
    chunk: list[Row] = []
    size = 0
    while len(chunk) < _CHUNK_ROWS and size < _CHUNK_CHARACTERS and (part := list(itertools.islice(rows, 64))):
        chunk += part
        size += sum(len(texts[0]) + len(texts[1]) for _, texts in part)
    return chunk
