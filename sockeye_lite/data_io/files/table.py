"""Reads columns of a table, as people type it and as spreadsheets save it."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath
from sockeye_lite.data_io.files.columns import (
    SEARCHED_ROWS,
    Column,
    Header,
    begins_with_titles,
    find_header,
    inflection_columns,
    language_titles,
    lists_languages,
)
from sockeye_lite.data_io.files.detection import FORMAT_NAMES, MONOLINGUAL_FORMATS, extension_of
from sockeye_lite.data_io.files.reader import READERS, ChunkReader
from sockeye_lite.data_io.files.sides import UNKNOWN, Languages, Sides
from sockeye_lite.data_io.files.table_formats import (
    JSON_ARRAY,
    SEPARATORS,
    TableLines,
    TableOptions,
    converted_table,
    first_lines,
    is_csv,
    numbered,
)
from sockeye_lite.data_io.files.text import TextChunk, TextFile, in_chunks
from sockeye_lite.tokenization.languages import language_of_title

_SAMPLE_ROWS = 1000
_OPEN_QUOTE = re.compile(r'"(?:[^"]|"")*')
_QUOTED_CELL = re.compile(_OPEN_QUOTE.pattern + '"')
_CELL = re.compile(rf"( *{_QUOTED_CELL.pattern} *|[^\t]*)\t")


def read_column(
    file: TextFile, groups: Iterable[list[str]], column: Column | int | None, flag: str, options: TableOptions
) -> Iterator[TextChunk]:
    """Yields the `groups` of a file's lines as chunks of one column: whole lines, or the `column` that `flag` chose."""
    chosen = [Column(str(column))] if column else []
    if chosen and (lines := converted_table(file, options, UNKNOWN, max(chosen[0].numbers), may_be_text=True)):
        yield from Table(file, chosen, flag, options).chunks(lines)
        return
    rest = iter(groups)
    first = next(rest, [])
    groups = itertools.chain([first] if first else [], rest)
    if chosen and any("\t" in line for line in first):
        yield from Table(file, chosen, flag, options).chunks(TableLines(numbered(groups)))
        return
    if chosen and first:
        if not (options.legacy or options.input_format) and is_csv(file, options):
            raise InputError(
                f"{file.name} has no tabs for {flag}, and may be CSV. If so, end its name with .csv. "
                "If each whole line is one text, pass --input-format text."
            )
        file.warn(f"{file.name} has no tabs, so {flag} does not apply to it.")
    elif not options.legacy and is_table(file, options):
        raise InputError(
            f"{file.name} is a table. Which column is meant? Name it, as in {flag} 1. "
            "If each whole line is one text, pass --input-format text."
        )
    for numbers, texts in numbered(groups):
        yield TextChunk(file.name, numbers, [texts])


def read_rows(file: TextFile, options: TableOptions) -> Iterator[TextChunk]:
    """Yields a table's rows, without its titles, as lines with tabs between their cells."""
    table = converted_table(file, options, UNKNOWN, 3) or TableLines(numbered(in_chunks(file.lines(), len)))
    for index, (numbers, lines) in enumerate(table.groups):
        header = None
        if index == 0 and options.parallel_header is not False:
            header = find_header(lines, None, certain=bool(options.parallel_header))
        first = header.row + 1 if header else 0
        rows = ["\t".join(map(_unquote, line.split("\t"))) for line in lines] if table.has_quotes else lines
        yield TextChunk(file.name, numbers[first:], [rows[first:]])


def read_pairs(path: StrPath, flag: str, languages: Languages = UNKNOWN) -> Iterator[tuple[int, str, str]]:
    """Yields the line, source and target of each row of a table that has no flags of its own, such as a glossary.

    Titles that name the `languages` the other way round turn it.
    """
    advice = f"{flag} takes a table of two columns, in which a cell that holds a separator is in quotes"
    for chunk in Table(TextFile(path), None, flag, TableOptions(), UNKNOWN, languages, advice=advice).read():
        rows = zip(chunk.line_numbers, chunk.columns[0], chunk.columns[1], strict=True)
        yield from (row for row in rows if any(row[1:]))


