"""Reads columns of a tab-separated file, as people type it and as spreadsheets save it."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import option
from sockeye_lite.data_io.columns import Column
from sockeye_lite.data_io.sides import UNKNOWN, Languages, Sides
from sockeye_lite.data_io.syntax.detection import FORMAT_NAMES, detect_format
from sockeye_lite.data_io.table_header import Header, find_header, language_titles
from sockeye_lite.data_io.text import TextFile, TextOptions
from sockeye_lite.data_io.text_chunk import TextChunk

_OPEN_QUOTE = re.compile(r'"(?:[^"]|"")*')
_QUOTED_CELL = re.compile(_OPEN_QUOTE.pattern + '"')
_CELL = re.compile(rf"( *{_QUOTED_CELL.pattern} *|[^\t]*)\t")
_OTHER_SEPARATORS = {";": "semicolons", ",": "commas"}

NumberedLines = tuple[Sequence[int], list[str]]


@dataclass(frozen=True)
class TableOptions(TextOptions):
    """Data"""

    parallel_header: bool | None = option(
        None, "Whether tab-separated files begin with column titles. Default: only if they are well-known titles."
    )
    parallel_quotes: bool | None = option(
        None, "Whether cells are wrapped in quotes, as spreadsheets do. Default: only if the file leaves no doubt."
    )


@dataclass(frozen=True)
class FormatOptions(TableOptions):
    """Data"""

    input_format: str | None = option(
        None,
        "The format of --parallel files, or of the input of translate. With text, any file is read as plain or "
        "tab-separated lines. Default: by its content.",
        choices=("text", *FORMAT_NAMES),
    )

    def format_of(self, file: TextFile) -> str | None:
        """Returns the format that the flag names, or else the one that the file's beginning shows."""
        return self.input_format or detect_format(file.head)


def numbered(groups: Iterable[list[str]]) -> Iterator[NumberedLines]:
    number = 1
    for lines in groups:
        yield range(number, number + len(lines)), lines
        number += len(lines)


def read_column(
    file: TextFile, groups: Iterable[list[str]], column: Column | int | None, flag: str, options: TableOptions
) -> Iterator[TextChunk]:
    """Yields the `groups` of a file's lines as chunks of one column: whole lines, or the `column` that `flag` chose."""
    rest = iter(groups)
    first = next(rest, [])
    groups = itertools.chain([first] if first else [], rest)
    if column and any("\t" in line for line in first):
        yield from Table(file, [Column(str(column))], flag, options).chunks(numbered(groups))
        return
    if column and first:
        file.warn(f"{file.name} has no tabs, so {flag} does not apply to it.")
    elif (width := _usual_width(first)) > 1:
        file.warn(
            f"{file.name} looks like a table of {width} tab-separated columns, but its lines are read whole. "
            f"To use one column, name it, as in {flag} 1."
        )
    for numbers, lines in numbered(groups):
        yield TextChunk(file.name, numbers, [lines])


def _usual_width(lines: list[str]) -> int:
    """Returns the number of tab-separated cells that most lines have, or 1 if they do not agree."""
    widths = Counter(line.strip().count("\t") + 1 for line in lines if line.strip())
    return next((width for width, count in widths.items() if count >= 0.6 * widths.total()), 1)


