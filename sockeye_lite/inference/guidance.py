"""Lets near matches from a translation memory guide the search, by rewarding the tokens that continue them.

A token's reward grows with how much it surprises the model, given the match's own source. So the memory teaches what
the model would have said otherwise, and the model still decides where the new source differs from the match.
ops/csrc/decoding/guidance.h is the twin of `Guidance`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.inference.hypotheses import ActiveHypotheses
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import SpecialIds

if TYPE_CHECKING:
    from sockeye_lite.inference.memory.pairs import Match

# These were chosen on the catalogues of Geany, Kdenlive and Pidgin. Each match costs a third of a line's time.
MATCHES, LEAST_RELEVANCE = 2, 0.42
_NO_RELEVANCE, _FULL_RELEVANCE = 0.25, 0.8
_BASE_REWARD, _MOST_SURPRISE = 3.0, 14.0
_CONTEXT_SHARES = (0.7, 1.0, 1.0, 1.0)  # of the reward, by how many tokens before it the hypothesis has too
_START = -1

# A guide has a row for each token of its matches. A hypothesis is rewarded for a token only `count` times.
GUIDE = np.dtype([("id", np.int32), ("count", np.int32), ("rewards", np.float32, len(_CONTEXT_SHARES))])
NO_GUIDE = np.zeros(0, GUIDE)


class Guide(NamedTuple):
    rows: np.ndarray = NO_GUIDE
    similarity: float = 0  # of its nearest match


def guides_of(
    found: Sequence[Sequence["Match"]],
    tokenizers: TokenizerSet,
    limits: tuple[int, int],
    token_nll: Callable[[Pairs], list[np.ndarray]],
) -> list[Guide]:
    """Returns a guide for each list of matches. A match beyond the model's `limits` on lengths is left out."""
    distinct = list(dict.fromkeys(match[:2] for matches in found for match in matches))
    sources, targets = [source for source, _ in distinct], [target for _, target in distinct]
    pairs = Pairs(tokenizers.encode_source(sources), tokenizers.encode_target(targets))
    (fitting,) = ((pairs.source.lengths <= limits[0]) & (pairs.target.lengths <= limits[1])).nonzero()
    scored = {
        distinct[number]: (pairs.target.words(number), nll)
        for number, nll in zip(fitting, token_nll(pairs.take(fitting)), strict=True)
    }
    guides = []
    for matches in ([match for match in each if match[:2] in scored] for each in found):
        rows = [_rows(*scored[match[:2]], match.relevance, tokenizers.target.special) for match in matches]
        guides.append(Guide(np.concatenate(rows), max(each.similarity for each in matches)) if rows else Guide())
    return guides


def _rows(target: Sequence[int], nll: np.ndarray, relevance: float, special: SpecialIds) -> np.ndarray:
    """Returns the rows for one match. `nll` is the model's -ln p of each token of its `target`, and of </s>."""
    ids, counts = [*target, special.eos], Counter([*target, special.eos])
    weight = min(1, (relevance - _NO_RELEVANCE) / (_FULL_RELEVANCE - _NO_RELEVANCE))
    guide = np.zeros(1 + len(ids), GUIDE)
    guide["id"], guide["count"][1:] = [_START, *ids], [counts[each] * (each != special.unk) for each in ids]
    guide["rewards"][1:] = np.outer(weight * (_BASE_REWARD + nll[-len(ids) :].clip(0, _MOST_SURPRISE)), _CONTEXT_SHARES)
    guide["rewards"][-1, 0] = 0  # or any hypothesis would be paid to end
    return guide


class Guidance(ScoreProcessor):
    """Adds to each token's logit the largest reward that its sentence's guide has for it."""

    takes_logits = True

    def __init__(self, options: SearchOptions, guides: Sequence[np.ndarray]) -> None:
        """`guides` has one for each sentence of the batch."""
        self.options, self._guides = options, guides

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        written = np.pad(active.ids[:, 1 + len(self.options.forced_tokens) :], ((0, 0), (1, 0)), constant_values=_START)
        for row, sentence in enumerate(active.row_sentences):
            if not len(guide := self._guides[sentence]):
                continue
            tokens, history = guide["id"], written[row]
            shared, agrees = np.zeros(len(guide), int), np.ones(len(guide), bool)
            for back in range(1, min(len(history) + 1, len(_CONTEXT_SHARES))):
                agrees &= np.roll(tokens, back) == history[-back]
                shared += agrees
            (places,) = ((tokens[:, None] == history).sum(axis=1) < guide["count"]).nonzero()
            rewarded, numbers = np.unique(tokens[places], return_inverse=True)
            rewards = np.zeros(len(rewarded), np.float32)
            np.maximum.at(rewards, numbers, guide["rewards"][places, shared[places]])
            scores[row, rewarded] += rewards
