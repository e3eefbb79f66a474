"""Score processors, which change the next token's log-probabilities, and those that `SearchOptions` turn on.

Shapes: H active hypotheses, C candidates for each, V vocabulary size.
In a model that copies, the ids from V on stand for the tokens of a hypothesis's source that the vocabulary lacks.
Shapes: H active hypotheses, C candidates for each, N (row, token) pairs.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options
from sockeye_lite.inference.hypotheses import ActiveHypotheses
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.tokenization.tokenizer import Tokenizer

_MAX_RANKED = 256  # with more tokens to lower, working on the whole vocabulary is faster than ranking them


class ScoreProcessor(ABC):
    """Several threads call one processor at once, so it keeps no state between calls."""

    options_type: ClassVar[type[Options]] = Options

    def __init__(self, options: Any, tokenizer: Tokenizer) -> None:
        """`options` are of its `options_type`, and `tokenizer` is the target's."""
        self.options = options
        self.tokenizer = tokenizer

    @property
    def takes_logits(self) -> bool:
        """Whether it gets the whole vocabulary's logits, before the softmax, in place of log-probabilities."""
        return False

    @abstractmethod
    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        """Changes in place the log-probabilities `scores` of the candidates `ids`, both (H, C). -inf bans one."""

    def max_lowered(self, active: ActiveHypotheses) -> int | None:
        """Returns for how many tokens of a hypothesis it lowers the score in this step, at most, if it raises none.

        The search then ranks only that many more candidates than the beam needs, which is much faster. With None, the
        candidates are the whole vocabulary in the order of its ids.
        """
        return None


def builtin_processors(
    options: SearchOptions, tokenizer: Tokenizer, *, excluded: Sequence[int] = ()
) -> list[ScoreProcessor]:
    """Returns the processors that `options` ask for, in the order in which they run.

    `excluded` are the ids that the decoder leaves out of its softmax, which does the work of `Renormalize`.
    """
    require_known_ids(options, len(tokenizer.vocab))
    wanted: dict[type[ScoreProcessor], object] = {
        RepetitionPenalty: options.repetition_penalty != 1,
        NoRepeatNGram: options.no_repeat_ngram_size,
        NoBadWords: options.bad_words_ids,
        SuppressTokens: options.suppress_tokens or options.begin_suppress_tokens or options.min_output_length,
        Renormalize: options.renormalize_logits and options.changes_scores and not excluded,
        SuppressSpecialTokens: options.suppress_special_tokens,  # after Renormalize, so that it changes no other score
        ForcedTokens: options.forced_tokens,
    }
    return [kind(options, tokenizer) for kind, is_wanted in wanted.items() if is_wanted]


def require_known_ids(options: SearchOptions, vocab_size: int) -> None:
    """Refuses a setting that names an id outside the target vocabulary."""
    for name, ids in (
        ("forced_tokens", options.forced_tokens),
        ("suppress_tokens", options.suppress_tokens),
        ("begin_suppress_tokens", options.begin_suppress_tokens),
        ("bad_words_ids", [each for word in options.bad_words_ids for each in word.ids]),
    ):
        if max(ids, default=0) >= vocab_size:
            raise InputError(f"The setting {name} has the id {max(ids)}, but the model has {vocab_size} target tokens.")


def log_softmax_in_place(scores: np.ndarray) -> None:
    """Makes the probabilities of each row of `scores` (H, V) sum to 1. A row that is all banned stays so."""
    scores -= np.maximum(scores.max(axis=1, keepdims=True), np.finfo(scores.dtype).min)
    scores -= np.log(np.maximum(np.exp(scores).sum(axis=1, keepdims=True), 1))


