"""Aligns the words of given pairs by a model's attention."""

import numpy as np

from sockeye_lite.data_io.alignments import Link, WordBounds
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet


def word_links(
    tokenizers: TokenizerSet, texts: tuple[list[str], list[str]], pairs: Pairs, weights: list[np.ndarray], guided: bool
) -> list[list[Link]]:
    """Links each target word to the source word that gets most of its attention, summed over the tokens of both.

    `weights` are those of each pair, (labels, at least the source's rows). A `guided` model has learned to attend to
    </s> for a word without a counterpart, which then gets no link.
    """
    source_bounds, target_bounds = WordBounds.of_both_sides(tokenizers)
    source_skipped, target_skipped = (len(frame.before) for frame in tokenizers.frames())
    results = []
    for source, target, source_length, target_length, attention in zip(
        *texts, pairs.source.lengths, pairs.target.lengths, weights, strict=True
    ):
        by_target_word = _sums(attention, target_bounds(target, target_length) + target_skipped)
        by_word = _sums(by_target_word.T, source_bounds(source, source_length) + source_skipped).T
        to_beat = by_target_word.sum(axis=1) - by_word.sum(axis=1) if guided else 0
        linked = np.flatnonzero(by_word.max(axis=1, initial=0) > to_beat)
        results.append([(int(by_word[word].argmax()), word) for word in linked.tolist()])
    return results


def _sums(rows: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Returns the sum of the rows between each two `bounds`."""
    return np.diff(np.pad(rows, ((1, 0), (0, 0))).cumsum(axis=0, dtype=np.float64)[bounds], axis=0)
