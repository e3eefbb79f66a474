"""Beam search and sampling. Shapes: B sentences, K beam size, H live hypotheses, C candidates for each.

A finished hypothesis keeps its place in the beam, and a sentence leaves the batch when all of its hypotheses have.
No sentence's result depends on its neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.options import Options, option
from sockeye_lite.inference.stepping import Hypotheses, Stepper

_NEVER_WRITTEN = (C.PAD_ID, C.BOS_ID)


@dataclass(frozen=True)
class PenaltyOptions(Options):
    """Search"""

    length_penalty_alpha: float = option(
        1.0, "A score is divided by ((beta + length) / (beta + 1)) ^ alpha.", minimum=0
    )
    length_penalty_beta: float = option(0.0, "See --length-penalty-alpha. The length counts </s>.", minimum=0)

    def penalty(self, length: float | np.ndarray) -> float | np.ndarray:
        return ((self.length_penalty_beta + length) / (self.length_penalty_beta + 1)) ** self.length_penalty_alpha


@dataclass(frozen=True)
class SearchOptions(PenaltyOptions):
    """Search"""

    beam_size: int = option(5, "1 is greedy search.", aliases=("-b",), minimum=1, common=True)
    nbest_size: int = option(1, "Translations to give for each line.", minimum=1, common=True)
    batch_size: int = option(32, "Sentences that one core decodes together.", minimum=1, common=True)
    sample: int | None = option(
        None, "Draw each token from the N most probable; 0 or no N is all. Each beam is one sample.", minimum=0, bare=0
    )
    seed: int = option(13, "For --sample.")
    softmax_temperature: float = option(1.0, "Logits are divided by this.", above=0)
    ensemble_mode: str = option(
        "linear", "Average probabilities, or their logarithms.", choices=("linear", "log_linear")
    )
    min_output_length: int = option(0, "In tokens.", minimum=0)
    max_output_length: int | None = option(None, "In tokens. Default: by the input's length.", minimum=1)
    max_output_length_num_stds: float = option(
        2.0, "The default allows the training data's mean length ratio plus this many deviations.", minimum=0
    )
    bucket_width: int = option(
        10, "For that default, the input's length is rounded up to a multiple of this.", minimum=1
    )
    max_input_len: int | None = option(
        None, "Longer input is translated in pieces. Default: as in training.", aliases=("-n",), minimum=1
    )
    strip_unknown_words: bool = option(False, "Leave <unk> out of the output.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nbest_size > self.beam_size:
            raise InputError(f"--nbest-size {self.nbest_size} exceeds --beam-size {self.beam_size}.")
        if self.max_output_length is not None and self.min_output_length > self.max_output_length:
            raise InputError("--min-output-length exceeds --max-output-length.")


@dataclass(frozen=True)
class Found:
    ids: list[int]  # without </s>
    surprise: float  # -ln p, with </s>
    alignment: np.ndarray | None  # (len(ids), at least the source's length)


def search(
    stepper: Stepper, max_lengths: np.ndarray, options: SearchOptions, seeds: Sequence[int]
) -> list[list[Found]]:
    """Each sentence's hypotheses, the best first. `seeds` serve sampling, one per sentence."""
    beam = _Beam(max_lengths, options)
    generators = [] if options.sample is None else [np.random.default_rng(seed) for seed in seeds]
    lowest_limit = max_lengths.min()
    while live := beam.live():
        forbidden = [*_NEVER_WRITTEN, *([C.EOS_ID] if live.length < options.min_output_length else [])]
        if options.sample is None:
            scores, ids, ending = stepper.best_tokens(live, min(stepper.words, options.beam_size + len(forbidden)))
            for word in forbidden:
                scores[ids == word] = -np.inf
        else:
            draws = np.array([generators[sentence].random() for sentence in live.sentences.repeat(live.counts)])
            scores, ids, ending = _sample(stepper.log_probabilities(live), forbidden, options.sample, draws)
        if not np.isfinite(ending).all():
            raise RunError("The model's output is not finite, so it cannot be decoded.")
        if live.length >= lowest_limit:
            must_end = (live.length >= max_lengths[live.sentences]).repeat(live.counts)
            scores[must_end] = -np.inf
            scores[must_end, 0], ids[must_end, 0] = ending[must_end], C.EOS_ID
        beam.advance(scores, ids, stepper.alignment)
    return beam.results()


