"""Comma- or semicolon-separated values. The rows are handed to `Table`, so titles and columns work as in a TSV."""

import contextlib
import csv
import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS, ChunkReader
from sockeye_lite.data_io.readers.tsv import JSON_ARRAY
from sockeye_lite.data_io.table import Table
from sockeye_lite.data_io.table_header import find_header
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks, one_line
from sockeye_lite.tokenization.normalization import normalize

_SEPARATORS = {",": "comma", ";": "semicolon"}
_TITLED = 2.0
_EXCEL_HINT = re.compile(r'"?sep=([,;])"?\s*')


@READERS.register("csv")
class CsvReader(ChunkReader):
    def recognizes(self) -> bool:
        if len(self.files) != 1:
            return False
        if name := self.options.format_of(self.files[0]):
            return name == "csv"
        if JSON_ARRAY.match(self.files[0].head):
            return False
        has_tabs = ["\t" in line for line in self._sample if line.strip()]
        if sum(has_tabs) >= len(has_tabs) / 2 or not self._separators:
            return False
        return not has_tabs[-1] or self._fit(self._separators[0]) == _TITLED  # a TSV may begin with a long caption

    def chunks(self) -> Iterator[TextChunk]:
        if len(self._separators) > 1:
            raise InputError(
                f"{self.name}: its columns may be separated by commas or by semicolons. "
                "Begin it with a line of titles, such as source;target."
            )
        separator = next(iter(self._separators), ",")
        self.files[0].note(f"{self.name}: CSV, separated by {_SEPARATORS[separator]}s.")
        unquoted = dataclasses.replace(self.options, parallel_quotes=False)
        columns, languages = self.options.parallel_columns, self.options.languages
        table = Table(self.files[0], columns, "--parallel-columns", unquoted, languages, _SEPARATORS[separator])
        groups = in_chunks(self._records(self.files[0].lines(), separator), lambda record: len(record[1]))
        return table.chunks(([number for number, _ in group], [line for _, line in group]) for group in groups)

    @cached_property
    def _sample(self) -> list[str]:
        """The first lines. The last one of the head may be cut off, so it counts only in a short file."""
        lines = re.split(r"\r\n?|\n", normalize(self.files[0].head))
        return lines[:-1][:200] if len(lines) > 3 else lines

    @cached_property
    def _separators(self) -> list[str]:
        """The separators that fit the first lines best."""
        if hint := _EXCEL_HINT.fullmatch(self._sample[0]):
            return [hint[1]]
        fits = {separator: self._fit(separator) for separator in _SEPARATORS}
        return [separator for separator, fit in fits.items() if fit == max(fits.values()) > 0]

    def _fit(self, separator: str) -> float:
        """Returns the share of rows that have the usual width: more with known titles, and 0 if this is no table."""
        rows: list[str] = []
        with contextlib.suppress(InputError):  # the sample may end inside a cell
            rows.extend(line for _, line in self._records(self._sample, separator) if line.strip())
        if find_header(rows, None, self.options.languages):
            return _TITLED
        tabs, count = next(iter(Counter(row.count("\t") for row in rows).most_common(1)), (0, 0))
        # In prose, a space follows the comma.
        cuts = sum(bool(re.search(rf'{separator}(?! [^"])', line)) for line in self._sample)
        if not tabs or count < 0.6 * len(rows) or (cuts < 0.6 * len(rows) and not self.options.input_format):
            return 0
        return count / len(rows)

    def _records(self, lines: Iterable[str], separator: str) -> Iterator[tuple[int, str]]:
        """Yields each record's first line number, and its cells joined by tabs."""
        records = csv.reader(
            (line.replace("\r", " ").rstrip(" \t") + "\n" for line in lines),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if self.options.parallel_quotes is False else csv.QUOTE_MINIMAL,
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
                f"{self.name}, line {number}: not valid CSV ({error}). A cell in quotes must end with one, and "
                "double those inside it. --parallel-quotes no reads quotes as text."
            ) from None