class Table:
    """Reads the `columns` that `flag` chose, counted from 1. Without them, it reads source and target."""

    def __init__(
        self,
        file: TextFile,
        columns: Sequence[Column] | None,
        flag: str,
        options: TableOptions,
        languages: Languages = UNKNOWN,
        separator: str = "tab",
    ) -> None:
        """`languages` choose among columns with such titles. `separator` is what the user's file had for tabs."""
        self._file, self._flag, self._options = file, flag, options
        self._languages, self._separator = languages, separator
        self._columns, self._chosen = columns or (Column("1"), Column("2")), bool(columns)
        self._header: Header | None = None
        self._quoted = options.parallel_quotes
        self._kept_quotes = False

    @property
    def _needed(self) -> list[int]:
        return [number for column in self._columns for number in column.numbers]

    def chunks(self, groups: Iterable[NumberedLines]) -> Iterator[TextChunk]:
        """Yields a chunk for each group of the file's lines, without the header and what stands above it."""
        for index, (numbers, lines) in enumerate(groups):
            if index == 0:
                self._refuse_other_separators(lines)
                skipped = self._read_header(numbers, lines)
                numbers, lines = numbers[skipped:], lines[skipped:]
            if lines:
                yield TextChunk(self._file.name, numbers, self._split(numbers, lines))

    def _refuse_other_separators(self, lines: list[str]) -> None:
        filled = [line for line in lines if line.strip()]
        if any("\t" in line for line in filled):
            return
        for separator, name in _OTHER_SEPARATORS.items():
            if sum(separator in line for line in filled) > 0.8 * len(filled):
                raise InputError(
                    f"{self._file.name} has no tabs, and its columns seem to be separated by {name}. "
                    "If it is CSV, pass --input-format csv. Give one file per side as --source and --target."
                )

    def _read_header(self, numbers: Sequence[int], lines: list[str]) -> int:
        """Lets the titles choose the columns, and returns the number of lines to skip."""
        stated = self._options.parallel_header
        if stated is False:
            return 0
        header = find_header(lines, self._needed if self._chosen else None, self._languages, certain=bool(stated))
        if header is None:
            if len(set(language_titles(lines[0].split("\t"), self._needed).values())) > 1:
                self._file.warn(
                    f"{self._file.name}, line {numbers[0]}: read as a pair, though it may name two languages. "
                    "--parallel-header yes skips it."
                )
            return 0
        self._header, place = header, f"{self._file.name}, line {numbers[header.row]}"
        above = ", with the lines above it" if any(map(str.strip, lines[: header.row])) else ""
        if above or not stated:
            self._file.warn(f"{place}: skipped as column titles{above}. --parallel-header no keeps it.")
        if not (self._chosen or header.sides):
            self._header = header = dataclasses.replace(header, sides=self._sides_by_language(header))
        if header.sides and not self._chosen and header.sides != (1, 2):
            self._columns = source, target = [Column(str(number)) for number in header.sides]
            self._file.warn(
                f"{place}: by their titles, column {source} is the source and column {target} the target. "
                f"{self._flag} chooses others."
            )
        return header.row + 1

    def _sides_by_language(self, header: Header) -> tuple[int, int] | None:
        numbers, codes = list(header.languages), tuple(header.languages.values())
        if len(codes) < 2 or (len(codes) > 2 and not any(self._languages)):
            return None
        sides = Sides(self._file.name, [codes], self._languages, UNKNOWN, codes if len(codes) == 2 else UNKNOWN)
        if not (indices := sides.choose(codes)):
            raise sides.error(f"there are no columns for {sides}")
        return numbers[indices[0]], numbers[indices[1]]

    def _split(self, numbers: Sequence[int], lines: list[str]) -> list[list[str]]:
        if self._quoted is None:
            self._decide_quoting(numbers, lines)
        needed = max(self._needed)
        # Cells past the expected ones may come from a tab inside a text, which would shift the others.
        allowed = None if self._chosen else self._header.width if self._header and self._header.sides else 2
        rows = []
        for number, line in zip(numbers, lines, strict=True):
            cells = self._cells_with_quotes(line, number) if '"' in line else line.split("\t")
            if len(cells) < needed:
                cells = self._blank_row(line, number)
            elif allowed and len(cells) > allowed and any(map(str.strip, cells[allowed:])):
                raise self._too_many_columns(number, len(cells), allowed)
            rows.append(cells)
        return [column.texts(rows) for column in self._columns]

    def _too_many_columns(self, number: int, count: int, allowed: int) -> InputError:
        codes = list(self._header.languages.values()) if self._header else []
        remedy = "remove it" if self._separator == "tab" else "put the text in quotes"
        return self._error(
            number,
            f"{count} columns, not {allowed}. If a text holds a {self._separator}, {remedy}. "
            f"Otherwise say which are source and target, as in {self._flag} 1:2"
            + (
                f", or choose among {', '.join(codes)} with --source-lang and --target-lang"
                if len(codes) > 2
                else f". If column 3 holds features of the source, {self._flag} 1+3:2 adds them"
            ),
        )

    def _blank_row(self, line: str, number: int) -> list[str]:
        """Returns the cells of a blank line, and refuses any other that lacks a column."""
        if line.strip():
            raise self._error(
                number,
                f"column {max(self._needed)} is missing in {line[:40]!r}. Remove the line if it is a caption or "
                f"comment, and any line break inside a cell. Columns are separated by {self._separator}s, and "
                f"{self._flag} chooses among them",
            )
        return [""] * max(self._needed)

    def _cells_with_quotes(self, line: str, number: int) -> list[str]:
        cells = _CELL.findall(line + "\t") if self._quoted else line.split("\t")
        ragged = self._quoted is None and self._header and len(cells) != self._header.width
        if (self._quoted or ragged) and any(_OPEN_QUOTE.fullmatch(cell.strip()) for cell in cells):
            raise self._unclosed_quote(number)
        return [_unquote(cell.strip()) for cell in cells] if self._quoted else cells

    def _decide_quoting(self, numbers: Sequence[int], lines: list[str]) -> None:
        """Takes quotes for a spreadsheet's if some can hardly be text, and all others fit. Refuses a mixture."""
        needed = set(self._needed)
        cells = [
            (number, cell.strip())
            for number, line in zip(numbers, lines, strict=True)
            if '"' in line
            for column, cell in enumerate(_CELL.findall(line + "\t"), 1)
            if column in needed and '"' in cell
        ]
        wrapped = [(number, cell) for number, cell in cells if _QUOTED_CELL.fullmatch(cell)]
        nearly_all = len(wrapped) > 0.9 * len(needed) * sum(bool(line.strip()) for line in lines) > 2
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
