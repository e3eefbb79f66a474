"""Cuts back the sentence or repetition that a model makes of a single word."""

import itertools
from collections.abc import Sequence

import numpy as np
import regex

from sockeye_lite.inference.text.alignment import Alignment, Word, best_run

_SINGLE_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['\u2019-][\p{L}\p{M}]+)*")
_MAX_TOKENS = 6  # more are a phrase in a script without spaces, or a long compound
NEARLY_BEST = 0.8  # of the highest relevance


def is_single_word(source: str, tokens: int) -> bool:
    return tokens <= _MAX_TOKENS and bool(_SINGLE_WORD.fullmatch(source))


def is_padded(words: Sequence[Word], tokens: int) -> bool:
    """Says whether the output for a word of so many `tokens` is a sentence, repeats itself or is far too long."""
    spaced = [word.text.lower() for word in words if word.space or word is words[0]]
    repeats = any(first == second for first, second in itertools.pairwise(spaced))
    return repeats or _ends_sentence(words) or len(spaced) > 2 * tokens + 2


def relevance(words: Sequence[Word], alignment: Alignment) -> np.ndarray:
    """Returns how much each word rests on the source. A word that the model has invented attends more to </s>."""
    return np.array([word.plausibility(alignment.source) * alignment.attention(word).sum() for word in words])


def shorten(words: list[Word], alignment: Alignment, tokens: int) -> list[Word]:
    """Returns the word or two of a padded output that translate the source."""
    words = words[: len(words) - _ends_sentence(words)]
    if not any(word.space for word in words[1:]):
        return words
    weights = relevance(words, alignment)
    first, end = best_run(weights - NEARLY_BEST * weights.max(), max(2, tokens - 1))
    return [next(same) for _, same in itertools.groupby(words[first:end], lambda word: word.text.lower())]


def _ends_sentence(words: Sequence[Word]) -> bool:
    return len(words) > 1 and words[-1].text in (".", "!", "\u3002")
