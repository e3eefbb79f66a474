"""Cuts sources that are too long for a model into segments, and joins their hypotheses into a line's `Translation`."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.inference.hypotheses import Evidence, Hypothesis, Translation
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.tokenization.pretrained import SENTINEL
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import Tokenizer, WordTokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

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


def join_segments(
    target: Tokenizer,
    parts: Sequence[Hypothesis],
    lengths: list[int],
    skipped: int,
    source_tokens: list[str],
    search: SearchOptions,
    attention: bool,
) -> Translation:
    """Makes one translation of the hypotheses for a line's segments, whose sources have these `lengths`.

    The model saw `skipped` tokens before each of them: a start token or language code, and the prefix.
    """
    forced = len(search.forced_tokens)
    hidden = {*target.special.never_generated, *[target.special.unk] * search.strip_unknown_words}
    entries = target.vocab.entries
    known = {each for part in parts for each in part.ids if each < len(entries)}
    hidden |= {each for each in known if target.is_control(entries[each])}
    if search.strip_sentinels and not any(map(SENTINEL.fullmatch, source_tokens)):
        hidden |= {each for each in known if SENTINEL.fullmatch(entries[each])}
    shown = [[place >= forced and each not in hidden for place, each in enumerate(part.ids)] for part in parts]
    pieces = [
        list(itertools.compress(part.tokens(target.vocab), kept)) for part, kept in zip(parts, shown, strict=True)
    ]
    tokens = [token for piece in pieces for token in piece]
    # A token of bytes marks no word's start, so the texts of such segments need a space between them.
    text = " ".join(map(target.detokenize, pieces)) if target.knows_all_text else target.detokenize(tokens)
    output_length = 1 + sum(part.length - 1 for part in parts)  # </s> counts once
    nll = sum(part.nll for part in parts)
    score = nll / float(search.penalty(output_length))
    weights = _joined_attention(parts, shown, lengths, skipped) if attention else None
    return Translation(text, score, tokens, source_tokens, weights, evidence=Evidence(nll, output_length, None))


def _joined_attention(
    parts: Sequence[Hypothesis], shown: list[list[bool]], lengths: list[int], skipped: int
) -> np.ndarray:
    """Returns the attention (shown tokens, source tokens) of a line. Each segment attends only to its own source."""
    weights = np.zeros((sum(map(sum, shown)), sum(lengths)), np.float32)
    row = column = 0
    for part, kept, length in zip(parts, shown, lengths, strict=True):
        if part.alignment is not None:
            weights[row : row + sum(kept), column : column + length] = part.alignment[kept, skipped : skipped + length]
        row, column = row + sum(kept), column + length
    return weights
