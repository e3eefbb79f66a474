"""The `CorpusReader` interface, and `UnitReader` for the formats that name their languages."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import option
from sockeye_lite.core.plugins import Registry
from sockeye_lite.data_io.files.columns import Column
from sockeye_lite.data_io.files.detection import FORMAT_NAMES
from sockeye_lite.data_io.files.sides import UNKNOWN, Codes, Languages, Sides
from sockeye_lite.data_io.files.table_formats import TableOptions
from sockeye_lite.data_io.files.text import MAX_LINE_CHARACTERS, TextChunk, TextFile, in_chunks, one_line
from sockeye_lite.data_io.files.xml import FORBIDDEN
from sockeye_lite.tokenization.sentences import normalize

# The number of a line or entry, and its source, target and source factors.
Row = tuple[int, Sequence[str]]

UNREVIEWED = "machine-translated and not approved"
FORM_SEPARATOR = "\0"


@dataclass(frozen=True)
class ParallelOptions(TableOptions):
    """Data"""

    parallel_columns: tuple[Column, Column] | None = option(
        None,
        "Source and target column of --parallel files, from 1. 1+3:2 adds the features in column 3 to the source. "
        "Default: by their titles, or 1:2.",
    )
    source_column: Column | None = option(None, "The column to read of tab-separated source files, from 1.")
    target_column: Column | None = option(None, "The same for target files.")
    # The flags are those of `PromptOptions`, which gives the model the same languages.
    source_lang: str | None = option(None, "The language of the source side.", flag=False)
    target_lang: str | None = option(None, "The language of the target side.", flag=False)

    @property
    def languages(self) -> Languages:
        return self.source_lang or "", self.target_lang or ""


class CorpusReader(ABC):
    """Reads sentence pairs from the files of one corpus: the file of --parallel, or those of --source and --target."""

    # Before reading, the languages that a model or an earlier corpus has. Afterwards, those that were read.
    languages: Languages = UNKNOWN
    source_column: int | None = None  # of a table, after reading
    keeps_entries = False  # texts keep their line breaks, and `Unit.context` and `Unit.plurals` are further columns

    def __init__(self, files: Sequence[TextFile], options: ParallelOptions) -> None:
        self.files = files
        self.options = options
        self.name = " and ".join(file.name for file in files)

    @abstractmethod
    def recognizes(self) -> bool:
        """Says whether the files have this format, from their number and their `head`."""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Yields each pair with its line number, which messages cite."""

    def chunks(self) -> Iterator[TextChunk]:
        """Yields the rows in chunks, with their text normalised."""
        verbatim = self.files[0].verbatim
        for rows in in_chunks(self.rows(), lambda row: sum(map(len, row[1]))):
            line_numbers, texts = zip(*rows, strict=True)
            columns = [[normalize(text, verbatim) for text in column] for column in zip(*texts, strict=True)]
            yield TextChunk(self.name, line_numbers, columns)


class ChunkReader(CorpusReader):
    """A reader that makes whole chunks itself, which saves a quarter of the time that preparing a corpus takes."""

    @abstractmethod
    def chunks(self) -> Iterator[TextChunk]: ...

    def rows(self) -> Iterator[Row]:
        for chunk in self.chunks():
            yield from zip(chunk.line_numbers, zip(*chunk.columns, strict=True), strict=True)


# The latest one that recognises a corpus reads it, so a plugin comes before the plain formats.
READERS: Registry[type[CorpusReader]] = Registry("corpus reader")


class Unit(NamedTuple):
    """One text in any number of languages."""

    line: int
    codes: Codes = ()
    texts: Sequence[str] = ()
    unfit: str = ""  # why it is skipped, such as "fuzzy"
    context: str = ""  # which tells equal sources apart
    plurals: str = ""  # the source's plural and each form of the target, with FORM_SEPARATOR between them


class UnitReader(CorpusReader):
    """Chooses two languages of a file's units, makes one line of each text, and reports what it kept and skipped."""

    format: ClassVar[str]
    declared: Languages = UNKNOWN  # the file's own direction, which `units` sets as soon as it is known

    @abstractmethod
    def units(self) -> Iterator[Unit]: ...

    def recognizes(self) -> bool:
        return len(self.files) == 1 and self.options.format_of(self.files[0]) == self.format

    def rows(self) -> Iterator[Row]:
        self._warn_of_table_flags()
        groups = in_chunks(self.units(), lambda unit: sum(map(len, unit.texts)))
        first = next(groups, [])
        if not first:
            raise InputError(f"{self.name} has no entries in the format {FORMAT_NAMES[self.format]}.")
        sample = [unit.codes for unit in first if unit.codes] or [UNKNOWN]
        sides = Sides(self.name, sample, self.options.languages, self.languages, self.declared)
        self.languages = sides.languages
        kept: Counter[tuple[str, str]] = Counter()
        skipped: dict[str, list[int]] = {}  # for each reason, the first line and the count
        for line, codes, texts, unfit, context, plurals in itertools.chain(
            first, itertools.chain.from_iterable(groups)
        ):
            if not unfit and (indices := sides.choose(codes)):
                pair = [one_line(texts[index]) for index in indices]
                if max(map(len, pair)) > MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"{self.name}, line {line}: a text exceeds the limit of {MAX_LINE_CHARACTERS:,} characters."
                    )
                if FORBIDDEN in pair[0] + pair[1] and self.format in ("tmx", "xliff") and not self.options.legacy:
                    unfit = "with a control character"
                elif all(pair):
                    kept[codes[indices[0]], codes[indices[1]]] += 1
                    whole = [texts[indices[0]], texts[indices[1]], context, plurals * (indices == (0, 1))]
                    yield line, whole if self.keeps_entries else pair
                    continue
                else:
                    unfit = "untranslated" if pair[0] else "without a source"
            skipped.setdefault(unfit or "without both languages", [line, 0])[1] += 1
        self._report(sides, kept, skipped)

    def _report(self, sides: Sides, kept: Counter[tuple[str, str]], skipped: dict[str, list[int]]) -> None:
        reasons = ", ".join(f"{count:,} {reason} (first at line {line})" for reason, (line, count) in skipped.items())
        if not kept:
            problem = f"there is no pair from {sides}. Skipped {reasons}"
            raise (
                sides.error(problem) if "without both languages" in skipped else InputError(f"{self.name}: {problem}.")
            )
        source, target = (
            "/".join(dict.fromkeys(filter(None, codes))) or wanted or "the " + side
            for codes, wanted, side in zip(zip(*kept, strict=True), sides.languages, ("source", "target"), strict=True)
        )
        self.files[0].note(
            f"{self.name}: {FORMAT_NAMES[self.format]}, from {source} to {target}. Pairs kept: {kept.total():,}. "
            f"Skipped: {reasons or 'none'}."
        )

    def _warn_of_table_flags(self) -> None:
        for flag in self.options.changed_flags():
            if flag in ("--parallel-columns", "--parallel-header", "--parallel-quotes"):
                self.files[0].warn(f"{self.name} is no table, so {flag} does not apply to it.")
