"""Sentences as ids. A batch, a validation set and a window of a corpus are all `Pairs`."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sockeye_lite import constants as C


@dataclass(frozen=True, eq=False)
class Sentences:
    """Laid end to end, without <s> or </s>."""

    ids: np.ndarray  # (tokens, 1 + factors), int32
    lengths: np.ndarray  # (sentences,), int32

    @classmethod
    def from_lists(cls, *columns: Sequence[Sequence[int]]) -> "Sentences":
        """Takes the words' ids, then each factor's."""
        ids = [np.fromiter(itertools.chain.from_iterable(column), np.int32) for column in columns]
        return cls(np.stack(ids, axis=1), np.fromiter(map(len, columns[0]), np.int32))

    @classmethod
    def join(cls, parts: Sequence["Sentences"]) -> "Sentences":
        return cls(np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts]))

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, numbers: np.ndarray) -> "Sentences":
        lengths = self.lengths[numbers]
        shifts = self.starts[numbers] - (np.cumsum(lengths) - lengths)
        return Sentences(self.ids[np.repeat(shifts, lengths) + np.arange(lengths.sum())], lengths)

    def blanked(self, rate: float, random: np.random.Generator) -> "Sentences":
        """With about this share of the words, and their factors, replaced by <unk>."""
        return Sentences(np.where(random.random((len(self.ids), 1)) < rate, np.int32(C.UNK_ID), self.ids), self.lengths)

    def words(self, number: int) -> list[int]:
        start = self.starts[number]
        words: list[int] = self.ids[start : start + self.lengths[number], 0].tolist()
        return words

    def __len__(self) -> int:
        return len(self.lengths)


@dataclass(frozen=True, eq=False)
class Pairs:
    source: Sentences
    target: Sentences

    @classmethod
    def join(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return cls(Sentences.join([part.source for part in parts]), Sentences.join([part.target for part in parts]))

    def take(self, numbers: np.ndarray) -> "Pairs":
        return Pairs(self.source.take(numbers), self.target.take(numbers))

    @property
    def target_tokens(self) -> int:
        """With each sentence's </s>."""
        return len(self.target.ids) + len(self)

    def __len__(self) -> int:
        return len(self.target)

    @property
    def fingerprint(self) -> str:
        arrays = (self.source.ids, self.source.lengths, self.target.ids, self.target.lengths)
        digest = hashlib.sha256(b"".join(array.astype("<i4").tobytes() for array in arrays)).hexdigest()
        return f"{len(self)} pairs, checksum {digest[:16]}"
