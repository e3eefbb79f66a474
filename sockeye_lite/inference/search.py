"""Beam search and sampling. Shapes: B sentences, K beam size, H live hypotheses, C candidates for each.

A finished hypothesis keeps its place in the beam, and a sentence leaves the batch when all of its hypotheses have.
No sentence's result depends on its neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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
    beam = _Beam(len(max_lengths), options)
    generators = [] if options.sample is None else [np.random.default_rng(seed) for seed in seeds]
    while live := beam.live():
        must_end = live.length >= max_lengths[live.sentences]
        forbidden = [*_NEVER_WRITTEN, *([C.EOS_ID] if live.length < options.min_output_length else [])]
        if options.sample is None:
            scores, ids, ending = stepper.best_tokens(live, min(stepper.words, options.beam_size + len(forbidden)))
            scores[(ids[:, :, None] == forbidden).any(axis=2)] = -np.inf
        else:
            draws = np.array([generators[sentence].random() for sentence in live.sentences])
            scores, ids, ending = _sample(stepper.log_probabilities(live), forbidden, options.sample, draws)
        if not np.isfinite(ending).all():
            raise RunError("The model's output is not finite, so it cannot be decoded.")
        scores[must_end] = -np.inf
        scores[must_end, 0], ids[must_end, 0] = ending[must_end], C.EOS_ID
        beam.advance(scores, ids, stepper.alignment)
        beam.drop_settled(max_lengths)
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


class _Beam:
    def __init__(self, sentences: int, options: SearchOptions) -> None:
        shape = (sentences, options.beam_size)
        self._options = options
        self._surprise = np.full(shape, np.inf)  # infinite where a place is empty
        self._surprise[:, : 1 if options.sample is None else None] = 0
        self._lengths = np.zeros(shape, int)  # with </s>; 0 while unfinished
        self._rows = np.broadcast_to(np.arange(sentences)[:, None], shape)  # in the decoder's state
        self._ids = np.full((*shape, 1), C.BOS_ID)
        self._alignments: np.ndarray | None = None  # (B, K, steps, source length)

    @property
    def _live(self) -> np.ndarray:
        return np.isfinite(self._surprise) & (self._lengths == 0)

    def _costs(self) -> np.ndarray:
        """Only finished hypotheses are normalised for length."""
        return self._surprise / self._options.penalty(np.maximum(self._lengths, 1))

    def live(self) -> Hypotheses | None:
        live = self._live
        if not live.any():
            return None
        return Hypotheses(live.nonzero()[0], self._rows[live], self._ids[live, -1], self._ids.shape[2] - 1)

    def advance(self, scores: np.ndarray, ids: np.ndarray, alignment: np.ndarray | None) -> None:
        """Keeps the K cheapest of the finished hypotheses and the live ones' candidates, `scores` and `ids` (H, C)."""
        live = self._live
        (sentences, size), width = live.shape, scores.shape[1]
        costs = np.full((sentences, size, width), np.inf)
        costs[:, :, 0] = self._costs()
        costs[live] = self._surprise[live, None] - scores
        chosen = np.argsort(costs.reshape(sentences, -1), axis=1, kind="stable")[:, :size]
        origin, candidate = (np.arange(sentences)[:, None], chosen // width), chosen % width
        cost, grows = costs[(*origin, candidate)], live[origin]

        self._rows = (np.cumsum(live) - 1).reshape(live.shape)[origin]
        new_ids = np.where(grows, ids[self._rows, candidate], C.PAD_ID)
        self._surprise = np.where(grows | np.isinf(cost), cost, self._surprise[origin])
        self._lengths = np.where(new_ids == C.EOS_ID, self._ids.shape[2], self._lengths[origin])
        self._ids = np.concatenate([self._ids[origin], new_ids[:, :, None]], axis=2)
        if alignment is not None:
            earlier = (
                np.zeros((sentences, size, 0, alignment.shape[1]), np.float32)
                if self._alignments is None
                else self._alignments
            )
            latest = np.pad(alignment, ((0, 0), (0, earlier.shape[3] - alignment.shape[1])))[self._rows]
            self._alignments = np.concatenate([earlier[origin], latest[:, :, None]], axis=2)

    def drop_settled(self, max_lengths: np.ndarray) -> None:
        """Ends a sentence once no live hypothesis could enter its n-best list, even by going on for free."""
        live, wanted = self._live, self._options.nbest_size
        to_beat = np.sort(np.where(live, np.inf, self._costs()), axis=1)[:, wanted - 1]
        at_best = np.where(live, self._surprise, np.inf).min(axis=1) / self._options.penalty(max_lengths + 1)
        self._surprise[live & (at_best > to_beat)[:, None]] = np.inf

    def results(self) -> list[list[Found]]:
        def found(sentence: int, place: int) -> Found:
            tokens = self._lengths[sentence, place] - 1
            alignment = None if self._alignments is None else self._alignments[sentence, place, :tokens].copy()
            return Found(
                self._ids[sentence, place, 1 : tokens + 1].tolist(), float(self._surprise[sentence, place]), alignment
            )

        return [
            [
                found(sentence, place)
                for place in np.argsort(costs, kind="stable")[: self._options.nbest_size]
                if costs[place] < np.inf
            ]
            for sentence, costs in enumerate(self._costs())
        ]
