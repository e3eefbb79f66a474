"""Reads a test set and the outputs of systems, and lines them up."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import option
from sockeye_lite.data_io.files.columns import Column
from sockeye_lite.data_io.files.detection import BILINGUAL_FORMATS, FORMAT_NAMES, MONOLINGUAL_FORMATS
from sockeye_lite.data_io.files.json_lines import holds_pairs
from sockeye_lite.data_io.files.lexicon import variants
from sockeye_lite.data_io.files.line_aligned import require_blank_ends
from sockeye_lite.data_io.files.pipes import STDIN, Pipes, display_name
from sockeye_lite.data_io.files.reader import READERS, ParallelOptions, UnitReader
from sockeye_lite.data_io.files.table import Table, TableOptions, is_table, read_column
from sockeye_lite.data_io.files.text import TextChunk, TextFile, in_chunks, one_line
from sockeye_lite.metrics import reference_columns
from sockeye_lite.tokenization.sentences import normalize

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


@dataclass(frozen=True)
class OutputFiles(TableOptions):
    """Evaluation"""

    references: tuple[str, ...] = option(
        (),
        "The right output: lines, or a corpus such as a table or PO file. Several files give alternatives.",
        aliases=("-r",),
        path=True,
    )
    lexicon: str | None = option(
        None,
        "In place of --references: words and their pronunciations in two columns. A word may have several rows. "
        "The metrics are then word-error and phone-error, unless others are given.",
        path=True,
    )
    hypotheses: tuple[str, ...] = option(
        (),
        "The output of one or several systems, or else standard input. The first is the baseline.",
        aliases=("-i", "--input"),
        path=True,
    )
    source: str | None = option(None, "The input, to show beside the lines of output.", aliases=("-s",), path=True)
    reference_column: int | None = option(None, "The column to read of a table of references, from 1.", minimum=1)
    input_column: int | None = option(None, "The same for the output.", minimum=1)
    source_column: int | None = option(None, "The same for the source.", minimum=1, needs="source")
    source_lang: str | None = option(None, "The source language, if the references are a corpus of several.")
    target_lang: str | None = option(None, "The language to score, if the references are a corpus of several.")


class System(NamedTuple):
    name: str
    lines: list[str]


@dataclass(frozen=True)
class Outputs:
    """All lists in it are equally long."""

    systems: list[System]
    references: list[list[str]]  # each has one alternative for every line, or a blank
    sources: list[str] | None
    line_numbers: list[int]  # in the files


def read_outputs(options: OutputFiles) -> Outputs:
    if options.lexicon and (options.references or options.source):
        raise InputError("--lexicon holds the sources and the references. Leave out --references and --source.")
    if not (options.lexicon or options.references):
        raise InputError("--references is required, or else --lexicon.")
    systems, pipes = list(filter(None, options.hypotheses)) or [STDIN], Pipes()
    references = [options.lexicon] if options.lexicon else list(options.references)
    paths = [*systems, *references, *filter(None, [options.source])]
    if paths.count(STDIN) > 1:
        raise InputError("Only one of the texts can come from standard input. Name the others' files.")
    for path in paths:
        pipes.add(path)
    files, reading = (
        {path: TextFile(path, options.encoding, pipes=pipes) for path in paths},
        ParallelOptions.pick(options),
    )

    def read_reference(path: str) -> Texts:
        tables = path not in systems  # a table that holds the output too is no table of pairs
        return read_translations(files[path], options.reference_column, "--reference-column", reading, tables=tables)

    def read_output(path: str) -> list[str]:
        tables = first.keys is not None
        texts = read_translations(
            files[path], options.input_column, "--input-column", reading, tables=tables, drafts=True
        )
        return texts.in_order_of(first)

    if options.lexicon:
        words, first = _read_lexicon(files[options.lexicon], options)
        others = []
    else:
        first, *others = map(read_reference, references)
    for texts in (first, *others):
        if not any(map(str.strip, texts.lines)):
            raise InputError(f"{texts.name} holds no text to compare with.")
    accepted, written = [texts.in_order_of(first) for texts in (first, *others)], list(map(read_output, systems))
    if options.lexicon:
        written = [_with_blank_rows(lines, words) for lines in written]
    sources = [[source for source, _ in first.keys]] if first.keys else []
    if options.source:
        sources = [read_lines(files[options.source], options.source_column, "--source-column", reading).lines]
    count = _paired_lines(paths, [*written, *accepted, *sources][: len(paths)])
    while not any(lines[count - 1].strip() for lines in (*written, *accepted)):  # they would count as exact matches
        count -= 1
    named = [System(display_name(path), lines[:count]) for path, lines in zip(systems, written, strict=True)]
    if options.lexicon:
        return _by_word(named, words[:count], first)
    columns = [column for lines in accepted for column in reference_columns(variants(lines[:count]))]
    return Outputs(named, columns, sources[0][:count] if sources else None, first.line_numbers[:count])


def _paired_lines(paths: Sequence[str], texts: Sequence[list[str]]) -> int:
    """Returns how many lines all texts have. It refuses any more but blank ones."""
    count = min(map(len, texts))
    require_blank_ends(list(map(display_name, paths)), count, [lines[count:] for lines in texts])
    return count


def _read_lexicon(file: TextFile, options: OutputFiles) -> tuple[list[str], Texts]:
    """Returns the word and the pronunciation of each row."""
    columns = [Column("1"), Column(str(options.reference_column or 2))]
    words, pronunciations, numbers = [], [], []
    for chunk in Table(file, columns, "--reference-column", options).read():
        for number, word, phones in zip(chunk.line_numbers, *chunk.columns, strict=True):
            if bool(word) != bool(phones):
                raise InputError(f"{file.name}, line {number}: the {'pronunciation' if word else 'word'} is missing.")
            words.append(word)
            pronunciations.append(phones)
            numbers.append(number)
    return words, Texts(file.name, pronunciations, numbers)


def _with_blank_rows(lines: list[str], words: Sequence[str]) -> list[str]:
    """Returns an output with a line for each row of a lexicon, also if it has none for the blank rows."""
    remaining = iter(lines)
    return [word and next(remaining) for word in words] if len(lines) == sum(map(bool, words)) else lines


def _by_word(systems: Sequence[System], words: Sequence[str], pronunciations: Texts) -> Outputs:
    """Returns one line for each distinct word of a lexicon, with the output for its first row."""
    rows: dict[str, list[int]] = {}
    for row, word in enumerate(words):
        if word:
            rows.setdefault(word, []).append(row)
    firsts = [each[0] for each in rows.values()]
    listed = variants(pronunciations.lines)
    return Outputs(
        [System(name, [lines[row] for row in firsts]) for name, lines in systems],
        reference_columns([[variant for row in each for variant in listed[row]] for each in rows.values()]),
        list(rows),
        [pronunciations.line_numbers[row] for row in firsts],
    )