def is_table(file: TextFile, options: TableOptions) -> bool:
    """Says whether a file that may be plain text plainly has columns. Looking consumes nothing."""
    if name := options.format_of(file):
        return name in ("xlsx", "csv", "lexicon")
    widths = Counter(line.strip().count("\t") + 1 for line in first_lines(file) if line.strip())
    has_tabs = any(width > 1 and count >= max(2, 0.6 * widths.total()) for width, count in widths.items())
    return has_tabs or (extension_of(file.name) == "csv" and is_csv(file, options))


class Table:
    """Reads the `columns` that `flag` chose, counted from 1. Without them, it reads source and target."""

    def __init__(
        self,
        file: TextFile,
        columns: Sequence[Column] | None,
        flag: str,
        options: TableOptions,
        given: Languages = UNKNOWN,
        expected: Languages = UNKNOWN,
        *,
        advice: str = "",
    ) -> None:
        """The `given` and the `expected` languages choose the direction, as in `Sides`.

        Messages give `advice` in place of the flags for tables.
        """
        self._file, self._flag, self._options, self._advice = file, flag, options, advice
        self._given, self._expected = given, UNKNOWN if options.legacy else expected
        self._columns, self._chosen = columns or (Column("1"), Column("2")), bool(columns)
        self._header: Header | None = None
        self._sides_of_rows: Sides | None = None
        self._separator, self._quoted, self._kept_quotes = "tab", options.parallel_quotes, False
        self.languages = UNKNOWN  # of source and target, once the table has named them

    @property
    def source_column(self) -> int:
        """The one with the source's text, once the table has been read."""
        return self._columns[0].numbers[0]

    @property
    def _needed(self) -> list[int]:
        return [number for column in self._columns for number in column.numbers]

    def read(self) -> Iterator[TextChunk]:
        """Yields the chunks of the whole file, whichever format of table it has."""
        file, options = self._file, self._options
        lines = converted_table(file, options, self._given, max(self._needed))
        if not lines and (name := options.format_of(file)) != "text":
            if name:
                raise InputError(f"{file.name} is in the format {FORMAT_NAMES[name]}, which is no table of pairs.")
            if JSON_ARRAY.match(file.head):
                raise InputError(f"{file.name} is one JSON array. Write one object on each line, as jq -c '.[]' does.")
        return self.chunks(lines or TableLines(numbered(in_chunks(file.lines(), len))))

    def chunks(self, table: TableLines) -> Iterator[TextChunk]:
        """Yields a chunk for each group of lines, without the header and what stands above it."""
        self._separator, self._quoted = table.separator, table.has_quotes and self._quoted
        for index, (numbers, lines) in enumerate(table.groups):
            if index == 0:
                self._refuse_other_separators(lines)
                skipped = self._read_header(numbers, lines)
                if not (self._chosen or self._options.legacy):
                    skipped += self._find_features(numbers[skipped:], lines[skipped:], lines[:skipped])
                numbers, lines = numbers[skipped:], lines[skipped:]
            if not lines:
                continue
            rows = self._split(numbers, lines)
            chunk = TextChunk(self._file.name, numbers, [column.texts(rows) for column in self._columns])
            if self._header and not (self._chosen or self._options.legacy):
                if index == 0 and self._header.width > 2:
                    self._refuse_labels(chunk)
                if self._header.language_columns:
                    chunk = self._in_one_direction(chunk, rows, self._header.language_columns)
            if chunk.line_numbers:
                yield chunk

    def _refuse_other_separators(self, lines: list[str]) -> None:
        filled = [line for line in lines if line.strip()]
        if any("\t" in line for line in filled):
            return
        for separator, name in SEPARATORS.items():
            if sum(separator in line for line in filled) > 0.8 * len(filled):
                raise InputError(
                    f"{self._file.name} has no tabs, and its columns seem to be separated by {name}s. "
                    "If it is CSV, end its name with .csv"
                    + (
                        "."
                        if self._advice
                        else ", or pass --input-format csv. Give plain text as --source and --target."
                    )
                )

    def _read_header(self, numbers: Sequence[int], lines: list[str]) -> int:
        """Lets the titles choose the columns, and returns the number of lines to skip."""
        stated = self._options.parallel_header
        if stated is False:
            return 0
        columns = self._needed if self._chosen else None
        header = find_header(lines, columns, self._given, certain=bool(stated), legacy=self._options.legacy)
        if header is None:
            if len(set(language_titles(lines[0].split("\t"), self._needed).values())) > 1:
                self._file.warn(
                    f"{self._file.name}, line {numbers[0]}: read as a pair, though it may name two languages. "
                    "--parallel-header yes skips it."
                )
            return 0
        self._header, place = header, f"{self._file.name}, line {numbers[header.row]}"
        if any(map(str.strip, lines[: header.row])):
            self._file.warn(
                f"{place}: skipped as column titles, with the lines above it. --parallel-header no keeps it."
            )
        elif not stated:
            self._file.note(f"{place}: skipped as column titles. --parallel-header no keeps it.")
        if not (self._chosen or header.sides):
            self._header = header = dataclasses.replace(header, sides=self._sides_by_language(header))
        if header.sides and not self._chosen and header.sides != (1, 2):
            self._columns = source, target = [Column(str(number)) for number in header.sides]
            self._file.note(
                f"{place}: by their titles, column {source} is the source and column {target} the target. "
                f"{self._flag} chooses others."
            )
        if len(self._columns) == 2 and not self._options.legacy:
            source_language, target_language = (header.languages.get(each.numbers[0], "") for each in self._columns)
            self.languages = source_language, target_language
        return header.row + 1

    def _find_features(self, numbers: Sequence[int], lines: list[str], above: list[str]) -> int:
        """Chooses the columns of a table of inflections. Returns 1 if its first line has titles, and else 0."""
        rows = [list(map(_unquote, line.split("\t"))) for line in lines[:_SAMPLE_ROWS]]
        titles = [_unquote(cell.strip()).lower() for line in above[-1:] for cell in line.split("\t")]
        if not (found := inflection_columns(rows, titles)) or (self._header and len(self._header.languages) > 1):
            return 0
        self._columns, self._chosen = found, True
        (lemma, features), (form,) = (column.numbers for column in found)
        self._file.note(
            f"{self._file.name}: column {lemma} has lemmas, column {form} their forms and column {features} features. "
            f"{self._flag} chooses others."
        )
        has_titles = self._options.parallel_header is None and not above and begins_with_titles(rows, features)
        if has_titles:
            self._file.note(f"{self._file.name}, line {numbers[0]}: skipped as column titles.")
        return int(has_titles)

    def _sides_by_language(self, header: Header) -> tuple[int, int] | None:
        numbers, codes = list(header.languages), tuple(header.languages.values())
        if len(codes) < 2 or (len(codes) > 2 and not any(self._given + self._expected)):
            return None
        sides = Sides(self._file.name, [codes], self._given, self._expected, codes if len(codes) == 2 else UNKNOWN)
        if not (indices := sides.choose(codes)):
            raise sides.error(f"there are no columns for {sides}")
        return numbers[indices[0]], numbers[indices[1]]

    def _refuse_labels(self, chunk: TextChunk) -> None:
        """Refuses a column that its title chose, but that holds labels, such as where each pair comes from."""
        counts = [len(set(texts)) for texts in chunk.columns]
        for column, texts, count in zip(self._columns, chunk.columns, counts, strict=True):
            if 20 * count <= counts[1] or (count < len(texts) and lists_languages(texts)):
                raise InputError(
                    f"{self._file.name}: column {column} repeats a few labels, such as {max(texts)[:40]!r}. "
                    f"Which columns hold the texts? Name them, as in {self._flag} 3:4."
                )

    def _in_one_direction(self, chunk: TextChunk, rows: list[list[str]], columns: tuple[int, int]) -> TextChunk:
        """Turns the rows that name their languages the other way round, and skips those of other languages."""
        named = (("".join(cells[number - 1 : number]).strip() for number in columns) for cells in rows)
        codes = [tuple(language_of_title(cell) or cell for cell in cells) for cells in named]
        if not self._sides_of_rows:
            source, target = next(filter(all, codes), UNKNOWN)
            self._sides_of_rows = Sides(self._file.name, codes, self._given, self._expected, (source, target))
            self.languages = self._sides_of_rows.languages
        chosen = {row: sides for row, each in enumerate(codes) if (sides := self._sides_of_rows.choose(each))}
        if len(chosen) < len(rows):
            self._file.note(f"{self._file.name}: only the rows from {self._sides_of_rows} are read.")
        texts = [[chunk.columns[sides[side]][row] for row, sides in chosen.items()] for side in (0, 1)]
        return TextChunk(chunk.origin, [chunk.line_numbers[row] for row in chosen], texts)

    def _split(self, numbers: Sequence[int], lines: list[str]) -> list[list[str]]:
        """Returns the cells of each line."""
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
        return rows

    def _too_many_columns(self, number: int, count: int, allowed: int) -> InputError:
        codes = list(self._header.languages.values()) if self._header else []
        remedy = "remove it" if self._separator == "tab" else "put the text in quotes"
        return self._error(
            number,
            f"{count} columns, not {allowed}",
            f"If a text holds a {self._separator}, {remedy}. "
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
                f"column {max(self._needed)} is missing in {line[:40]!r}",
                "Remove the line if it is a caption or comment, and any line break inside a cell. "
                f"Columns are separated by {self._separator}s, and {self._flag} chooses among them",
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
        count = len(needed) * sum(bool(line.strip()) for line in lines)
        is_stray = count <= 2 and numbers[0] > SEARCHED_ROWS  # a last line of dialogue, rather than a table of one row
        nearly_all = len(wrapped) > 0.9 * count and not is_stray
        evidence = next((number for number, cell in wrapped if nearly_all or '""' in cell), None)
        if evidence is None:
            self._kept_quotes |= bool(cells)
        elif unclosed := [number for number, cell in cells if _OPEN_QUOTE.fullmatch(cell)]:
            raise self._unclosed_quote(unclosed[0])
        elif self._kept_quotes or len(wrapped) < len(cells):
            raise self._error(
                evidence,
                "a cell is quoted as spreadsheets do it, but other quotes are not",
                "Pass --parallel-quotes yes to remove such quotes, or --parallel-quotes no to keep them as text",
            )
        else:
            self._quoted = True
            self._file.note(
                f"{self._file.name}, line {evidence}: cells are quoted as spreadsheets do it, so those quotes are "
                "removed. --parallel-quotes no keeps them."
            )

    def _unclosed_quote(self, number: int) -> InputError:
        return self._error(
            number,
            "a cell opens a quote and does not close it, as if its text held a line break or a tab",
            "Remove that, or pass --parallel-quotes no to read quotes as text",
        )

    def _error(self, number: int, problem: str, remedy: str) -> InputError:
        return InputError(f"{self._file.name}, line {number}: {problem}. {self._advice or remedy}.")


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell


@READERS.register("table")
class TableReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) == 1

    def chunks(self) -> Iterator[TextChunk]:
        (file,), options = self.files, self.options
        if (name := options.format_of(file)) in MONOLINGUAL_FORMATS:
            raise InputError(f"{file.name} is in the format {FORMAT_NAMES[name]}: one language, not sentence pairs.")
        table = Table(file, options.parallel_columns, "--parallel-columns", options, options.languages, self.languages)
        for chunk in table.read():
            self.languages, self.source_column = table.languages, table.source_column
            yield chunk
