"""`Translation`: one result for one line."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sockeye_lite.inference.options import SearchOptions


@dataclass(frozen=True, eq=False)
class Translation:
    text: str
    score: float  # -ln p, divided by the length penalty: lower is better
    tokens: list[str]  # as the model wrote them
    source_tokens: list[str]  # as the model saw them
    attention: np.ndarray | None = None  # (tokens, source tokens), on request. What a row lacks to 1 went to </s>
    word_alignment: list[tuple[int, int]] | None = None  # as `Translator.align` gives it, in the command's output
    unreadable: tuple[str, ...] = ()  # the words that a model of words cannot read, and that got no answer


Key = tuple[int, int]  # the number of a line, and of a sentence in that line
Results = list[list[Translation]]  # an n-best list for each source


def ranked(translations: Iterable[Translation], search: SearchOptions) -> list[Translation]:
    """Returns an n-best list: each text once, with its best score. Equal samples all stay, since they are draws."""
    best: dict[object, Translation] = {}
    for translation in sorted(translations, key=lambda each: each.score):
        best.setdefault(translation.text if search.sample is None else translation, translation)
    return list(best.values())[: search.nbest_size]
