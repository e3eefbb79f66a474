"""Learns from a corpus what each side's language looks like, so that no list of languages is needed."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

NGRAM_BUCKETS = 1 << 18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Japanese and Chinese words are written in any of these, so they count as one script.
_EAST_ASIAN = ("HIRAGANA", "KATAKANA", "BOPOMOFO")

_ORDERS = (1, 3)  # single characters tell scripts apart in a small sample, and trigrams tell languages apart
_SMOOTHING = 0.5
_MIN_SEPARATION = 0.5  # in nats per n-gram, between the typical lines of two languages
_MAX_OVERLAP = 0.4  # of trigrams, between the sides of a typical translation
_DECISIVE = 12.0  # log odds that a name or a short phrase rarely reaches by chance
_MAIN_SCRIPT_SHARE = 0.15  # of the lines
_MIXED_SCRIPT_SHARE = 0.02


class Characters:
    """The characters of some lines in lower case, end to end. Each line stands between two spaces."""

    def __init__(self, lines: Sequence[str]) -> None:
        padded = [f" {line.lower()} " for line in lines]
        self.lines = len(lines)
        self.codes = np.frombuffer("".join(padded).encode("utf-32-le", "replace"), "<u4")
        self.line_of = np.repeat(np.arange(len(lines)), [len(line) for line in padded])

    def ngrams(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the hash bucket of each n-gram that lies within one line, and the number of that line."""
        count = max(0, len(self.codes) - order + 1)
        hashes = np.full(count, order << 32, np.uint64)
        for shift in range(order):
            hashes = (hashes ^ self.codes[shift : shift + count]) * _MULTIPLIER
        inside = self.line_of[:count] == self.line_of[order - 1 :]
        buckets = (hashes[inside] >> np.uint64(40)).astype(np.intp) % NGRAM_BUCKETS
        return buckets, self.line_of[:count][inside]

    def letters_by_script(self) -> dict[str, np.ndarray]:
        """Returns for each script that occurs how many letters of each line belong to it."""
        present = np.flatnonzero(np.bincount(self.codes))
        scripts = np.array([_script(code) for code in present.tolist()])
        return {
            name: np.bincount(
                self.line_of[np.isin(self.codes, present[scripts == name], kind="table")], minlength=self.lines
            )
            for name in sorted(set(scripts.tolist()) - {""})
        }


@functools.cache
def _script(code: int) -> str:
    """Returns the script of a letter, which begins its Unicode name, or nothing for any other character."""
    character = unicodedata.normalize("NFKC", chr(code))[0]
    if unicodedata.category(character) not in ("Lu", "Ll", "Lt", "Lo"):
        return ""
    name = unicodedata.name(character, "UNNAMED").split()[0]
    return "CJK" if name in _EAST_ASIAN else name


class LanguageClassifier:
    """Tells the source language from the target language, by naive Bayes over character n-grams."""

    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        sides = Characters(sources), Characters(targets)
        ngrams = [[side.ngrams(order) for order in _ORDERS] for side in sides]
        trusted = np.ones(len(sources), bool)
        for _ in range(2):  # the second round leaves out the pairs that the first finds swapped
            self._log_odds = _log_odds(
                *(np.concatenate([buckets[trusted[lines]] for buckets, lines in side]) for side in ngrams)
            )
            source, target = (self._evidence(side)[1] for side in sides)
            trusted = source >= target
        self._source, self._target = float(np.median(source[trusted])), float(np.median(target[trusted]))
        self.separates = self._source - self._target > _MIN_SEPARATION
        # Sides that can be told apart may still share most of their text, as a dialect and its standard do.
        self.two_languages = self.separates and _overlap(*sides) < _MAX_OVERLAP

    def _evidence(self, characters: Characters) -> tuple[np.ndarray, np.ndarray]:
        """Returns each line's log odds of being in the source language: their sum, and their mean per n-gram."""
        buckets, lines = map(np.concatenate, zip(*map(characters.ngrams, _ORDERS), strict=True))
        total = np.bincount(lines, self._log_odds[buckets], characters.lines)
        return total, total / np.bincount(lines, minlength=characters.lines)

    def leaning(self, characters: Characters) -> np.ndarray:
        """Returns about 1 for a typical source and -1 for a typical target. A line that says too little gets 0."""
        total, mean = self._evidence(characters)
        leaning = (2 * mean - self._source - self._target) / (self._source - self._target)
        return np.where((np.abs(total) > _DECISIVE) & (total * leaning > 0), leaning, 0)


def _log_odds(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns the log odds of each bucket, from the buckets of both sides' n-grams."""
    # Each count loses one, or a line of the sample would be evidence for itself.
    counts = np.stack([np.maximum(np.bincount(side, minlength=NGRAM_BUCKETS) - 1, 0) for side in (source, target)])
    sizes = counts.sum(axis=1, keepdims=True) + 1
    seen = np.flatnonzero(counts.any(axis=0))
    scaled, log_odds = counts[:, seen] * (sizes.min() / sizes) + _SMOOTHING, np.zeros(NGRAM_BUCKETS)
    log_odds[seen] = np.log(scaled[0] / scaled[1])
    return log_odds


def _overlap(source: Characters, target: Characters) -> float:
    """Returns the share of trigrams that the two sides of the median pair have in common."""
    keys = [np.unique(lines * NGRAM_BUCKETS + buckets) for buckets, lines in (source.ngrams(3), target.ngrams(3))]
    first, second, shared = (
        np.bincount(each // NGRAM_BUCKETS, minlength=source.lines)
        for each in (*keys, np.intersect1d(keys[0], keys[1], assume_unique=True))
    )
    return float(np.median(2 * shared / (first + second)))


class Scripts:
    """The scripts of one side: those that many lines are written in, and those that these lines mix in."""

    def __init__(self, lines: Sequence[str]) -> None:
        letters = Characters(lines).letters_by_script()
        total = sum(letters.values())
        written_in = {name: 2 * counts > total for name, counts in letters.items()}
        main = [name for name, its_lines in written_in.items() if its_lines.mean() >= _MAIN_SCRIPT_SHARE]
        self.names = {
            name
            for name, counts in letters.items()
            if not main or any((counts[written_in[each]] > 0).mean() >= _MIXED_SCRIPT_SHARE for each in main)
        }

    def are_foreign(self, characters: Characters) -> np.ndarray:
        """Says of each line whether most of its letters are in other scripts."""
        balance = np.zeros(characters.lines, int)
        for name, counts in characters.letters_by_script().items():
            balance += -counts if name in self.names else counts
        return balance > 0
