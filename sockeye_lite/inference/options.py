"""The flags of the search."""

from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.inference.processors import SCORE_PROCESSORS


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
    score_processors: tuple[str, ...] = option(
        (), "Registered score processors to run at each step, from a --plugin.", choices=SCORE_PROCESSORS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nbest_size > self.beam_size:
            raise InputError(f"--nbest-size {self.nbest_size} exceeds --beam-size {self.beam_size}.")
        if self.max_output_length is not None and self.min_output_length > self.max_output_length:
            raise InputError("--min-output-length exceeds --max-output-length.")


def search_groups() -> list[type[Options]]:
    """Returns the option groups of the search and of every registered score processor."""
    return [SearchOptions, *SCORE_PROCESSORS.options_types()]
