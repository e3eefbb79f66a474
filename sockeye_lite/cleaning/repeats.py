"""Finds pairs that repeat an earlier pair, and pairs that share a sentence with a test set."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from sockeye_lite.cleaning.rules import words


def fingerprints(columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Returns a 64-bit hash of each row of these columns."""
    rows = ("\n".join(row).encode(errors="replace") for row in zip(*columns, strict=True))
    return np.frombuffer(b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in rows), "<u8")


def are_duplicates(hashes: np.ndarray) -> np.ndarray:
    """Says of each hash whether an earlier one equals it."""
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    return repeated


class HeldOutText:
    """The sentences of test sets. They match whatever their case, spacing and punctuation."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._keys = {"".join(words(line)) for line in lines if line.strip()}

    def holds(self, lines: Sequence[str]) -> np.ndarray:
        if not self._keys:
            return np.zeros(len(lines), bool)
        return np.array(["".join(words(line)) in self._keys for line in lines], bool)