def _locate(ids: np.ndarray, rows: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows and columns at which the candidates `ids` (H, C) hold these `rows` and `tokens` (N,)."""
    if tokens.max(initial=0) < ids.shape[1] and (ids[rows, tokens] == tokens).all():  # the vocabulary, in order
        return rows, tokens
    pairs, columns = (ids[rows] == tokens[:, None]).nonzero()
    return rows[pairs], columns


def _in_each_row(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows and tokens (N,) of a table of `tokens` with a row for each hypothesis."""
    return np.arange(len(tokens)).repeat(tokens.shape[1]), tokens.ravel()


class RepetitionPenalty(ScoreProcessor):
    """Multiplies the negative scores of the tokens that a hypothesis holds, and divides their positive ones."""

    @property
    def takes_logits(self) -> bool:
        return not self.options.is_beam_search

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        held = active.ids if self.tokenizer.special.has_start_token else active.ids[:, 1:]
        places, penalty = _locate(ids, *_in_each_row(held)), self.options.repetition_penalty
        seen = scores[places]
        scores[places] = np.where(seen < 0, seen * penalty, seen / penalty)

    def max_lowered(self, active: ActiveHypotheses) -> int | None:
        return active.length + 1 if self.options.repetition_penalty > 1 and active.length < _MAX_RANKED else None


class _BanAfterContext(ScoreProcessor):
    """Bans tokens according to what each hypothesis holds."""

    @abstractmethod
    def _banned(self, active: ActiveHypotheses) -> tuple[np.ndarray, np.ndarray]:
        """Returns the row and the token (N,) of each ban."""

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        scores[_locate(ids, *self._banned(active))] = -np.inf

    def max_lowered(self, active: ActiveHypotheses) -> int:
        # Never None for a large count: the two ways round differently, and the count depends on the batch.
        return int(np.bincount(self._banned(active)[0]).max(initial=0))


class NoRepeatNGram(_BanAfterContext):
    """Bans each token that would complete an n-gram for the second time. The start token counts."""

    def _banned(self, active: ActiveHypotheses) -> tuple[np.ndarray, np.ndarray]:
        size, length = self.options.no_repeat_ngram_size, active.ids.shape[1]
        if length < size:
            return np.zeros(0, int), np.zeros(0, int)
        ngrams = np.lib.stride_tricks.sliding_window_view(active.ids, size, axis=1)
        rows, starts = (ngrams[:, :, :-1] == active.ids[:, None, length - size + 1 :]).all(axis=2).nonzero()
        return rows, ngrams[rows, starts, -1]


class NoBadWords(_BanAfterContext):
    """Bans the last token of each bad word directly after its other tokens."""

    def __init__(self, options: SearchOptions, tokenizer: Tokenizer) -> None:
        super().__init__(options, tokenizer)
        words = sorted((word.ids for word in options.bad_words_ids), key=len)
        self._tables = [np.array(list(group)) for _, group in itertools.groupby(words, len)]  # one for each length

    def _banned(self, active: ActiveHypotheses) -> tuple[np.ndarray, np.ndarray]:
        rows, tokens = [np.zeros(0, int)], [np.zeros(0, int)]
        for words in self._tables:
            start = active.ids.shape[1] - (words.shape[1] - 1)
            if start >= 0:
                matching_rows, matches = (active.ids[:, None, start:] == words[:, :-1]).all(axis=2).nonzero()
                rows.append(matching_rows)
                tokens.append(words[matches, -1])
        return np.concatenate(rows), np.concatenate(tokens)


class SuppressTokens(ScoreProcessor):
    """Bans `suppress_tokens`, `begin_suppress_tokens` in the first free step, and </s> before the minimum length."""

    def _banned(self, active: ActiveHypotheses) -> list[int]:
        options = self.options
        at_beginning = options.begin_suppress_tokens if active.length == len(options.forced_tokens) else ()
        too_early = [self.tokenizer.special.eos] if active.length < options.min_output_length else []
        return [*options.suppress_tokens, *at_beginning, *too_early]

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        scores[_locate(ids, *_in_each_row(np.tile(np.array(self._banned(active), int), (len(ids), 1))))] = -np.inf

    def max_lowered(self, active: ActiveHypotheses) -> int | None:
        count = len(self._banned(active))
        return count if count <= _MAX_RANKED else None


class Renormalize(ScoreProcessor):
    """Shares out the probability that the processors before it have taken away."""

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        log_softmax_in_place(scores)


class SuppressSpecialTokens(ScoreProcessor):
    """Bans <pad> and the start token."""

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        for banned in self.tokenizer.special.never_generated:
            scores[ids == banned] = -np.inf

    def max_lowered(self, active: ActiveHypotheses) -> int:
        return len(self.tokenizer.special.never_generated)


class ForcedTokens(ScoreProcessor):
    """Begins every hypothesis with `forced_tokens`, at a log-probability of 0."""

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        if active.length < len(self.options.forced_tokens):
            scores[:] = -np.inf
            scores[:, self.options.forced_tokens[active.length]] = 0

    def max_lowered(self, active: ActiveHypotheses) -> int | None:
        return None if active.length < len(self.options.forced_tokens) else 0
