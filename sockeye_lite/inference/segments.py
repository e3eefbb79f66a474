"""Cuts sources that are too long for a model into segments, each of which begins with the source's prefix."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.words import WordTokenizer

_LANGUAGE_TAG = re.compile(r"(<2[\w-]{1,20}>|>>[\w-]{1,20}<<)\s")
_TAG_TOKENS = 30  # enough for the longest, one character at a time


def split_language_tag(line: str, tokenizer: Tokenizer) -> tuple[str, str]:
    """Returns the language tag that a line begins with, such as <2de>, if the model can read it, and the rest."""
    tag = _LANGUAGE_TAG.match(line)
    if tag and tokenizer.special.unk not in tokenizer.vocab.encode(tokenizer.tokenize(tag[1])):
        return tag[1], line[tag.end() :]
    return tokenizer.split_tag(line)


class Segments:
    """`lengths` holds for each line the lengths of its segments, without the prefix. A blank line has none."""

    def __init__(self, lines: Sentences, tokenizers: TokenizerSet, limit: int) -> None:
        """A segment has at most `limit` tokens, with the prefix."""
        self.prefix_lengths: list[int] = tokenizers.prefix_lengths(lines).tolist()
        if (longest := max(self.prefix_lengths, default=0)) >= limit:
            raise InputError(f"--source-prefix has {longest} tokens, which leaves no room in an input of {limit}.")
        self.lengths: list[list[int]] = []
        source = tokenizers.source
        for number, (length, prefix) in enumerate(zip(lines.lengths.tolist(), self.prefix_lengths, strict=True)):
            if length <= limit:
                self.lengths.append([length - prefix] * (length > prefix))
                continue
            tokens = source.vocab.decode(lines.words(number))
            tag, _ = split_language_tag(source.detokenize(tokens[prefix : prefix + _TAG_TOKENS]), source)
            if (tagged := prefix + len(source.tokenize(tag))) < limit:
                self.prefix_lengths[number] = prefix = tagged
            self.lengths.append(_segment_lengths(tokens[prefix:], source, limit - prefix))

    def cut(self, lines: Sentences) -> Sentences:
        """Returns the segments of all lines."""
        if not any(self.prefix_lengths):
            return lines.regrouped(slice(None), np.fromiter(itertools.chain.from_iterable(self.lengths), np.int32))
        rows = [
            [*range(first, first + prefix), *range(end - length, end)]
            for first, prefix, lengths in zip(lines.starts.tolist(), self.prefix_lengths, self.lengths, strict=True)
            for length, end in zip(lengths, (first + prefix + np.cumsum(lengths, dtype=int)).tolist(), strict=True)
        ]
        taken = Sentences.from_lists(rows)
        return lines.regrouped(taken.ids[:, 0], taken.lengths)


def _segment_lengths(tokens: Sequence[str], tokenizer: Tokenizer, limit: int) -> list[int]:
    """Cuts subwords at the last sentence end within reach, or else between words. Whole words are cut at the limit."""

    def merit(cut: int) -> int:
        if isinstance(tokenizer, WordTokenizer):
            return 0
        between_words = tokenizer.detokenize(["x", tokens[cut], "x"])[1:2].isspace()
        ends_sentence = tokens[cut - 1].endswith(("\u3002", *".!?" * between_words))
        return 2 if ends_sentence else between_words

    cuts = [0]
    while len(tokens) - cuts[-1] > limit:
        cuts.append(max(range(cuts[-1] + limit, cuts[-1], -1), key=merit))
    return np.diff([*cuts, len(tokens)]).tolist()