def _sample(
    scores: np.ndarray, forbidden: list[int], top: int, draws: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One candidate per row of log-probabilities (H, V), in the form of `Stepper.best_tokens`."""
    weights = np.exp(scores, dtype=np.float64)
    weights[:, forbidden] = 0
    if 0 < top < weights.shape[1]:
        weights[weights < np.partition(weights, -top, axis=1)[:, [-top]]] = 0
    totals = weights.cumsum(axis=1)
    ids = (totals > draws[:, None] * totals[:, -1:]).argmax(axis=1)[:, None]
    return np.take_along_axis(scores, ids, axis=1), ids, scores[:, C.EOS_ID]


class _Choice(NamedTuple):
    """What one step put into each place of the beam."""

    origins: np.ndarray  # (B x K,): the place that it came from
    ids: np.ndarray  # (B x K,): padding once it has finished
    alignment: np.ndarray | None  # (B x K, the longest source that was live)


class _Beam:
    """Each array is (B x K,), with an entry for each place."""

    def __init__(self, max_lengths: np.ndarray, options: SearchOptions) -> None:
        self._options = options
        self._shape = len(max_lengths), options.beam_size
        self._places = np.arange(len(max_lengths) * options.beam_size)
        self._largest_penalty = options.penalty(max_lengths + 1)
        self._rows, ranks = np.divmod(self._places, options.beam_size)  # rows of the decoder's state
        self._live = (ranks == 0) | (options.sample is not None)
        self._surprise = np.zeros(len(self._places))
        self._costs = np.where(self._live, 0, np.inf)  # surprise, over the penalty once finished. Infinite if empty
        self._last_ids = np.full(len(self._places), C.BOS_ID)
        self._choices: list[_Choice] = []

    def live(self) -> Hypotheses | None:
        counts = self._live.reshape(self._shape).sum(axis=1)
        (sentences,) = counts.nonzero()
        if not len(sentences):
            return None
        rows, last_ids = self._rows[self._live], self._last_ids[self._live]
        return Hypotheses(sentences, counts[sentences], rows, last_ids, len(self._choices))

    def advance(self, scores: np.ndarray, ids: np.ndarray, alignment: np.ndarray | None) -> None:
        """Keeps the K cheapest of the finished hypotheses and the live ones' candidates, `scores` and `ids` (H, C)."""
        (sentences, size), width, live = self._shape, scores.shape[1], self._live
        offers = np.full((len(live), width), np.inf)
        offers[:, 0] = self._costs
        offers[live] = self._costs[live, None] - scores
        cheapest = offers.reshape(sentences, -1).argsort(axis=1, kind="stable")[:, :size]
        chosen = (cheapest + self._places[::size, None] * width).ravel()
        origins, candidates = np.divmod(chosen, width)
        costs, grows = offers.take(chosen), live[origins]

        self._rows = live.cumsum()[origins] - 1
        self._last_ids = np.where(grows, ids[self._rows, candidates], C.PAD_ID)
        self._choices.append(_Choice(origins, self._last_ids, None if alignment is None else alignment[self._rows]))
        ends = self._last_ids == C.EOS_ID
        self._surprise = np.where(grows, costs, self._surprise[origins])
        self._costs = np.where(ends, costs / self._options.penalty(len(self._choices)), costs)
        self._live = grows & ~ends & (costs < np.inf)
        if not self._live.all():
            self._drop_settled()

    def _drop_settled(self) -> None:
        """Ends a sentence once no live hypothesis could enter its n-best list, even by going on for free."""
        live, costs = self._live.reshape(self._shape), self._costs.reshape(self._shape)
        to_beat = np.sort(np.where(live, np.inf, costs))[:, self._options.nbest_size - 1]
        at_best = np.where(live, costs, np.inf).min(axis=1) / self._largest_penalty
        hopeless = live & (at_best > to_beat)[:, None]
        live[hopeless], costs[hopeless] = False, np.inf

    def results(self) -> list[list[Found]]:
        ranks = self._costs.reshape(self._shape).argsort(axis=1, kind="stable")[:, : self._options.nbest_size]
        best = ranks + self._places.reshape(self._shape)[:, :1]
        ids, alignments = self._trace(best)

        def found(sentence: int, rank: int) -> Found:
            tokens = ids[sentence, rank].tolist()
            length = tokens.index(C.EOS_ID)
            alignment = None if alignments is None else alignments[sentence, rank, :length].copy()
            return Found(tokens[:length], float(self._surprise[best[sentence, rank]]), alignment)

        counts = np.isfinite(self._costs[best]).sum(axis=1)
        return [[found(sentence, rank) for rank in range(count)] for sentence, count in enumerate(counts)]

    def _trace(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Follows `places` (B, N) back to the start: their ids (B, N, steps) and alignments (B, N, steps, source)."""
        ids, first = np.empty((*places.shape, len(self._choices)), int), self._choices[0].alignment
        alignments = None if first is None else np.zeros((*ids.shape, first.shape[1]), np.float32)
        for step, choice in reversed(list(enumerate(self._choices))):
            ids[:, :, step] = choice.ids[places]
            if alignments is not None and choice.alignment is not None:
                alignments[:, :, step, : choice.alignment.shape[1]] = choice.alignment[places]
            places = choice.origins[places]
        return ids, alignments
