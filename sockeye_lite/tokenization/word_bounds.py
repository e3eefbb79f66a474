"""Finds the tokens of each word of a line. Words are what whitespace separates, as in a word aligner."""

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np

from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet


class WordBounds:
    """It works for any tokenizer, since it only counts tokens."""

    def __init__(self, tokenizer: Tokenizer, prefixed: Callable[[Sequence[str]], Sequence[str]] = list) -> None:
        """`prefixed` puts before each line what the model reads there."""
        self._tokenizer, self._prefixed = tokenizer, prefixed
        prefix = prefixed(["."])[0][:-1].strip()
        self._first = tokenizer.prefix_length(prefix) if prefix else 0
        self._count = functools.lru_cache(1 << 16)(lambda word: len(tokenizer.tokenize(word)))

    @classmethod
    def of_both_sides(cls, tokenizers: TokenizerSet) -> tuple["WordBounds", "WordBounds"]:
        return cls(tokenizers.source, tokenizers.prefixed), cls(tokenizers.target)

    def __call__(self, line: str, tokens: int) -> np.ndarray:
        """Returns (words + 1,): the first token of each word, and the end of the last. The line has `tokens` in all."""
        bounds = np.cumsum([self._first, *map(self._count, line.split())])
        if bounds[-1] != tokens:  # a word alone is split otherwise than within a line
            beginnings = self._prefixed([line[: word.end()] for word in re.finditer(r"\S+", line)])
            bounds[1:] = [len(self._tokenizer.tokenize(each)) for each in beginnings]
        return np.asarray(np.maximum.accumulate(bounds).clip(max=tokens))
