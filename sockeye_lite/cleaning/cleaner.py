"""Judges a corpus in two passes: the first learns from a sample what is normal, and the second applies that."""

import logging
from collections.abc import Collection, Iterator

import numpy as np

from sockeye_lite.cleaning.markup import Markup
from sockeye_lite.cleaning.misalignment import Misalignment
from sockeye_lite.cleaning.repeats import HeldOutText, are_duplicates, fingerprints
from sockeye_lite.cleaning.rules import MIN_PAIRS, Columns, Rules, chosen
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.text_chunk import TextChunk
from sockeye_lite.inference import Translator
from sockeye_lite.tokenization.normalization import normalize
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors

logger = logging.getLogger(__name__)

# A pair is dropped for the first of these that applies.
REASONS = (
    *("blank", "duplicate", "test-set"),
    *("copy", "swapped", "script", "language", "truncated", "length-ratio"),
    *("placeholders", "tags", "misaligned"),
)
_SAMPLE_PAIRS, _SAMPLE_CHARACTERS = 20_000, 2_000_000


class Cleaner:
    def __init__(
        self, text: ParallelText, held_out: HeldOutText, translator: Translator | None, ignored: Collection[str]
    ) -> None:
        """Makes the first pass, which also finds any fault of the files. No pair is dropped for an `ignored` reason."""
        self._text, self._held_out, self._ignored = text, held_out, ignored
        self._rules: Rules | None = None
        self._misalignment: Misalignment | None = None
        hashes, sample = [np.zeros(0, np.uint64)], _Sample()
        for chunk in text:
            columns = _tidied(chunk)
            if text.factors:
                with chunk.naming_origin():
                    words = [[len(line.split()) for line in column] for column in (columns[0], *columns[2:])]
                    require_parallel_factors(words, chunk.line_numbers)
            hashes.append(fingerprints(columns))
            sample.add(hashes[-1], columns)
        self._duplicates = are_duplicates(np.concatenate(hashes))
        if not len(self._duplicates):
            raise InputError(f"{text}: there is no pair to clean.")
        rows = sample.rows()
        self._markup = Markup(row[:2] for row in rows)
        self._learn(rows, translator)

    def __len__(self) -> int:
        return len(self._duplicates)

    def _learn(self, rows: list[tuple[str, ...]], translator: Translator | None) -> None:
        if len(rows) < MIN_PAIRS:
            logger.warning(
                "It takes %d distinct pairs to learn what is normal, and there are %d. Languages and lengths "
                "are not judged.",
                *(MIN_PAIRS, len(rows)),
            )
            return
        columns = list(zip(*rows, strict=True))
        self._rules = Rules(*columns[:2])
        if not self._rules.two_languages:
            logger.info("The two sides are alike, as in a task within one language, so copies are kept.")
        if translator:
            passed = ~np.any(list(self._rules.find(*columns[:2]).values()), axis=0)
            self._misalignment = Misalignment(translator, chosen(columns, passed))

    def __iter__(self) -> Iterator[tuple[TextChunk, list[str]]]:
        """Yields each chunk with the reason to drop each of its pairs, which is empty for a good pair."""
        done = 0
        for chunk in self._text:
            duplicates = self._duplicates[done : (done := done + len(chunk.line_numbers))]
            if done > len(self):
                break
            yield chunk, self._reasons(_tidied(chunk), duplicates)
        if done != len(self):
            raise RunError(f"{self._text} changed while it was being cleaned.")

    def _reasons(self, columns: Columns, duplicates: np.ndarray) -> list[str]:
        reasons = np.full(len(duplicates), "", object)

        def drop(reason: str, found: np.ndarray, among: np.ndarray) -> None:
            if reason not in self._ignored:
                numbers = np.flatnonzero(among)[found]
                reasons[numbers[reasons[numbers] == ""]] = reason

        sources, targets = columns[:2]
        everything, filled = np.ones(len(reasons), bool), np.array(list(map(all, zip(sources, targets, strict=True))))
        drop("blank", ~filled, everything)
        drop("duplicate", duplicates, everything)
        drop("test-set", self._held_out.holds(sources) | self._held_out.holds(targets), everything)
        for rules in (self._rules, self._markup):
            if rules and (left := filled & (reasons == "")).any():
                for reason, found in rules.find(*chosen(columns[:2], left)).items():
                    drop(reason, found, left)
        if self._misalignment and (left := filled & (reasons == "")).any():
            drop("misaligned", self._misalignment.find(chosen(columns, left)), left)
        return list(reasons)


class _Sample:
    """Keeps the distinct pairs with the lowest hashes, which is a random sample whatever the corpus's order."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[str, ...]] = {}
        self._highest = np.iinfo(np.uint64).max

    def add(self, hashes: np.ndarray, columns: Columns) -> None:
        low = hashes <= np.uint64(self._highest)
        rows = zip(hashes[low].tolist(), zip(*chosen(columns, low), strict=True), strict=True)
        self._rows |= {key: row for key, row in rows if row[0] and row[1]}
        if len(self._rows) > 2 * _SAMPLE_PAIRS or sum(map(_size, self._rows.values())) > 2 * _SAMPLE_CHARACTERS:
            self.rows()

    def rows(self) -> list[tuple[str, ...]]:
        """Cuts the sample down to its size, and returns it in the order of the hashes."""
        keys = sorted(self._rows)
        fitting = np.searchsorted(np.cumsum([_size(self._rows[key]) for key in keys]), _SAMPLE_CHARACTERS)
        kept = keys[: min(_SAMPLE_PAIRS, max(MIN_PAIRS, int(fitting)))]
        if len(kept) < len(keys):
            self._rows, self._highest = {key: self._rows[key] for key in kept}, kept[-1]
        return [self._rows[key] for key in kept]


def _size(row: tuple[str, ...]) -> int:
    return len(row[0]) + len(row[1])


def _tidied(chunk: TextChunk) -> list[list[str]]:
    """Returns a chunk's text as it is judged: with composed accents and single spaces."""
    return [[" ".join(normalize(line).split()) for line in column] for column in chunk.columns]
