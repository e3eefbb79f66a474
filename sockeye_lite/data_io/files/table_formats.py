"""Turns a table in any format into tab-separated lines, so that titles and columns work alike in all of them."""

import contextlib
import csv
import dataclasses
import datetime
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.options import option
from sockeye_lite.data_io.files.columns import find_header
from sockeye_lite.data_io.files.detection import FORMAT_NAMES, MO_MAGIC, detect_format, extension_of
from sockeye_lite.data_io.files.lexicon import is_lexicon, lexicon_rows
from sockeye_lite.data_io.files.sides import UNKNOWN, Languages
from sockeye_lite.data_io.files.text import ZIP_MAGIC, TextFile, TextOptions, in_chunks, one_line
from sockeye_lite.tokenization.sentences import normalize

MAX_UNPACKED_BYTES = 1 << 29

JSON_ARRAY = re.compile(r'\ufeff?\s*\[(?![^\n]*\t)\s*\{\s*"')
SEPARATORS = {",": "comma", ";": "semicolon"}
_TITLED = 2.0
_EXCEL_HINT = re.compile(r'"?sep=([,;])"?\s*')

NumberedLines = tuple[Sequence[int], list[str]]


def sheet_rows(name: str, content: bytes) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the cells of each row that has any, in the workbook's one sheet."""
    try:
        yield from _rows(_only_sheet(name, content))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(
            f"{name} is a zip file, but no readable Excel workbook ({str(error)[:200]}). "
            "Unpack it, or save the table as xlsx or CSV."
        ) from None


def _only_sheet(name: str, content: bytes) -> Any:
    import openpyxl  # it parses with defusedxml, which refuses entities

    if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB, the limit. Save it as CSV.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about styles
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible" and any(_rows(sheet))]
    if len(sheets) > 1:
        raise InputError(
            f"{name} has several sheets: {name_some([sheet.title for sheet in sheets])}. "
            "Hide the others, or save each that holds pairs as a file of its own."
        )
    if not sheets:
        raise InputError(f"{name} is empty.")
    return sheets[0]


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    width = 2  # a row ends with its last filled cell
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(cells := list(map(_text, row))):
            width = max(width, len(cells))
            yield number, cells + [""] * (width - len(cells))


