"""Beam search and sampling. Shapes: B sentences, K beam size, H active hypotheses, C candidates for each.

A finished hypothesis keeps its slot in the beam, and a sentence leaves the batch when all of its hypotheses have
finished. No sentence's result depends on its neighbours.
"""

from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.inference.incremental import IncrementalDecoder
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.tokenization.vocab import SpecialIds


def search(
    decoder: IncrementalDecoder,
    processors: Sequence[ScoreProcessor],
    max_lengths: np.ndarray,
    options: SearchOptions,
    seeds: Sequence[int],
) -> list[list[Hypothesis]]:
    """Returns each sentence's n-best list, the best first. `seeds` serve sampling, one per sentence."""
    beam = _Beam(max_lengths, options, decoder.special)
    generators = [np.random.default_rng(seed) for seed in seeds]
    lowest_limit = max_lengths.min()
    while active := beam.active():
        scores, ids, eos_scores = _candidates(decoder, active, processors, options)
        if not np.isfinite(eos_scores).all():
            raise RunError("The model's output is not finite, so it cannot be decoded.")
        for processor in processors:
            processor(active, ids, scores)
        if options.sample is not None:
            draws = np.array([generators[sentence].random() for sentence in active.row_sentences])
            ids = _sample(scores, options.sample, draws)
            scores = np.take_along_axis(scores, ids, axis=1)
        elif ids.shape[1] == decoder.vocab_size:
            ids, scores = _keep_best(ids, scores, min(options.beam_size, decoder.vocab_size))
        if active.length >= lowest_limit:
            must_end = active.length >= max_lengths[active.row_sentences]
            scores[must_end] = -np.inf
            scores[must_end, 0], ids[must_end, 0] = eos_scores[must_end], decoder.special.eos
        beam.advance(scores, ids, decoder.alignment)
    return beam.results()


