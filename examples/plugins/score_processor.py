"""Adds a score processor: --plugin this_file.py --score-processors avoid --avoid-tokens TOKEN..."""

from dataclasses import dataclass

import numpy as np

from sockeye_lite import Options, option
from sockeye_lite.inference import SCORE_PROCESSORS, ScoreProcessor


@dataclass(frozen=True)
class AvoidOptions(Options):
    """Avoiding tokens"""

    avoid_tokens: tuple[str, ...] = option((), "Tokens that no translation may hold.")


@SCORE_PROCESSORS.register("avoid")
class Avoid(ScoreProcessor):
    options_type = AvoidOptions

    def __call__(self, active, ids, scores):
        scores[np.isin(ids, self.tokenizer.vocab.encode(self.options.avoid_tokens))] = -np.inf

    def max_lowered(self, active):
        """Optional. It spares the search from handing over the whole vocabulary."""
        return len(self.options.avoid_tokens)
