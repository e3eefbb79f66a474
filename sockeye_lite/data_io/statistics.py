"""Corpus statistics: which pairs are kept or dropped, the length ratio, and signs of misalignment."""

import itertools
import logging
import math
from dataclasses import dataclass, field

import numpy as np

from sockeye_lite.data_io.text_chunk import TextChunk

logger = logging.getLogger(__name__)

_EXAMPLE_LINES = 5
_ALIGNMENT_STRETCH = 256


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


class CorpusStatistics:
    def __init__(self) -> None:
        self.kept = 0
        self.blank = Dropped()
        self.too_long = Dropped()
        self._origins: set[str] = set()
        self._shifted_near: tuple[str, int] | None = None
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
        self._origins.add(chunk.origin)
        self.kept += int(keep.sum())
        measures = np.stack([source, target, (target + 1) / (source + 1)])[:, keep]
        self._sums += measures.sum(axis=1)
        self._products += np.einsum("in,jn->ij", measures, measures)
        if self._shifted_near is None and (place := _find_shift(source, target)) is not None:
            self._shifted_near = chunk.origin, chunk.line_numbers[place]
        return keep

    @property
    def _covariance(self) -> np.ndarray:
        means = self._sums / self.kept
        return self._products / self.kept - np.outer(means, means)

    @property
    def length_ratio(self) -> tuple[float, float]:
        """Mean and deviation of target length over source length, each with its </s>."""
        return round(float(self._sums[2] / self.kept), 6), round(math.sqrt(max(self._covariance[2, 2], 0)), 6)

    def log(self, name: str) -> None:
        logger.info(
            "%s: kept %s pairs; length ratio %.2f (deviation %.2f).", name, f"{self.kept:,}", *self.length_ratio
        )
        several = len(self._origins) > 1
        if self.blank.count:
            logger.warning("%s: dropped pairs with a blank side: %s.", name, self.blank.describe(with_files=several))
        if self.too_long.count:
            logger.warning(
                "%s: dropped pairs longer than --max-seq-len: %s.", name, self.too_long.describe(with_files=several)
            )
        (source, both, _), (_, target, _), _ = self._covariance
        if self._shifted_near is not None:
            origin, line = self._shifted_near
            reason = (
                f"from about line {line}{f' of {origin}' * several}, lengths match those of neighbouring lines better"
            )
        elif self.kept >= 100 and min(source, target) > 0.5 and both < 0.2 * math.sqrt(source * target):
            reason = "their lengths are unrelated"
        else:
            return
        logger.warning("%s: the sides may be misaligned: %s.", name, reason)


def _find_shift(source: np.ndarray, target: np.ndarray) -> int | None:
    """Returns the start of a stretch whose lengths agree much better once one side moves by a few lines."""
    size = min(_ALIGNMENT_STRETCH, len(source))
    if size < 50:
        return None

    def standardized(lengths: np.ndarray) -> np.ndarray:
        stretches = lengths[: len(lengths) // size * size].reshape(-1, size)
        return (stretches - stretches.mean(axis=1, keepdims=True)) / (stretches.std(axis=1, keepdims=True) + 1e-9)

    left, right = standardized(source), standardized(target)
    as_given, *shifted = ((left * np.roll(right, shift, axis=1)).mean(axis=1) for shift in (0, -3, -2, -1, 1, 2, 3))
    suspicious = np.flatnonzero(np.max(shifted, axis=0) > np.maximum(0.5, as_given + 0.3))
    return int(suspicious[0]) * size if len(suspicious) else None
