"""Pairs up lines: from one file per side, or from the columns of one tab-separated file."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.options import option
from sockeye_lite.data_io.text import TextOptions, display_name, read_lines

logger = logging.getLogger(__name__)

_CHUNK_LINES = 4096
_CHUNK_CHARACTERS = 1 << 24
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_COLUMN_TITLE = re.compile(
    r"(source|src|target|trg|tgt|input|output|text|sentence|translation|reference|original|word|spelling|graphemes?"
    r"|phonemes?|pronunciation|transliteration|english|german|french|spanish|italian|chinese|japanese|russian|arabic"
    r"|deutsch)([ _-]?(text|sentence|lang|language|\d))?",
    re.IGNORECASE,
)
_LANGUAGE_CODE = re.compile("ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ru|sv|tr|uk|zh", re.IGNORECASE)


@dataclass(frozen=True)
class ParallelOptions(TextOptions):
    """Data"""

    parallel_columns: tuple[int, int] | None = option(
        None, "Source and target column of tab-separated files, from 1. Needed if they have more than two.", minimum=1
    )
    parallel_header: bool | None = option(
        None, "Whether tab-separated files begin with column titles. Default: only if they are well-known titles."
    )
    parallel_quotes: bool | None = option(
        None, "Whether cells are wrapped in quotes, as spreadsheets do. Needed if a file looks that way."
    )


@dataclass(frozen=True)
class TextChunk:
    first_line: int
    columns: list[list[str]]  # source, target, then the source's factors


@dataclass(frozen=True)
class ParallelText:
    """Reads `paths` (source, target, factors; or one tab-separated file) anew each time that it is iterated."""

    paths: Sequence[StrPath]
    options: ParallelOptions = ParallelOptions()

    def __str__(self) -> str:
        return " and ".join(map(display_name, self.paths))

    def __iter__(self) -> Iterator[TextChunk]:
        return self._from_table() if len(self.paths) == 1 else self._from_files()

    def columns(self) -> list[list[str]]:
        """All lines at once."""
        chunks = [chunk.columns for chunk in self] or [[[] for _ in range(max(2, len(self.paths)))]]
        return [list(itertools.chain.from_iterable(parts)) for parts in zip(*chunks, strict=True)]

    def _from_files(self) -> Iterator[TextChunk]:
        readers = [read_lines(path, self.options.encoding) for path in self.paths]
        done = 0
        while True:
            leading = _next_chunk(readers[0])
            columns = [leading, *(list(itertools.islice(reader, len(leading))) for reader in readers[1:])]
            shared = min(map(len, columns))
            if not leading or shared < len(leading):
                self._require_blank_ends(done, shared, columns, readers)
            if not shared:
                return
            yield TextChunk(done + 1, [column[:shared] for column in columns])
            done += shared

    def _require_blank_ends(
        self, done: int, shared: int, columns: list[list[str]], readers: list[Iterator[str]]
    ) -> None:
        """Once one file has ended, the others may hold nothing but blank lines."""
        counts = []
        for column, reader in zip(columns, readers, strict=True):
            rest = enumerate(itertools.chain(column[shared:], reader), 1)
            counts.append(done + shared + max((number for number, line in rest if line.strip()), default=0))
        if len(set(counts)) > 1:
            sizes = (f"{display_name(path)} has {count} lines" for path, count in zip(self.paths, counts, strict=True))
            raise InputError(f"The files are not parallel: {', but '.join(sizes)}.")

    def _from_table(self) -> Iterator[TextChunk]:
        reader = read_lines(self.paths[0], self.options.encoding)
        number, expects_header = 1, True
        while lines := _next_chunk(reader):
            rows = [self._cells(line, number + offset) for offset, line in enumerate(lines)]
            if self.options.parallel_quotes is None:
                self._refuse_quoted(rows, number)
            elif self.options.parallel_quotes:
                rows = [(_unquote(source), _unquote(target)) for source, target in rows]
            first = next((offset for offset, row in enumerate(rows) if any(row)), None) if expects_header else None
            if first is not None:
                expects_header = False
                if self._is_header(rows[first], number + first):
                    rows, number = rows[first + 1 :], number + first + 1
            if rows:
                yield TextChunk(number, [list(column) for column in zip(*rows, strict=True)])
            number += len(rows)

    def _cells(self, line: str, number: int) -> tuple[str, str]:
        if not line.strip():
            return "", ""
        cells = line.split("\t")
        source, target = self.options.parallel_columns or (1, 2)
        if len(cells) < max(source, target):
            raise InputError(
                f"{self}, line {number}: column {max(source, target)} is missing. Columns are separated by tabs; "
                "--parallel-columns chooses them, and --source and --target take one file per side."
            )
        if not self.options.parallel_columns and any(map(str.strip, cells[2:])):
            raise InputError(
                f"{self}, line {number}: {len(cells)} columns, not 2. "
                "Say which are source and target, as in --parallel-columns 1:2."
            )
        return cells[source - 1].strip(), cells[target - 1].strip()

    def _refuse_quoted(self, rows: list[tuple[str, str]], first_line: int) -> None:
        """Quotes may be part of the text, so they are never removed on a guess."""
        filled = [(number, cell) for number, row in enumerate(rows, first_line) for cell in row if cell]
        wrapped = [(number, cell) for number, cell in filled if cell[0] == '"' and _QUOTED_CELL.fullmatch(cell)]
        evidence = [number for number, cell in wrapped if '""' in cell or len(wrapped) > 0.9 * len(filled)]
        if evidence:
            raise InputError(
                f"{self}, line {evidence[0]}: a cell is quoted as spreadsheets do it. "
                "Pass --parallel-quotes yes to remove such quotes, or --parallel-quotes no to keep them as text."
            )

    def _is_header(self, row: tuple[str, str], number: int) -> bool:
        if self.options.parallel_header is not None:
            return self.options.parallel_header
        if row[0] != row[1] and any(all(map(titles.fullmatch, row)) for titles in (_LANGUAGE_CODE, _COLUMN_TITLE)):
            logger.warning("%s, line %d: skipped as column titles. --parallel-header no keeps it.", self, number)
            return True
        return False


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell


def _next_chunk(lines: Iterator[str]) -> list[str]:
    chunk: list[str] = []
    size = 0
    while len(chunk) < _CHUNK_LINES and size < _CHUNK_CHARACTERS and (part := list(itertools.islice(lines, 64))):
        chunk += part
        size += sum(map(len, part))
    return chunk
