"""Cuts sources that are too long for a model into segments, each of which begins with the source's prefix."""

import itertools

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.sentences import Sentences


class Segments:
    """`lengths` holds for each line the lengths of its segments, without the prefix. A blank line has none."""

    def __init__(self, lengths: np.ndarray, prefix_lengths: np.ndarray, limit: int) -> None:
        """Takes the number of tokens in each line and in its prefix, and the most that a segment may have."""
        if (longest := prefix_lengths.max(initial=0)) >= limit:
            raise InputError(f"--source-prefix has {longest} tokens, which leaves no room in an input of {limit}.")
        self.prefix_lengths: list[int] = prefix_lengths.tolist()
        self.lengths = [
            [min(limit - prefix, length - start) for start in range(prefix, length, limit - prefix)]
            for length, prefix in zip(lengths.tolist(), self.prefix_lengths, strict=True)
        ]

    def cut(self, lines: Sentences) -> Sentences:
        """Returns the segments of all lines."""
        if not any(self.prefix_lengths):
            return Sentences(lines.ids, np.fromiter(itertools.chain.from_iterable(self.lengths), np.int32))
        rows = [
            [*range(first, first + prefix), *range(end - length, end)]
            for first, prefix, lengths in zip(lines.starts.tolist(), self.prefix_lengths, self.lengths, strict=True)
            for length, end in zip(lengths, (first + prefix + np.cumsum(lengths, dtype=int)).tolist(), strict=True)
        ]
        taken = Sentences.from_lists(rows)
        return Sentences(lines.ids[taken.ids[:, 0]], taken.lengths)
