"""Lines as arrays of characters, so that the rules can look at thousands of them at once."""

import functools
import unicodedata
from collections.abc import Sequence

import numpy as np

NGRAM_BUCKETS = 1 << 18
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# Japanese and Chinese words are written in any of these, so they count as one script.
_EAST_ASIAN = ("HIRAGANA", "KATAKANA", "BOPOMOFO")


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
