"""Beam search and sampling. Shapes: H active hypotheses, C candidates for each.

Shapes: B sentences, K beam size, S slots for each sentence, H active hypotheses, C candidates for each.
A cost is a negative log-likelihood, which is divided by the length penalty once its hypothesis has finished.
A sentence leaves the batch when it has no active hypothesis left. No sentence's result depends on its neighbours.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor, log_softmax_in_place
from sockeye_lite.tokenization.vocab import SpecialIds

ALL_BANNED = "The search flags ban every token, so there is no translation."

_MAX_RANKED_SAMPLE = 128  # to sample among more tokens, working on the whole vocabulary is faster than ranking them


def make_beam(max_lengths: np.ndarray, options: SearchOptions, special: SpecialIds) -> "Beam":
    """Returns an empty beam for sentences whose outputs may have `max_lengths` (B,) tokens before </s>."""
    kind = TransformersBeam if options.beam_rule == "transformers" and options.is_beam_search else Beam
    return kind(max_lengths, options, special)


class Beam:
    """Sockeye's rule: a finished hypothesis keeps one of the K slots, for as long as it is among the cheapest.

    Greedy search and sampling are special cases. Each array has a row for each of the B x S slots.
    """

    _SLOTS_PER_BEAM = 1
    spare_candidates = 0  # how many more than K it needs of each hypothesis

    def __init__(self, max_lengths: np.ndarray, options: SearchOptions, special: SpecialIds) -> None:
        self._options, self._special = options, special
        self._shape = len(max_lengths), options.beam_size * self._SLOTS_PER_BEAM
        self._slots = np.arange(len(max_lengths) * self._shape[1])
        self._max_steps = max_lengths + (options.eos_at_limit != "none")
        self._rows, ranks = np.divmod(self._slots, self._shape[1])  # rows of the decoder's state
        self._last_steps = self._max_steps[self._rows]
        self._active = (ranks == 0) | (options.sample is not None)
        self._nll = np.zeros(len(self._slots))
        self._costs = np.where(self._active, 0, np.inf)  # infinite for an empty slot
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
        """Fills the slots anew, from the finished hypotheses and the candidates `scores` and `ids` (H, C)."""
        width, active, step = scores.shape[1], self._active, self._ids.shape[1]
        candidate_costs = np.full((len(active), width), np.inf)
        candidate_costs[:, 0] = self._costs
        candidate_costs[active] = self._costs[active, None] - scores
        columns, costs = self._select(candidate_costs, ids, step)
        backpointers, candidates = np.divmod((columns + self._slots[:: self._shape[1], None] * width).ravel(), width)
        costs, extended = costs.ravel(), active[backpointers]

        self._rows = active.cumsum()[backpointers] - 1
        last_ids = np.where(extended, ids[self._rows, candidates], self._special.eos)
        self._ids = np.concatenate([self._ids[backpointers], last_ids[:, None]], axis=1, dtype=np.int32)
        if alignment is not None:
            self._alignments.append((backpointers, alignment[self._rows]))
        ends = extended & ((last_ids == self._special.eos) | (step >= self._last_steps))
        self._nll = np.where(extended, costs, self._nll[backpointers])
        self._costs = np.where(ends, costs / self._options.penalty(step), costs)
        self._active = extended & ~ends & (costs < np.inf)
        if not self._active.all():
            active, costs = self._active.reshape(self._shape), self._costs.reshape(self._shape)
            stopped = active & self._is_done(active, costs, step)[:, None]
            active[stopped], costs[stopped] = False, np.inf

    def _select(self, candidate_costs: np.ndarray, ids: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns what goes into the slots: its place among a sentence's S x C candidates, and its cost, both (B, S).

        `candidate_costs` is (B x S, C). A finished hypothesis is the only candidate in its row.
        """
        return self._cheapest(candidate_costs)

    def _cheapest(self, candidate_costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the places and costs (B, K) of each sentence's K cheapest candidates."""
        costs = candidate_costs.reshape(self._shape[0], -1)
        places = costs.argsort(axis=1, kind="stable")[:, : self._options.beam_size]
        return places, costs[np.arange(len(costs))[:, None], places]

    def _is_done(self, active: np.ndarray, costs: np.ndarray, step: int) -> np.ndarray:
        """Says for each sentence whether its n-best list is final, even if the active hypotheses go on at no cost."""
        to_beat = np.sort(np.where(active, np.inf, costs))[:, self._options.nbest_size - 1]
        done: np.ndarray = np.where(active, costs, np.inf).min(axis=1) / self._largest_penalty(step) > to_beat
        return done

    def _largest_penalty(self, step: int) -> float | np.ndarray:
        return self._options.penalty(self._max_steps if self._options.length_penalty_alpha > 0 else step)

    def results(self) -> list[list[Hypothesis]]:
        """Returns each sentence's n-best list, the best first."""
        ranks = self._costs.reshape(self._shape).argsort(axis=1, kind="stable")[:, : self._options.nbest_size]
        best = ranks + self._slots.reshape(self._shape)[:, :1]
        alignments = self._backtrack(best) if self._alignments else None

        def hypothesis(sentence: int, rank: int) -> Hypothesis:
            ids = [*self._ids[best[sentence, rank], 1:].tolist(), self._special.eos]  # one that was cut off has none
            end = ids.index(self._special.eos)
            alignment = None if alignments is None else alignments[sentence, rank, :end].copy()
            length = min(end + 1, int(self._max_steps[sentence]))
            return Hypothesis(ids[:end], length, float(self._nll[best[sentence, rank]]), alignment)

        counts = np.isfinite(self._costs[best]).sum(axis=1)
        if not counts.all():
            raise InputError(ALL_BANNED)
        return [[hypothesis(sentence, rank) for rank in range(count)] for sentence, count in enumerate(counts)]

    def _backtrack(self, slots: np.ndarray) -> np.ndarray:
        """Returns the attention weights (B, N, steps, source) of the hypotheses in `slots` (B, N)."""
        alignments = np.zeros((*slots.shape, len(self._alignments), self._alignments[0][1].shape[1]), np.float32)
        for step, (backpointers, weights) in reversed(list(enumerate(self._alignments))):
            alignments[:, :, step, : weights.shape[1]] = weights[slots]
            slots = backpointers[slots]
        return alignments


class TransformersBeam(Beam):
    """transformers' rule: K hypotheses always go on, and the K cheapest that have finished wait in slots of their own.

    transformers ranks 2K candidates. At most K of them are </s>, so it too goes on with the K best of the others.
    """

    _SLOTS_PER_BEAM = 2
    spare_candidates = 1  # </s> may be among a hypothesis's best

    def _select(self, candidate_costs: np.ndarray, ids: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
        active, by_sentence = self._active[:, None], (self._shape[0], -1)
        ends = np.zeros(candidate_costs.shape, bool)
        ends[self._active] = (ids == self._special.eos) | (step >= self._last_steps[self._active, None])
        going_on = self._cheapest(np.where(active & ~ends, candidate_costs, np.inf))

        may_end = np.zeros_like(ends)  # only the K best candidates may
        best, _ = self._cheapest(np.where(active, candidate_costs, np.inf))
        np.put_along_axis(may_end.reshape(by_sentence), best, True, axis=1)
        finished = np.where(~active | (ends & may_end), candidate_costs, np.inf)
        places, _ = self._cheapest(np.where(active, finished / self._options.penalty(step), finished))
        costs = np.take_along_axis(finished.reshape(by_sentence), places, axis=1)
        return np.hstack([going_on[0], places]), np.hstack([going_on[1], costs])

    def _is_done(self, active: np.ndarray, costs: np.ndarray, step: int) -> np.ndarray:
        """Says for each sentence whether K hypotheses have finished, and `early_stopping` looks no further."""
        best_active, worst_finished = costs[:, 0], costs[:, -1]  # each half is sorted
        if self._options.early_stopping == "true":
            return np.asarray(worst_finished < np.inf)
        never = self._options.early_stopping == "never"
        penalty = self._largest_penalty(step) if never else self._options.penalty(step)
        return np.asarray(best_active / penalty >= worst_finished)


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
