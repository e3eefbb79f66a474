"""Reads columns of a tab-separated file, as people type it and as spreadsheets save it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import option
from sockeye_lite.data_io.table_header import Header, find_header
from sockeye_lite.data_io.text import TextFile, TextOptions
from sockeye_lite.data_io.text_chunk import TextChunk

_OPEN_QUOTE = re.compile(r'"(?:[^"]|"")*')
_QUOTED_CELL = re.compile(_OPEN_QUOTE.pattern + '"')
_CELL = re.compile(rf"( *{_QUOTED_CELL.pattern} *|[^\t]*)\t")
_OTHER_SEPARATORS = {";": "semicolons", ",": "commas"}


@dataclass(frozen=True)
class TableOptions(TextOptions):
    """Data"""

    parallel_header: bool | None = option(
        None, "Whether tab-separated files begin with column titles. Default: only if they are well-known titles."
    )
    parallel_quotes: bool | None = option(
        None, "Whether cells are wrapped in quotes, as spreadsheets do. Default: only if the file leaves no doubt."
    )


def read_column(
    file: TextFile, groups: Iterable[list[str]], column: int | None, flag: str, options: TableOptions
) -> Iterator[TextChunk]:
    """Yields the `groups` of a file's lines as chunks of one column: whole lines, or the `column` that `flag` chose."""
    rest = iter(groups)
    first = next(rest, [])
    groups = itertools.chain([first] if first else [], rest)
    if column and any("\t" in line for line in first):
        yield from Table(file, (column,), flag, options).chunks(groups)
        return
    if column and first:
        file.warn(f"{file.name} has no tabs, so {flag} does not apply to it.")
    elif (width := _usual_width(first)) > 1:
        file.warn(
            f"{file.name} looks like a table of {width} tab-separated columns, but its lines are read whole. "
            f"To use one column, name it, as in {flag} 1."
        )
    number = 1
    for lines in groups:
        yield TextChunk(file.name, range(number, number + len(lines)), [lines])
        number += len(lines)


def _usual_width(lines: list[str]) -> int:
    """Returns the number of tab-separated cells that most lines have, or 1 if they do not agree."""
    widths = Counter(line.strip().count("\t") + 1 for line in lines if line.strip())
    return next((width for width, count in widths.items() if count >= 0.6 * widths.total()), 1)