def _text(cell: Any) -> str:
    """Returns a cell as Excel shows it by default. An error, such as #NAME?, is blank."""
    from openpyxl.utils.escape import unescape

    match cell.value:
        case value if value is None or cell.data_type == "e":
            return ""
        case bool(value):
            return str(value).upper()
        case float(value):
            return f"{value:.15g}"
        case datetime.datetime() as value:
            return str(value).removesuffix(" 00:00:00")
    return one_line(unescape(str(cell.value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


@dataclass(frozen=True)
class TableOptions(TextOptions):
    """Data"""

    parallel_header: bool | None = option(
        None, "Whether tab-separated files begin with column titles. Default: only if they are well-known titles."
    )
    parallel_quotes: bool | None = option(
        None, "Whether cells are wrapped in quotes, as spreadsheets do. Default: only if the file leaves no doubt."
    )
    input_format: str | None = option(
        None,
        "The format of --parallel files, or of the input of translate. With text, any file is read as plain or "
        "tab-separated lines, just as they are. Default: by its extension, or else by its content.",
        choices=("text", "lexicon", *FORMAT_NAMES),
    )
    legacy: bool = option(False, "Read files by the first rules, for a run that began under them.", flag=False)

    def format_of(self, file: TextFile) -> str | None:
        """Returns the format of a binary file, or the one that the flag names, or that its name or beginning shows."""
        if file.first_bytes.startswith(ZIP_MAGIC):
            return "xlsx"
        if file.first_bytes.startswith(MO_MAGIC):
            return "mo"
        return self.input_format or detect_format(file.head, "" if self.legacy else file.name)


class TableLines(NamedTuple):
    groups: Iterable[NumberedLines]
    separator: str = "tab"  # what the user's file has between its cells
    has_quotes: bool = True  # false once a format's own quotes are removed


def numbered(groups: Iterable[list[str]]) -> Iterator[NumberedLines]:
    number = 1
    for lines in groups:
        yield range(number, number + len(lines)), lines
        number += len(lines)


def converted_table(
    file: TextFile, options: TableOptions, languages: Languages, width: int, *, may_be_text: bool = False
) -> TableLines | None:
    """Returns the lines of a workbook, a lexicon or a CSV file, or None for any other file.

    `width` is the last column that is needed, and a lexicon has two. A file that `may_be_text` is CSV only by
    its name or its titles.
    """
    name = options.format_of(file)
    if name == "xlsx":
        rows = sheet_rows(file.name, file.read_bytes())
        return _converted((number, normalize("\t".join(cells), file.verbatim)) for number, cells in rows)
    if name == "lexicon" or (not name and not options.legacy and width <= 2 and is_lexicon(first_lines(file))):
        return _converted(lexicon_rows(file.lines()))._replace(has_quotes="\t" in file.head)
    is_named = name == "csv" or (extension_of(file.name) == "csv" and not options.legacy)
    table = _Csv(file, dataclasses.replace(options, input_format="csv") if is_named else options, languages)
    if name == "csv" or (not name and table.is_likely() and (is_named or not may_be_text or table.has_titles())):
        return table.lines()
    return None


def is_csv(file: TextFile, options: TableOptions) -> bool:
    return _Csv(file, options, UNKNOWN).is_likely()


def first_lines(file: TextFile) -> list[str]:
    """Returns the lines of the head. The last one may be cut off, so it counts only in a short file."""
    lines = re.split(r"\r\n?|\n", normalize(file.head))
    return lines[:-1] if len(lines) > 3 else lines


def _converted(rows: Iterable[tuple[int, str]], separator: str = "tab") -> TableLines:
    groups = in_chunks(rows, lambda row: len(row[1]))
    lines = (([number for number, _ in group], [line for _, line in group]) for group in groups)
    return TableLines(lines, separator, has_quotes=False)


class _Csv:
    """Comma- or semicolon-separated values."""

    def __init__(self, file: TextFile, options: TableOptions, languages: Languages) -> None:
        self._file, self._options, self._languages = file, options, languages
        self._sample = first_lines(file)[:200]

    def is_likely(self) -> bool:
        has_tabs = ["\t" in line for line in self._sample if line.strip()]
        if JSON_ARRAY.match(self._file.head) or sum(has_tabs) >= len(has_tabs) / 2 or not self._separators:
            return False
        return not has_tabs[-1] or self.has_titles()  # a TSV may begin with a long caption

    def has_titles(self) -> bool:
        return self._fit(self._separators[0]) == _TITLED

    def lines(self) -> TableLines:
        if len(self._separators) > 1:
            raise InputError(
                f"{self._file.name}: its columns may be separated by commas or by semicolons. "
                "Begin it with a line of titles, such as source;target."
            )
        separator = next(iter(self._separators), ",")
        self._file.note(f"{self._file.name}: CSV, separated by {SEPARATORS[separator]}s.")
        return _converted(self._records(self._file.lines(), separator), SEPARATORS[separator])

    @cached_property
    def _separators(self) -> list[str]:
        """The separators that fit the first lines best."""
        if hint := _EXCEL_HINT.fullmatch(self._sample[0]):
            return [hint[1]]
        fits = {separator: self._fit(separator) for separator in SEPARATORS}
        return [separator for separator, fit in fits.items() if fit == max(fits.values()) > 0]

    def _fit(self, separator: str) -> float:
        """Returns the share of rows that have the usual width: more with known titles, and 0 if this is no table."""
        rows: list[str] = []
        with contextlib.suppress(InputError):  # the sample may end inside a cell
            rows.extend(line for _, line in self._records(self._sample, separator) if line.strip())
        if find_header(rows, None, self._languages, legacy=self._options.legacy):
            return _TITLED
        tabs, count = next(iter(Counter(row.count("\t") for row in rows).most_common(1)), (0, 0))
        # In prose, a space follows the comma.
        cuts = sum(bool(re.search(rf'{separator}(?! [^"])', line)) for line in self._sample)
        if not tabs or count < 0.6 * len(rows) or (cuts < 0.6 * len(rows) and not self._options.input_format):
            return 0
        return count / len(rows)

    def _records(self, lines: Iterable[str], separator: str) -> Iterator[tuple[int, str]]:
        """Yields each record's first line number, and its cells joined by tabs."""
        records = csv.reader(
            (line.replace("\r", " ").rstrip(" \t") + "\n" for line in lines),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if self._options.parallel_quotes is False else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        number = 1
        try:
            for cells in records:
                if number > 1 or not _EXCEL_HINT.fullmatch(separator.join(cells)):
                    yield number, "\t".join(map(one_line, cells))
                number = records.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self._file.name}, line {number}: not valid CSV ({error}). A cell in quotes must end with one, and "
                "double those inside it. --parallel-quotes no reads quotes as text."
            ) from None
