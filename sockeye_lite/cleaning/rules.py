"""The rules that judge a pair by its text alone: by its languages, its lengths and its ends."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from sockeye_lite.cleaning.languages import Characters, LanguageClassifier, Scripts
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.metrics import word_pattern

logger = logging.getLogger(__name__)

_BINS, _PAIRS_PER_BIN = 8, 100
_PADDING = 2  # characters added to each length, since one more letter can double a short word
_CHANCE_SPREAD = 0.8  # over the root of a length: the least spread of a ratio, however regular the corpus is
_MEDIAN_TO_DEVIATION = 1.4826  # for a normal distribution
_FINISHED = regex.compile(r"(?r)[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\p{Pi}\"'\s]*\Z")
_USUALLY = 0.75

MIN_PAIRS = 50  # fewer do not show what is normal
_PUNCTUATION = regex.compile(r"\p{P}")
_CLEARLY = 0.5  # a leaning that is nearer to a side's typical line than to the middle
_ABSURD_DEVIATIONS = 4.0
_SHORT_DEVIATIONS, _SHORT_FACTOR = 1.5, 1.15

Columns = Sequence[Sequence[str]]  # source, target, then any source factors
# For each reason, the pairs that it applies to.
Findings = dict[str, np.ndarray]

_SAMPLE_PAIRS, _SAMPLE_TOKENS = 1000, 100_000
_ALARMING_SHARE = 0.05


def deviation(values: np.ndarray) -> float:
    """Returns the standard deviation, estimated from the median deviation so that outliers do not move it."""
    return _MEDIAN_TO_DEVIATION * float(np.median(np.abs(values - np.median(values))))


class LengthRatio:
    """The usual ratio of target to source characters, and its spread. Both depend on how long a pair is."""

    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        source, target = _log_lengths(sources), _log_lengths(targets)
        self._overall = float(np.median(target - source))
        sizes, ratios = self._sizes(source, target), target - source
        bins = np.array_split(np.argsort(sizes, kind="stable"), min(_BINS, max(1, len(sizes) // _PAIRS_PER_BIN)))
        self._knots = [np.median(sizes[each]) for each in bins]
        self._medians = [np.median(ratios[each]) for each in bins]
        self._spreads = [deviation(ratios[each]) for each in bins]
        self._gap_spread = max(deviation(self._gaps(source, target)), 1.0)

    def _gaps(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Returns by how many characters each target is longer than the overall ratio would have it."""
        return np.exp(target) - np.exp(source + self._overall)

    def gaps(self, sources: Sequence[str], targets: Sequence[str]) -> np.ndarray:
        """Returns how many characters each target has too many or too few, in standard deviations."""
        return np.abs(self._gaps(_log_lengths(sources), _log_lengths(targets))) / self._gap_spread

    def _sizes(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Returns the size of each pair. It is that of the longer side, which a truncation leaves as it was."""
        return np.maximum(source, target - self._overall)

    def excess(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns by how much each target is too long: as the log of a factor, and in standard deviations."""
        source, target = _log_lengths(sources), _log_lengths(targets)
        sizes = self._sizes(source, target)
        excess = target - source - np.interp(sizes, self._knots, self._medians)
        chance = _CHANCE_SPREAD / np.exp(np.maximum(source, target) / 2)
        return excess, excess / np.maximum(np.interp(sizes, self._knots, self._spreads), chance)


def _log_lengths(lines: Sequence[str]) -> np.ndarray:
    return np.log(np.fromiter(map(len, lines), float, len(lines)) + _PADDING)


class Endings:
    """Whether a side usually ends in a full stop or the like when the other does. Thai and headlines do not."""

    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        source, target = _finished(sources), _finished(targets)
        both = np.count_nonzero(source & target)
        self._expected = [both > _USUALLY * other.sum() for other in (target, source)]

    def missing(self, sources: Sequence[str], targets: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Says of each source, and of each target, whether it lacks the final punctuation that it should have."""
        source, target = _finished(sources), _finished(targets)
        return self._expected[0] & target & ~source, self._expected[1] & source & ~target


def are_sentences(lines: Sequence[str]) -> bool:
    """Says whether most lines end as sentences do, unlike labels, messages and words."""
    return bool(_finished(lines).mean() > 0.5)


def _finished(lines: Sequence[str]) -> np.ndarray:
    return np.fromiter((bool(_FINISHED.match(line)) for line in lines), bool, len(lines))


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


def warn_of_noise(corpus: Corpus) -> None:
    """Judges the text that a sample's ids stand for, so that prepared data is checked too."""
    rows = _sample(corpus)
    if len(rows) < MIN_PAIRS:
        return
    sources, targets = zip(*rows, strict=True)
    findings = Rules(sources, targets).find(sources, targets)
    names, found = list(findings), np.array(list(findings.values()))
    reasons = Counter(names[first] for first in found.argmax(axis=0)[found.any(axis=0)])
    if reasons.total() >= _ALARMING_SHARE * len(rows):
        logger.warning(
            "%s: %d of %d sampled pairs look wrong (%s). sockeye-lite-clean drops such pairs, and lists them.",
            *(corpus.name, reasons.total(), len(rows)),
            ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common()),
        )


def _sample(corpus: Corpus) -> list[tuple[str, str]]:
    """Returns distinct pairs without the source prefix. Those with unknown tokens have lost their text."""
    tokenizers = corpus.tokenizers
    affordable = max(2 * MIN_PAIRS, _SAMPLE_TOKENS * len(corpus) // corpus.target_tokens)
    pairs = corpus.take(corpus.draw(min(len(corpus), _SAMPLE_PAIRS, affordable)))
    rows = []
    for number, prefix in enumerate(tokenizers.prefix_lengths(pairs.source).tolist()):
        source, target = pairs.source.words(number)[prefix:], pairs.target.words(number)
        if tokenizers.source.special.unk not in source and tokenizers.target.special.unk not in target:
            rows.append((tokenizers.decode_source(source).strip(), tokenizers.decode_target(target).strip()))
    return [row for row in dict.fromkeys(rows) if all(row)]
