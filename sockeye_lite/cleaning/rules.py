"""The rules that judge a pair by its text alone."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from sockeye_lite.cleaning.characters import Characters
from sockeye_lite.cleaning.languages import LanguageClassifier, Scripts
from sockeye_lite.cleaning.lengths import Endings, LengthRatio, are_sentences
from sockeye_lite.metrics import word_pattern

MIN_PAIRS = 50  # fewer do not show what is normal
_PUNCTUATION = regex.compile(r"\p{P}")
_CLEARLY = 0.5  # a leaning that is nearer to a side's typical line than to the middle
_ABSURD_DEVIATIONS = 4.0
_SHORT_DEVIATIONS, _SHORT_FACTOR = 1.5, 1.15

Columns = Sequence[Sequence[str]]  # source, target, then any source factors
# For each reason, the pairs that it applies to.
Findings = dict[str, np.ndarray]


class _Tolerance(NamedTuple):
    factor: float  # by which a side may be longer than usual
    gap: float  # the same in deviations of the characters, since one long word can triple a short text
    words: int  # that a line may have in the other language


_SENTENCES = _Tolerance(factor=1.6, gap=2.0, words=0)
# Translators spell out what a terse label only hints at, and leave names and loanwords as they are.
_PHRASES = _Tolerance(factor=3.5, gap=4.0, words=3)


def words(line: str) -> list[str]:
    """Returns the words of a line without case and punctuation, so that a retyped or tokenized copy has the same."""
    return _PUNCTUATION.sub(" ", line.casefold()).split() or [line]


def _copies(sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
    return np.array([words(source) == words(target) for source, target in zip(sources, targets, strict=True)], bool)


class Rules:
    """Learns what is normal from a sample of a corpus, most of which must be good, and finds what departs from it."""

    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        """The sample has at least `MIN_PAIRS` distinct pairs, and no blank side."""
        self._tolerance = _SENTENCES if are_sentences(sources) or are_sentences(targets) else _PHRASES
        self._classifier: LanguageClassifier | None = None
        differing = ~_copies(sources, targets)
        if differing.sum() >= MIN_PAIRS // 2:
            classifier = LanguageClassifier(*chosen((sources, targets), differing))
            self._classifier = classifier if classifier.separates else None
        # Each kind of rule learns from the pairs that the ones before it let pass.
        found = self._language_findings(sources, targets, Characters(sources), Characters(targets))
        if found and (passed := ~np.any(list(found.values()), axis=0)).sum() >= MIN_PAIRS // 2:
            (sources, targets), differing = chosen((sources, targets), passed), differing[passed]
        self._scripts = Scripts(sources), Scripts(targets)
        self._endings = Endings(sources, targets)
        if differing.sum() >= MIN_PAIRS // 2:  # copies would hide how much an edit changes the length
            sources, targets = chosen((sources, targets), differing)
        self._ratio = LengthRatio(sources, targets)

    @property
    def two_languages(self) -> bool:
        """False in a task within one language, such as correcting text, where a copy is a valid pair."""
        return self._classifier is not None and self._classifier.two_languages

    def find(self, sources: Sequence[str], targets: Sequence[str]) -> Findings:
        """Applies all rules to pairs without a blank side."""
        source, target = Characters(sources), Characters(targets)
        return {
            **self._language_findings(sources, targets, source, target),
            "script": self._scripts[0].are_foreign(source) | self._scripts[1].are_foreign(target),
            **self._length_findings(sources, targets),
        }

    def _language_findings(self, sources: Sequence[str], targets: Sequence[str], *characters: Characters) -> Findings:
        if not self._classifier:
            return {}
        source, target = map(self._classifier.leaning, characters)
        swapped = (source < 0) & (target > 0) & (target - source > 2 * _CLEARLY)
        if not self.two_languages:
            return {"swapped": swapped}
        copied = _copies(sources, targets)
        foreign = self._unless_short(source < -_CLEARLY, sources) | self._unless_short(target > _CLEARLY, targets)
        return {
            # A name or a number belongs to neither language.
            "copy": self._unless_short(copied & (np.abs(source) > _CLEARLY), sources),
            "swapped": swapped,
            "language": ~copied & ~swapped & foreign,
        }

    def _unless_short(self, found: np.ndarray, lines: Sequence[str]) -> np.ndarray:
        counts = np.zeros(len(lines), int)
        counts[found] = [len(word_pattern().findall(line)) for line in itertools.compress(lines, found)]
        return counts > self._tolerance.words

    def _length_findings(self, sources: Sequence[str], targets: Sequence[str]) -> Findings:
        excess, deviations = self._ratio.excess(sources, targets)
        source_open, target_open = self._endings.missing(sources, targets)
        uneven = (np.abs(deviations) > _SHORT_DEVIATIONS) & (np.abs(excess) > math.log(_SHORT_FACTOR))
        absurd = (np.abs(deviations) > _ABSURD_DEVIATIONS) & (np.abs(excess) > math.log(self._tolerance.factor))
        return {
            "truncated": uneven & np.where(excess > 0, source_open, target_open) & (self._tolerance is _SENTENCES),
            "length-ratio": absurd & (self._ratio.gaps(sources, targets) > self._tolerance.gap),
        }


def chosen(columns: Columns, mask: np.ndarray) -> list[list[str]]:
    """Returns the rows of the columns at which `mask` is true."""
    return [list(itertools.compress(column, mask)) for column in columns]
