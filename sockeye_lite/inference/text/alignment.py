"""Splits an output into words, and links them to the source through the model's attention."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from sockeye_lite.inference.text.glossary import LETTER
from sockeye_lite.inference.text.spans import Span
from sockeye_lite.inference.translation import Translation
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

WORD = regex.compile(rf"(?V1)<unk>|{LETTER}+(?:['\u2019-]{LETTER}+)*|\X(?<!\s)")
_DOUBT = 0.1  # of attention: a word that looks mostly at </s> is linked to nothing

Range = tuple[int, int]  # a start and an end


@dataclass(eq=False)
class Word:
    """A word or punctuation mark of an output, or a span in it."""

    text: str
    space: str  # before it
    place: Range = (0, 0)  # the characters that the model wrote for it
    span: Span | None = None
    is_rendering: bool = False  # the model's own way to write the span, which stands

    @property
    def is_punctuation(self) -> bool:
        return not self.span and not any(map(str.isalnum, self.text))

    def plausibility(self, source: str) -> float:
        """Returns a weight from 0 to 1. An article attends to a noun as its translation does, but is shorter."""
        if self.is_punctuation:
            return 0
        is_cased = self.text.lower() != self.text.upper()
        return min(1, len(self.text) / min(len(source), 6)) if is_cased and source.isalpha() else 1


class Alignment:
    """The attention of one translation, addressed by characters of its source and its text."""

    def __init__(self, source: str, output: Translation, tokenizers: TokenizerSet, shown: dict[Span, Range]) -> None:
        """`shown` has each span's place in the source."""
        self.source, self.shown, self._output, self._tokenizers = source, shown, output, tokenizers
        self._attentions: dict[Range, np.ndarray] = {}  # by a word's place, since each span asks for all words

    def attention(self, word: Word) -> np.ndarray:
        """Returns the word's mean attention to each source token."""
        assert self._output.attention is not None
        if word.place not in self._attentions:
            first, last = bisect.bisect_right(self._ends, word.place[0]), bisect.bisect_left(self._ends, word.place[1])
            rows = self._output.attention[first : last + 1]
            self._attentions[word.place] = rows.sum(axis=0) / max(1, len(rows))
        return self._attentions[word.place]

    def shares(self, words: Sequence[Word], part: Range) -> np.ndarray:
        """Returns for each word how far it translates this part of the source, from 0 to 1."""
        (first, end), text = map(self._column, part), self.source[slice(*part)].strip()

        def share(word: Word) -> float:
            if word.span:
                return float(part[0] <= self.shown[word.span][0] < part[1])
            weights = self.attention(word)
            return word.plausibility(text) * weights[first : max(end, first + 1)].sum() / (weights.sum() + _DOUBT)

        return np.array([share(word) for word in words], float)

    def project(self, words: Sequence[Word], part: Range) -> Range:
        """Returns the run of words that translates this part of the source."""
        shares = self.shares(words, part)
        bar = 0.6 if " " in self.source[slice(*part)].strip() else 0.9
        return best_run(shares - bar * shares.max(initial=0), len(words))

    @functools.cached_property
    def _ends(self) -> list[int]:
        """The character of the text at which each token ends."""
        tokens, target = self._output.tokens, self._tokenizers.target
        return [len(target.detokenize(tokens[:count])) for count in range(1, len(tokens) + 1)]

    def _column(self, position: int) -> int:
        tokenize = self._tokenizers.source.tokenize
        language_tag = len(self._output.source_tokens) - len(tokenize(self.source))
        return language_tag + len(tokenize(self.source[:position].rstrip()))


def best_run(gains: np.ndarray, longest: int) -> Range:
    """Returns the run of 1 to `longest` entries with the largest sum. Of equal ones, it is the first and shortest."""
    totals = np.concatenate([[0], gains.cumsum()])
    runs = [(end - 1 - int(totals[max(0, end - longest) : end][::-1].argmin()), end) for end in range(1, len(totals))]
    return max(runs, key=lambda run: totals[run[1]] - totals[run[0]], default=(0, 0))
