"""Turns the hypotheses for a line's segments into its `Translation`."""

import itertools
from collections.abc import Sequence

import numpy as np

from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.translation import Translation
from sockeye_lite.tokenization.pretrained import SENTINEL
from sockeye_lite.tokenization.tokenizer import Tokenizer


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
    score = sum(part.nll for part in parts) / float(search.penalty(output_length))
    weights = _joined_attention(parts, shown, lengths, skipped) if attention else None
    return Translation(text, score, tokens, source_tokens, weights)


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
