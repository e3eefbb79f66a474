"""`UnitReader`: what the formats that name their languages have in common."""

import itertools
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import CorpusReader, Row
from sockeye_lite.data_io.sides import UNKNOWN, Codes, Languages, Sides
from sockeye_lite.data_io.syntax.detection import FORMAT_NAMES
from sockeye_lite.data_io.syntax.xml import FORBIDDEN
from sockeye_lite.data_io.text import MAX_LINE_CHARACTERS
from sockeye_lite.data_io.text_chunk import in_chunks, one_line

UNREVIEWED = "machine-translated and not approved"


class Unit(NamedTuple):
    """One text in any number of languages."""

    line: int
    codes: Codes = ()
    texts: Sequence[str] = ()
    unfit: str = ""  # why it is skipped, such as "fuzzy"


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
        for line, codes, texts, unfit in itertools.chain(first, itertools.chain.from_iterable(groups)):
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
                    yield line, pair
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
