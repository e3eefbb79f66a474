"""Corpus statistics: which pairs are kept or dropped, the length ratio, and signs of misalignment."""

import itertools
import logging
import math
from dataclasses import dataclass, field

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.text import TextChunk

logger = logging.getLogger(__name__)

_EXAMPLE_LINES = 5
_ALIGNMENT_STRETCH = 256
_MOST_TOO_LONG = 0.2  # the share of the pairs that a limit may drop which the user has not chosen
_MOST_SHIFTED = 0.1  # of the stretches of a corpus


@dataclass
class Dropped:
    """The count and first line numbers of the pairs that were dropped for one reason."""

    count: int = 0
    first_lines: list[tuple[str, int]] = field(default_factory=list)  # with the names of their files

    def add(self, dropped: np.ndarray, chunk: TextChunk) -> None:
        self.count += int(dropped.sum())
        rows = np.flatnonzero(dropped)[: _EXAMPLE_LINES - len(self.first_lines)]
        self.first_lines += [(chunk.origin, chunk.line_numbers[row]) for row in rows]

    def describe(self, *, with_files: bool) -> str:
        places = (
            f"line {', '.join(str(number) for _, number in lines)}" + f" of {origin}" * with_files
            for origin, lines in itertools.groupby(self.first_lines, lambda line: line[0])
        )
        return f"{self.count:,} ({'; '.join(places)}{', ...' * (self.count > len(self.first_lines))})"


@dataclass
class _Alignment:
    """What the lengths of one corpus's pairs say about whether its sides line up."""

    stretches: int = 0
    shifted: int = 0
    first_shifted_line: int = 0
    ends_shifted: bool = False
    half_blank: int = 0  # the pairs of two files with just one blank side
    last_line_if_half_blank: int = 0

    def add(self, source: np.ndarray, target: np.ndarray, chunk: TextChunk) -> None:
        starts, shifted = _find_shifts(source, target)
        if shifted.any() and not self.shifted:
            self.first_shifted_line = chunk.line_numbers[starts[shifted][0]]
        self.stretches, self.shifted = self.stretches + len(shifted), self.shifted + int(shifted.sum())
        self.ends_shifted = bool(shifted[-1]) if len(shifted) else self.ends_shifted
        if chunk.is_line_aligned and len(filled := np.flatnonzero(source + target)):
            half_blank = (source == 0) != (target == 0)
            self.half_blank += int(half_blank.sum())
            self.last_line_if_half_blank = chunk.line_numbers[filled[-1]] if half_blank[filled[-1]] else 0

    @property
    def shift(self) -> str:
        return f"from about line {self.first_shifted_line}, lengths match those of neighbouring lines better"

    @property
    def fault(self) -> str | None:
        """The evidence that a line is missing. A short stretch that comes right again is only noise."""
        if self.ends_shifted or self.shifted > _MOST_SHIFTED * self.stretches:
            return self.shift
        if self.half_blank == 1 and self.last_line_if_half_blank:
            return f"only one of them has text on the last line, {self.last_line_if_half_blank}"
        return None


class CorpusStatistics:
    def __init__(self) -> None:
        self.kept = 0
        self.blank = Dropped()
        self.too_long = Dropped()
        self._alignments: dict[str, _Alignment] = {}  # by the names of the files
        self._longest = 0
        self._sums = np.zeros(3)  # of the source length, the target length and their ratio
        self._products = np.zeros((3, 3))

    def select(
        self, source: np.ndarray, target: np.ndarray, max_lengths: tuple[int, int], chunk: TextChunk
    ) -> np.ndarray:
        """Returns a mask of the pairs to keep, given their lengths, and adds them to the statistics."""
        blank = (source == 0) | (target == 0)
        too_long = ~blank & ((source > max_lengths[0]) | (target > max_lengths[1]))
        keep = ~(blank | too_long)
        self.blank.add(blank, chunk)
        self.too_long.add(too_long, chunk)
        self._alignments.setdefault(chunk.origin, _Alignment()).add(source, target, chunk)
        self._longest = max(self._longest, source.max(), target.max())
        self.kept += int(keep.sum())
        measures = np.stack([source, target, (target + 1) / (source + 1)])[:, keep]
        self._sums += measures.sum(axis=1)
        self._products += np.einsum("in,jn->ij", measures, measures)
        return keep

    @property
    def _covariance(self) -> np.ndarray:
        means = self._sums / self.kept
        return self._products / self.kept - np.outer(means, means)

    @property
    def length_ratio(self) -> tuple[float, float]:
        """Mean and deviation of target length over source length, each with its </s>."""
        return round(float(self._sums[2] / self.kept), 6), round(math.sqrt(max(self._covariance[2, 2], 0)), 6)

    def require_aligned(self) -> None:
        for origin, alignment in self._alignments.items():
            if alignment.fault:
                raise InputError(
                    f"{origin}: the sides are misaligned, as if one lacked a line: {alignment.fault}. Restore the "
                    "line. If the pairs are right as they are, pass --input-format text."
                )

    def require_most_fit(self, max_lengths: tuple[int, int]) -> None:
        """Refuses a length limit that drops a large part of the pairs."""
        total, limit = self.kept + self.too_long.count, ":".join(map(str, dict.fromkeys(max_lengths)))
        if self.too_long.count > _MOST_TOO_LONG * total:
            raise InputError(
                f"{self.too_long.count:,} of the {total:,} training pairs are longer than the limit of {limit} tokens, "
                f"and the longest has {self._longest:,}. Raise --max-seq-len, or split the texts into sentences. "
                f"To train without those pairs, pass --max-seq-len {limit}."
            )

    def log(self, name: str) -> None:
        logger.info(
            "%s: kept %s pairs; length ratio %.2f (deviation %.2f).", name, f"{self.kept:,}", *self.length_ratio
        )
        several = len(self._alignments) > 1
        if self.blank.count:
            logger.warning("%s: dropped pairs with a blank side: %s.", name, self.blank.describe(with_files=several))
        if self.too_long.count:
            logger.warning(
                "%s: dropped pairs longer than --max-seq-len: %s.", name, self.too_long.describe(with_files=several)
            )
        for origin, alignment in self._alignments.items():
            if alignment.shifted:
                logger.warning("%s: the sides may be misaligned for a while: %s.", origin, alignment.shift)
                return
        (source, both, _), (_, target, _), _ = self._covariance
        if self.kept >= 100 and min(source, target) > 0.5 and both < 0.2 * math.sqrt(source * target):
            logger.warning("%s: the sides may be misaligned: their lengths are unrelated.", name)


def _find_shifts(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each stretch starts, and whether its lengths agree much better once one side moves a little."""
    size = min(_ALIGNMENT_STRETCH, len(source))
    if size < 50:
        return np.zeros(0, int), np.zeros(0, bool)
    starts = np.minimum(np.arange(0, len(source), size), len(source) - size)

    def standardized(lengths: np.ndarray) -> np.ndarray:
        stretches = lengths[starts[:, None] + np.arange(size)]
        return (stretches - stretches.mean(axis=1, keepdims=True)) / (stretches.std(axis=1, keepdims=True) + 1e-9)

    left, right = standardized(source), standardized(target)
    as_given, *shifted = ((left * np.roll(right, shift, axis=1)).mean(axis=1) for shift in (0, -3, -2, -1, 1, 2, 3))
    second, best = np.sort(shifted, axis=0)[-2:]  # if several shifts fit, the lines only follow a pattern
    return starts, (best > np.maximum(0.5, as_given + 0.3)) & (best > second + 0.1)