class Table:
    """Reads the `columns` that `flag` chose, counted from 1. Without them, it reads source and target."""

    def __init__(self, file: TextFile, columns: Sequence[int] | None, flag: str, options: TableOptions) -> None:
        self._file, self._flag, self._options = file, flag, options
        self._columns, self._chosen = columns or (1, 2), bool(columns)
        self._header: Header | None = None
        self._quoted = options.parallel_quotes
        self._kept_quotes = False

    def chunks(self, groups: Iterable[list[str]]) -> Iterator[TextChunk]:
        """Yields a chunk for each group of the file's lines, without the header and what stands above it."""
        number = 1
        for lines in groups:
            if number == 1:
                self._refuse_other_separators(lines)
                skipped = self._read_header(lines)
                lines, number = lines[skipped:], number + skipped
            if lines:
                yield TextChunk(self._file.name, range(number, number + len(lines)), self._split(lines, number))
            number += len(lines)

    def _refuse_other_separators(self, lines: list[str]) -> None:
        filled = [line for line in lines if line.strip()]
        if any("\t" in line for line in filled):
            return
        for separator, name in _OTHER_SEPARATORS.items():
            if sum(separator in line for line in filled) > 0.8 * len(filled):
                raise InputError(
                    f"{self._file.name} has no tabs, and its columns seem to be separated by {name}. "
                    "Save it as tab-separated text, or give one file per side as --source and --target."
                )

    def _read_header(self, lines: list[str]) -> int:
        """Lets the titles choose the columns, and returns the number of lines to skip."""
        stated = self._options.parallel_header
        header = None if stated is False else find_header(lines, self._columns, certain=bool(stated))
        if header is None:
            return 0
        self._header, place = header, f"{self._file.name}, line {header.row + 1}"
        above = ", with the lines above it" if any(map(str.strip, lines[: header.row])) else ""
        if above or not stated:
            self._file.warn(f"{place}: skipped as column titles{above}. --parallel-header no keeps it.")
        if header.sides and not self._chosen and header.sides != self._columns:
            self._columns = source, target = header.sides
            self._file.warn(
                f"{place}: by their titles, column {source} is the source and column {target} the target. "
                f"{self._flag} chooses others."
            )
        return header.row + 1

    def _split(self, lines: list[str], first_line: int) -> list[list[str]]:
        if self._quoted is None:
            self._decide_quoting(lines, first_line)
        needed = max(self._columns)
        # Cells past the expected ones may come from a tab inside a text, which would shift the others.
        allowed = None if self._chosen else self._header.width if self._header and self._header.sides else 2
        rows = []
        for number, line in enumerate(lines, first_line):
            cells = self._cells_with_quotes(line, number) if '"' in line else line.split("\t")
            if len(cells) < needed:
                cells = self._blank_row(line, number)
            elif allowed and len(cells) > allowed and any(map(str.strip, cells[allowed:])):
                raise self._error(
                    number,
                    f"{len(cells)} columns, not {allowed}. If a text holds a tab, remove it. "
                    f"Otherwise say which are source and target, as in {self._flag} 1:2",
                )
            rows.append(cells)
        return [[cells[column - 1].strip() for cells in rows] for column in self._columns]

    def _blank_row(self, line: str, number: int) -> list[str]:
        """Returns the cells of a blank line, and refuses any other that lacks a column."""
        if line.strip():
            raise self._error(
                number,
                f"column {max(self._columns)} is missing in {line[:40]!r}. Remove the line if it is a caption or "
                "comment, and any line break inside a cell. Columns are separated by tabs, and "
                f"{self._flag} chooses among them",
            )
        return [""] * max(self._columns)

    def _cells_with_quotes(self, line: str, number: int) -> list[str]:
        cells = _CELL.findall(line + "\t") if self._quoted else line.split("\t")
        ragged = self._quoted is None and self._header and len(cells) != self._header.width
        if (self._quoted or ragged) and any(_OPEN_QUOTE.fullmatch(cell.strip()) for cell in cells):
            raise self._unclosed_quote(number)
        return [_unquote(cell.strip()) for cell in cells] if self._quoted else cells

    def _decide_quoting(self, lines: list[str], first_line: int) -> None:
        """Takes quotes for a spreadsheet's if some can hardly be text, and all others fit. Refuses a mixture."""
        cells = [
            (number, cell.strip())
            for number, line in enumerate(lines, first_line)
            if '"' in line
            for column, cell in enumerate(_CELL.findall(line + "\t"), 1)
            if column in self._columns and '"' in cell
        ]
        wrapped = [(number, cell) for number, cell in cells if _QUOTED_CELL.fullmatch(cell)]
        nearly_all = len(wrapped) > 0.9 * len(set(self._columns)) * sum(bool(line.strip()) for line in lines) > 2
        evidence = next((number for number, cell in wrapped if nearly_all or '""' in cell), None)
        if evidence is None:
            self._kept_quotes |= bool(cells)
        elif unclosed := [number for number, cell in cells if _OPEN_QUOTE.fullmatch(cell)]:
            raise self._unclosed_quote(unclosed[0])
        elif self._kept_quotes or len(wrapped) < len(cells):
            raise self._error(
                evidence,
                "a cell is quoted as spreadsheets do it, but other quotes are not. "
                "Pass --parallel-quotes yes to remove such quotes, or --parallel-quotes no to keep them as text",
            )
        else:
            self._quoted = True
            self._file.warn(
                f"{self._file.name}, line {evidence}: cells are quoted as spreadsheets do it, so those quotes are "
                "removed. --parallel-quotes no keeps them."
            )

    def _unclosed_quote(self, number: int) -> InputError:
        return self._error(
            number,
            "a cell opens a quote and does not close it, as if its text held a line break or a tab. "
            "Remove that, or pass --parallel-quotes no to read quotes as text",
        )

    def _error(self, number: int, problem: str) -> InputError:
        return InputError(f"{self._file.name}, line {number}: {problem}.")


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
