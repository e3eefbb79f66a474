"""Measures with a model how well a target fits a source."""

from collections.abc import Sequence

import numpy as np

from sockeye_lite.inference import Translator


def mutual_information(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], factors: Sequence[Sequence[str]] = ()
) -> np.ndarray:
    """Returns for each pair by how much its source raises the log probability of its target, per token.

    The probability alone would call any rare sentence a bad translation, and any plain one a good one.
    """
    if not sources:
        return np.zeros(0)
    blank = [""] * len(sources)
    given = translator.score_tokens(sources, targets, factors=factors)
    alone = translator.score_tokens(blank, targets, factors=[blank] * len(factors))
    return np.array([(without - with_source).mean() for without, with_source in zip(alone, given, strict=True)])
