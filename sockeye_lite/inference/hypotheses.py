"""Hypotheses during and after a search, and the `Translation` of a line. H is the number of active hypotheses."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.tokenization.vocab import Vocab


@dataclass(frozen=True)
class ActiveHypotheses:
    """The unfinished hypotheses of a batch at one step. Those of one sentence lie in consecutive rows."""

    sentences: np.ndarray  # (S,): their numbers in the batch
    counts: np.ndarray  # (S,): how many hypotheses each has
    parents: np.ndarray  # (H,): the rows of the previous step that they continue, and at first their sentences
    ids: np.ndarray  # (H, 1 + length): the start token, and the tokens generated so far

    @property
    def length(self) -> int:
        """How many tokens each has generated."""
        return int(self.ids.shape[1]) - 1

    @property
    def row_sentences(self) -> np.ndarray:
        """The sentence of each hypothesis, (H,)."""
        return self.sentences.repeat(self.counts)


@dataclass(frozen=True)
class Hypothesis:
    """A finished one."""

    ids: list[int]  # without </s>
    length: int  # for the length penalty: with </s>, unless the limit cut the hypothesis off
    nll: float  # -ln p, with </s>
    alignment: np.ndarray | None  # attention weights, (len(ids), at least the source's length)
    copied: Mapping[int, str] = field(default_factory=dict)  # the tokens of the ids beyond the vocabulary

    @property
    def is_looping(self) -> bool:
        """Whether its last two thirds only repeat a few tokens."""
        tail = self.ids[len(self.ids) // 3 :]
        return len(tail) >= 16 and any(tail[period:] == tail[:-period] for period in range(1, len(tail) // 3 + 1))

    def tokens(self, vocab: Vocab) -> list[str]:
        """Returns the token of each id."""
        if not self.copied:
            return vocab.decode(self.ids)
        return [self.copied.get(each) or vocab.decode([each])[0] for each in self.ids]


class Evidence(NamedTuple):
    """What the search knows of how good an output is."""

    nll: float
    tokens: int  # with </s>
    share: float | None  # of the probability of the whole beam, if that was kept


@dataclass(frozen=True, eq=False)
class Translation:
    text: str
    score: float  # -ln p, divided by the length penalty: lower is better
    tokens: list[str]  # as the model wrote them
    source_tokens: list[str]  # as the model saw them
    attention: np.ndarray | None = None  # (tokens, source tokens), on request. What a row lacks to 1 went to </s>
    word_alignment: list[tuple[int, int]] | None = None  # as `Translator.align` gives it, in the command's output
    unreadable: tuple[str, ...] = ()  # the words that a model of words cannot read, and that got no answer
    # From 0 to 1: the chance that a word is right, or a sentence's expected chrF over 100. None if nothing tells.
    confidence: float | None = None
    origin: str = "model"  # or "memory", or "guided" by a near match in the memory
    match: float | None = None  # how near that match is, from 0 to 1
    evidence: "Evidence | None" = None  # from which the confidence follows


Key = tuple[int, int]  # the number of a line, and of a sentence in that line
Results = list[list[Translation]]  # an n-best list for each source


def ranked(translations: Iterable[Translation], search: SearchOptions) -> list[Translation]:
    """Returns an n-best list: each text once, with its best score. Equal samples all stay, since they are draws."""
    best: dict[object, Translation] = {}
    for translation in sorted(translations, key=lambda each: each.score):
        best.setdefault(translation.text if search.sample is None else translation, translation)
    return list(best.values())[: search.nbest_size]
