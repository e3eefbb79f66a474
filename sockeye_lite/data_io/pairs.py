"""Sentence pairs as token ids. A batch, a validation set and a window of a corpus are all `Pairs`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.tokenization.sentences import Sentences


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
        """The number of target tokens, with each sentence's </s>."""
        return len(self.target.ids) + len(self)

    def __len__(self) -> int:
        return len(self.target)

    @property
    def fingerprint(self) -> str:
        arrays = (self.source.ids, self.source.lengths, self.target.ids, self.target.lengths)
        digest = hashlib.sha256(b"".join(array.astype("<i4").tobytes() for array in arrays)).hexdigest()
        return f"{len(self)} pairs, checksum {digest[:16]}"