def _candidates(
    decoder: IncrementalDecoder, active: ActiveHypotheses, processors: Sequence[ScoreProcessor], options: SearchOptions
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Runs one step, and returns what `IncrementalDecoder.top_k` does, for as few candidates as will do."""
    lowered = [processor.max_lowered(active) for processor in processors]
    if options.sample is None and None not in lowered:
        return decoder.top_k(active, min(decoder.vocab_size, options.beam_size + sum(filter(None, lowered))))
    scores = decoder.log_probabilities(active)
    return scores, np.broadcast_to(np.arange(decoder.vocab_size), scores.shape), scores[:, decoder.special.eos].copy()


def _keep_best(ids: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids and scores (H, count) of each row's best candidates, in their present order."""
    columns = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
    return np.take_along_axis(ids, columns, axis=1), np.take_along_axis(scores, columns, axis=1)


def _sample(scores: np.ndarray, top_k: int, draws: np.ndarray) -> np.ndarray:
    """Returns one id (H, 1) per row of log-probabilities (H, V), chosen by uniform `draws` (H,)."""
    # Relative to the best token that is allowed: at a low temperature, all but a banned one may underflow.
    weights = np.exp(np.subtract(scores, scores.max(axis=1, keepdims=True), dtype=np.float64))
    if 0 < top_k < weights.shape[1]:
        weights[scores < np.partition(scores, -top_k, axis=1)[:, [-top_k]]] = 0
    totals = weights.cumsum(axis=1)
    ids: np.ndarray = (totals > draws[:, None] * totals[:, -1:]).argmax(axis=1)
    return ids[:, None]


class _Beam:
    """K slots for each sentence. Each array has a row for each of the B x K slots."""

    def __init__(self, max_lengths: np.ndarray, options: SearchOptions, special: SpecialIds) -> None:
        self._options, self._special = options, special
        self._shape = len(max_lengths), options.beam_size
        self._slots = np.arange(len(max_lengths) * options.beam_size)
        self._largest_penalty = options.penalty(max_lengths + 1)
        self._rows, ranks = np.divmod(self._slots, options.beam_size)  # rows of the decoder's state
        self._active = (ranks == 0) | (options.sample is not None)
        self._nll = np.zeros(len(self._slots))
        # The negative log-likelihood, over the length penalty once finished. It is infinite for an empty slot.
        self._costs = np.where(self._active, 0, np.inf)
        self._ids = np.full((len(self._slots), 1), special.bos, np.int32)
        # For each step: the slot that each slot came from, and its attention weights.
        self._alignments: list[tuple[np.ndarray, np.ndarray]] = []

    def active(self) -> ActiveHypotheses | None:
        """Returns the hypotheses to extend, or None once all have finished."""
        counts = self._active.reshape(self._shape).sum(axis=1)
        (sentences,) = counts.nonzero()
        if not len(sentences):
            return None
        return ActiveHypotheses(sentences, counts[sentences], self._rows[self._active], self._ids[self._active])

    def advance(self, scores: np.ndarray, ids: np.ndarray, alignment: np.ndarray | None) -> None:
        """Keeps the K cheapest of the finished hypotheses and the candidates `scores` and `ids` (H, C)."""
        (sentences, size), width, active = self._shape, scores.shape[1], self._active
        candidate_costs = np.full((len(active), width), np.inf)
        candidate_costs[:, 0] = self._costs
        candidate_costs[active] = self._costs[active, None] - scores
        cheapest = candidate_costs.reshape(sentences, -1).argsort(axis=1, kind="stable")[:, :size]
        chosen = (cheapest + self._slots[::size, None] * width).ravel()
        backpointers, candidates = np.divmod(chosen, width)
        costs, extended = candidate_costs.take(chosen), active[backpointers]

        self._rows = active.cumsum()[backpointers] - 1
        last_ids = np.where(extended, ids[self._rows, candidates], self._special.eos)
        self._ids = np.concatenate([self._ids[backpointers], last_ids[:, None]], axis=1, dtype=np.int32)
        if alignment is not None:
            self._alignments.append((backpointers, alignment[self._rows]))
        ends = extended & (last_ids == self._special.eos)
        self._nll = np.where(extended, costs, self._nll[backpointers])
        self._costs = np.where(ends, costs / self._options.penalty(self._ids.shape[1] - 1), costs)
        self._active = extended & ~ends & (costs < np.inf)
        if not self._active.all():
            self._stop_early()

    def _stop_early(self) -> None:
        """Ends a sentence once no active hypothesis could enter its n-best list, even by going on at no cost."""
        active, costs = self._active.reshape(self._shape), self._costs.reshape(self._shape)
        to_beat = np.sort(np.where(active, np.inf, costs))[:, self._options.nbest_size - 1]
        at_best = np.where(active, costs, np.inf).min(axis=1) / self._largest_penalty
        hopeless = active & (at_best > to_beat)[:, None]
        active[hopeless], costs[hopeless] = False, np.inf

    def results(self) -> list[list[Hypothesis]]:
        ranks = self._costs.reshape(self._shape).argsort(axis=1, kind="stable")[:, : self._options.nbest_size]
        best = ranks + self._slots.reshape(self._shape)[:, :1]
        alignments = self._backtrack(best) if self._alignments else None

        def hypothesis(sentence: int, rank: int) -> Hypothesis:
            ids = self._ids[best[sentence, rank], 1:].tolist()
            length = ids.index(self._special.eos)
            alignment = None if alignments is None else alignments[sentence, rank, :length].copy()
            return Hypothesis(ids[:length], float(self._nll[best[sentence, rank]]), alignment)

        counts = np.isfinite(self._costs[best]).sum(axis=1)
        if not counts.all():
            raise InputError("The search flags ban every token, so there is no translation.")
        return [[hypothesis(sentence, rank) for rank in range(count)] for sentence, count in enumerate(counts)]

    def _backtrack(self, slots: np.ndarray) -> np.ndarray:
        """Returns the attention weights (B, N, steps, source) of the hypotheses in `slots` (B, N)."""
        alignments = np.zeros((*slots.shape, len(self._alignments), self._alignments[0][1].shape[1]), np.float32)
        for step, (backpointers, weights) in reversed(list(enumerate(self._alignments))):
            alignments[:, :, step, : weights.shape[1]] = weights[slots]
            slots = backpointers[slots]
        return alignments
