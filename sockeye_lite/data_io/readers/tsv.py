"""One tab-separated file, with a pair on each line."""

import itertools
import logging
import re
from collections.abc import Iterator

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS, CorpusReader, Row

logger = logging.getLogger(__name__)

_QUOTE_CHECK_LINES = 4096
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
_COLUMN_TITLE = re.compile(
    r"(source|src|target|trg|tgt|input|output|text|sentence|translation|reference|original|word|spelling|graphemes?"
    r"|phonemes?|pronunciation|transliteration|english|german|french|spanish|italian|chinese|japanese|russian|arabic"
    r"|deutsch)([ _-]?(text|sentence|lang|language|\d))?",
    re.IGNORECASE,
)
_LANGUAGE_CODE = re.compile("ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ru|sv|tr|uk|zh", re.IGNORECASE)


@READERS.register("tsv")
class TsvReader(CorpusReader):
    def recognizes(self) -> bool:
        return len(self.files) == 1

    def rows(self) -> Iterator[Row]:
        rows = enumerate(self._pairs(), 1)
        leading = []
        for number, pair in rows:
            leading.append((number, pair))
            if any(pair):
                leading = [] if self._is_header(pair, number) else leading
                break
        return itertools.chain(leading, rows)

    def _pairs(self) -> Iterator[tuple[str, str]]:
        lines = enumerate(self.files[0].lines(), 1)
        while block := list(itertools.islice(lines, _QUOTE_CHECK_LINES)):
            pairs = [self._cells(line, number) for number, line in block]
            if self.options.parallel_quotes is None:
                self._refuse_quoted(pairs, first_line=block[0][0])
            yield from (
                ((_unquote(source), _unquote(target)) for source, target in pairs)
                if self.options.parallel_quotes
                else pairs
            )

    def _cells(self, line: str, number: int) -> tuple[str, str]:
        if not line.strip():
            return "", ""
        cells = line.split("\t")
        source, target = self.options.parallel_columns or (1, 2)
        if len(cells) < max(source, target):
            raise InputError(
                f"{self.files[0].name}, line {number}: column {max(source, target)} is missing. "
                "Columns are separated by tabs; "
                "--parallel-columns chooses them, and --source and --target take one file per side."
            )
        if not self.options.parallel_columns and any(map(str.strip, cells[2:])):
            raise InputError(
                f"{self.files[0].name}, line {number}: {len(cells)} columns, not 2. "
                "Say which are source and target, as in --parallel-columns 1:2."
            )
        return cells[source - 1].strip(), cells[target - 1].strip()

    def _refuse_quoted(self, rows: list[tuple[str, str]], first_line: int) -> None:
        """Refuses cells that look quoted. Quotes may be part of the text, so they are never removed on a guess."""
        filled = [(number, cell) for number, row in enumerate(rows, first_line) for cell in row if cell]
        wrapped = [(number, cell) for number, cell in filled if cell[0] == '"' and _QUOTED_CELL.fullmatch(cell)]
        evidence = [number for number, cell in wrapped if '""' in cell or len(wrapped) > 0.9 * len(filled)]
        if evidence:
            raise InputError(
                f"{self.files[0].name}, line {evidence[0]}: a cell is quoted as spreadsheets do it. "
                "Pass --parallel-quotes yes to remove such quotes, or --parallel-quotes no to keep them as text."
            )

    def _is_header(self, row: tuple[str, str], number: int) -> bool:
        if self.options.parallel_header is not None:
            return self.options.parallel_header
        if row[0] != row[1] and any(all(map(titles.fullmatch, row)) for titles in (_LANGUAGE_CODE, _COLUMN_TITLE)):
            logger.warning(
                "%s, line %d: skipped as column titles. --parallel-header no keeps it.", self.files[0].name, number
            )
            return True
        return False


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
