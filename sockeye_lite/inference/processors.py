"""Score processors, which change the next token's log-probabilities at each step of a search.

Shapes: H active hypotheses, C candidates for each, V vocabulary size.
In a model that copies, the ids from V on stand for the tokens of a hypothesis's source that the vocabulary lacks.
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


SCORE_PROCESSORS: Registry[type[ScoreProcessor]] = Registry("score processor")
