"""Score processors, which change the next token's log-probabilities at each step of a search.

Shapes: H active hypotheses, C candidates for each, V vocabulary size.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from sockeye_lite.core.options import Options
from sockeye_lite.core.registry import Registry
from sockeye_lite.inference.hypotheses import ActiveHypotheses
from sockeye_lite.tokenization.tokenizer import Tokenizer


class ScoreProcessor(ABC):
    """Several threads call one processor at once, so it keeps no state between calls."""

    options_type: ClassVar[type[Options]] = Options

    def __init__(self, options: Any, tokenizer: Tokenizer) -> None:
        """`options` are of its `options_type`, and `tokenizer` is the target's."""
        self.options = options
        self.tokenizer = tokenizer

    @abstractmethod
    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        """Changes in place the log-probabilities `scores` of the candidates `ids`, both (H, C). -inf bans one."""

    def max_lowered(self, active: ActiveHypotheses) -> int | None:
        """Returns for how many tokens of a hypothesis it lowers the score in this step, at most, if it raises none.

        The search then ranks only that many more candidates than the beam needs, which is much faster. With None, the
        candidates are the whole vocabulary in the order of its ids.
        """
        return None


SCORE_PROCESSORS: Registry[type[ScoreProcessor]] = Registry("score processor")


class SuppressSpecialTokens(ScoreProcessor):
    """Bans <pad> and <s>, and </s> before --min-output-length."""

    def _banned(self, active: ActiveHypotheses) -> list[int]:
        special = self.tokenizer.special
        return special.never_generated + [special.eos] * (active.length < self.options.min_output_length)

    def __call__(self, active: ActiveHypotheses, ids: np.ndarray, scores: np.ndarray) -> None:
        for banned in self._banned(active):
            scores[ids == banned] = -np.inf

    def max_lowered(self, active: ActiveHypotheses) -> int:
        return len(self._banned(active))
