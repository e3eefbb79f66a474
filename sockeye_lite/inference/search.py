"""Beam search and sampling. Shapes: H active hypotheses, C candidates for each, V vocabulary size.

A sentence leaves the batch when it has no active hypothesis left. No sentence's result depends on its neighbours.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sockeye_lite.core.errors import RunError
from sockeye_lite.inference.beams import make_beam
from sockeye_lite.inference.builtin_processors import log_softmax_in_place
from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.tokenization.vocab import SpecialIds

_MAX_RANKED_SAMPLE = 128  # to sample among more tokens, working on the whole vocabulary is faster than ranking them


class StepDecoder(Protocol):
    """Scores the next token of a batch. `IncrementalDecoder` documents the methods."""

    special: SpecialIds
    vocab_size: int

    @property
    def alignment(self) -> np.ndarray | None: ...

    def top_k(self, active: ActiveHypotheses, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...

    def log_probabilities(self, active: ActiveHypotheses) -> np.ndarray: ...

    def logits(self, active: ActiveHypotheses) -> np.ndarray: ...

    def completed(self, results: list[list[Hypothesis]]) -> list[list[Hypothesis]]: ...


def search(
    decoder: StepDecoder,
    processors: Sequence[ScoreProcessor],
    max_lengths: np.ndarray,
    options: SearchOptions,
    seeds: Sequence[int],
) -> list[list[Hypothesis]]:
    """Returns each sentence's n-best list, the best first. `seeds` serve sampling, one per sentence."""
    beam = make_beam(max_lengths, options, decoder.special)
    count: int | None = options.beam_size + beam.spare_candidates
    if options.sample is not None:
        count = options.sample if 0 < options.sample <= _MAX_RANKED_SAMPLE else None
    generators = [np.random.default_rng(seed) for seed in seeds]
    lowest_limit = max_lengths.min()
    while active := beam.active():
        scores, ids, eos_scores = _candidates(decoder, active, processors, count)
        if options.sample is not None:
            draws = np.array([generators[sentence].random() for sentence in active.row_sentences])
            if count:  # a draw goes through the tokens in the order of their ids
                ids, scores = _take(np.argsort(ids, axis=1), ids, scores)
            ids, scores = _take(_sample(scores, options.sample, draws), ids, scores)
        if active.length >= lowest_limit:
            must_end = active.length >= max_lengths[active.row_sentences]
            scores[must_end] = -np.inf
            scores[must_end, 0] = 0 if options.eos_at_limit == "forced" else eos_scores[must_end]
            ids[must_end, 0] = decoder.special.eos
        beam.advance(scores, ids, decoder.alignment)
    return beam.results()


def _candidates(
    decoder: StepDecoder, active: ActiveHypotheses, processors: Sequence[ScoreProcessor], count: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Runs one step, and returns the processed scores (H, C), their ids, and the model's own score (H,) of </s>.

    The candidates include each row's best `count`. With None, they are the whole vocabulary in order.
    """
    lowered = [None if processor.takes_logits else processor.max_lowered(active) for processor in processors]
    if count is not None and None not in lowered:
        scores, ids, eos_scores = decoder.top_k(
            active, min(decoder.vocab_size, count + _round_up(sum(filter(None, lowered))))
        )
    else:
        ids = np.broadcast_to(np.arange(decoder.vocab_size), (len(active.ids), decoder.vocab_size))
        scores = _log_probabilities(decoder, active, ids, [each for each in processors if each.takes_logits])
        eos_scores = scores[:, decoder.special.eos].copy()
    if not np.isfinite(eos_scores).all():
        raise RunError("The model's output is not finite, so it cannot be decoded.")
    for processor in processors:
        if not processor.takes_logits:
            processor(active, ids, scores)
    if count is not None and None in lowered:
        ids, scores = _keep_best(ids, scores, min(count, decoder.vocab_size))
    return scores, ids, eos_scores


def _round_up(count: int) -> int:
    """Rounds all but small counts up to a power of two, since each number of candidates needs a graph of its own."""
    return count if count <= 4 else 1 << (count - 1).bit_length()


def _log_probabilities(
    decoder: StepDecoder, active: ActiveHypotheses, ids: np.ndarray, logits_processors: Sequence[ScoreProcessor]
) -> np.ndarray:
    if not logits_processors:
        return decoder.log_probabilities(active)
    scores = decoder.logits(active)
    for processor in logits_processors:
        processor(active, ids, scores)
    log_softmax_in_place(scores)
    return scores


def _keep_best(ids: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids and scores (H, count) of each row's best candidates, in their present order."""
    return _take(np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1), ids, scores)


def _take(columns: np.ndarray, ids: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.take_along_axis(ids, columns, axis=1), np.take_along_axis(scores, columns, axis=1)


def _sample(scores: np.ndarray, top_k: int, draws: np.ndarray) -> np.ndarray:
    """Returns one column (H, 1) per row of log-probabilities (H, C), chosen by uniform `draws` (H,)."""
    # Relative to the best token that is allowed: at a low temperature, all but a banned one may underflow.
    weights = np.exp(np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64))
    if 0 < top_k < weights.shape[1]:
        weights[scores < np.partition(scores, -top_k, axis=1)[:, [-top_k]]] = 0
    totals = weights.cumsum(axis=1)
    columns: np.ndarray = (totals > draws[:, None] * totals[:, -1:]).argmax(axis=1)
    return columns[:, None]
