"""Sentences as token ids."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Sentences:
    """The ids of several sentences, packed end to end without padding, <s> or </s>."""

    ids: np.ndarray  # (tokens, 1 + factors), int32
    lengths: np.ndarray  # (sentences,), int32

    @classmethod
    def from_lists(cls, *columns: Sequence[Sequence[int]]) -> "Sentences":
        """Packs a list of ids per sentence. The first column holds the words, and the others their factors."""
        ids = [np.fromiter(itertools.chain.from_iterable(column), np.int32) for column in columns]
        return cls(np.stack(ids, axis=1), np.fromiter(map(len, columns[0]), np.int32))

    @classmethod
    def join(cls, parts: Sequence["Sentences"]) -> "Sentences":
        return cls(np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts]))

    @cached_property
    def starts(self) -> np.ndarray:
        """The row at which each sentence begins, (sentences,)."""
        return np.cumsum(self.lengths) - self.lengths

    def take(self, numbers: np.ndarray) -> "Sentences":
        """Returns the sentences with these numbers, in that order."""
        lengths = self.lengths[numbers]
        shifts = self.starts[numbers] - (np.cumsum(lengths) - lengths)
        return Sentences(self.ids[np.repeat(shifts, lengths) + np.arange(lengths.sum())], lengths)

    def words(self, number: int) -> list[int]:
        """Returns the ids of one sentence, without factors."""
        start = self.starts[number]
        words: list[int] = self.ids[start : start + self.lengths[number], 0].tolist()
        return words

    def __len__(self) -> int:
        return len(self.lengths)
