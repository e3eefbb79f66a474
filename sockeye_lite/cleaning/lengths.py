"""Learns from a corpus how the lengths and the ends of its two sides go together."""

from collections.abc import Sequence

import numpy as np
import regex

_BINS, _PAIRS_PER_BIN = 8, 100
_PADDING = 2  # characters added to each length, since one more letter can double a short word
_CHANCE_SPREAD = 0.8  # over the root of a length: the least spread of a ratio, however regular the corpus is
_MEDIAN_TO_DEVIATION = 1.4826  # for a normal distribution
_FINISHED = regex.compile(r"(?r)[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\p{Pi}\"'\s]*\Z")
_USUALLY = 0.75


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
