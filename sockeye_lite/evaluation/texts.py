"""Reads the texts to score from a file: its lines, a column of it, or the translations that it holds."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.json_lines import holds_pairs
from sockeye_lite.data_io.readers.reader import READERS, ParallelOptions
from sockeye_lite.data_io.readers.units import UnitReader
from sockeye_lite.data_io.syntax.detection import BILINGUAL_FORMATS, FORMAT_NAMES, MONOLINGUAL_FORMATS
from sockeye_lite.data_io.table import Table, is_table, read_column
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks, one_line
from sockeye_lite.tokenization.normalization import normalize

logger = logging.getLogger(__name__)

Entry = tuple[int, str, str | None]  # a line number, a source, and its translation if that counts


@dataclass(frozen=True)
class Texts:
    name: str
    lines: list[str]
    line_numbers: list[int]
    keys: list[tuple[str, int]] | None = None  # each text's source, and how often the file has had that before

    def in_order_of(self, other: "Texts") -> list[str]:
        """Returns the text for each entry of `other`. They are paired by their sources if both files have them."""
        if self.keys is None or other.keys is None:
            return self.lines
        found = dict(zip(self.keys, self.lines, strict=True))
        missing = sum(key not in found for key in other.keys)
        if missing == len(other.keys):
            raise InputError(
                f"{self.name} has none of the sources of {other.name}. If one is a table of something else, name its "
                "column with --input-column or --reference-column."
            )
        if missing:
            logger.warning("%s lacks %d of the entries of %s. They count as blank.", self.name, missing, other.name)
        return [found.get(key, "") for key in other.keys]


def read_lines(file: TextFile, column: int | None, flag: str, options: ParallelOptions) -> Texts:
    """Reads whole lines, or the `column` that `flag` chose."""
    kind = options.format_of(file)
    if kind in MONOLINGUAL_FORMATS:
        raise InputError(
            f"{file.name} is in the format {FORMAT_NAMES[kind]}, whose markup would be scored as text. "
            "Give its texts, one on each line."
        )
    chunks = list(read_column(file, in_chunks(file.lines(), len), column, flag, options))
    lines = [line for chunk in chunks for line in chunk.columns[0]]
    return Texts(file.name, lines, [number for chunk in chunks for number in chunk.line_numbers])


def read_translations(
    file: TextFile, column: int | None, flag: str, options: ParallelOptions, *, tables: bool, drafts: bool = False
) -> Texts:
    """Reads the translations of a corpus, or else as `read_lines` does.

    With `tables`, a table of pairs needs no `column`. With `drafts`, translations that await a review count too.
    """
    kind = options.format_of(file)
    if kind in BILINGUAL_FORMATS or (kind == "jsonl" and holds_pairs(file.head)):
        if column:
            logger.warning("%s is no table, so %s does not apply to it.", file.name, flag)
        reader = cast(UnitReader, READERS[kind]([file], options))
        return _keyed(file, _entries(reader, drafts) if kind in ("po", "xliff") else _rows(reader.chunks()))
    if kind == "jsonl" and not options.input_format:
        raise InputError(
            f"{file.name} is JSON lines without a source and a target. Give only the texts, as translate writes them "
            "by default. If the JSON itself is to be scored, pass --input-format text."
        )
    if tables and not column and is_table(file, options):
        advice = f"Name the column to score, as in {flag} 2"
        return _keyed(file, _rows(Table(file, None, flag, options, options.languages, advice=advice).read()))
    return read_lines(file, column, flag, options)


def _entries(reader: UnitReader, drafts: bool) -> Iterator[Entry]:
    """Yields all entries of a catalogue, so that equal sources are told apart by their order."""
    for unit in reader.units():
        source, target = (one_line(normalize(text)) for text in unit.texts)
        yield unit.line, source, target if drafts or (target and not unit.unfit) else None


def _rows(chunks: Iterable[TextChunk]) -> Iterator[Entry]:
    return (row for chunk in chunks for row in zip(chunk.line_numbers, chunk.columns[0], chunk.columns[1], strict=True))


def _keyed(file: TextFile, entries: Iterable[Entry]) -> Texts:
    lines, numbers, keys = [], [], []
    seen: Counter[str] = Counter()
    for number, source, target in entries:
        if target is not None:
            lines.append(target)
            numbers.append(number)
            keys.append((source, seen[source]))
        seen[source] += 1
    return Texts(file.name, lines, numbers, keys)
