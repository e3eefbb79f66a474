"""The flags of the search."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option, options_by_name, parse_values
from sockeye_lite.inference.processors import SCORE_PROCESSORS

MAX_BEAM_SIZE = 2048  # a step's work grows with its square
MAX_ALPHA = 20  # the penalty of UNLIMITED tokens is still finite
UNLIMITED = 10**9  # larger lengths and batch sizes mean the same, and are lowered to this


@dataclass(frozen=True)
class PenaltyOptions(Options):
    """Search"""

    length_penalty_alpha: float = option(
        1.0, "A score is divided by ((beta + length) / (beta + 1)) ^ alpha.", minimum=0, maximum=MAX_ALPHA
    )
    length_penalty_beta: float = option(0.0, "See --length-penalty-alpha. The length counts </s>.", minimum=0)

    def penalty(self, length: float | np.ndarray) -> float | np.ndarray:
        return ((self.length_penalty_beta + length) / (self.length_penalty_beta + 1)) ** self.length_penalty_alpha


@dataclass(frozen=True)
class SearchOptions(PenaltyOptions):
    """Search"""

    beam_size: int = option(5, "1 is greedy search.", aliases=("-b",), minimum=1, maximum=MAX_BEAM_SIZE, common=True)
    nbest_size: int = option(1, "Translations to give for each line.", minimum=1, common=True)
    batch_size: int = option(32, "Sentences that one core decodes together.", minimum=1, common=True)
    sample: int | None = option(
        None, "Draw each token from the N most probable; 0 or no N is all. Each beam is one sample.", minimum=0, bare=0
    )
    seed: int = option(13, "For --sample.")
    softmax_temperature: float = option(1.0, "Logits are divided by this.", minimum=1e-30, maximum=10_000)
    ensemble_mode: str = option(
        "linear", "Average probabilities, or their logarithms.", choices=("linear", "log_linear")
    )
    min_output_length: int = option(0, "In tokens.", minimum=0, maximum=10_000)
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


def parse_generation(generation: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Returns a model's defaults for the search, parsed. `origin` says in messages where they are stored."""
    try:
        values = parse_values(generation, options_by_name(search_groups()))
        SearchOptions.pick(values)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return values


def idle_warnings(given: Collection[str], search: SearchOptions) -> list[str]:
    """Returns a warning for each of the `given` options that has no effect on this search."""
    reasons: dict[str, str] = {}
    for name in SCORE_PROCESSORS:
        reasons |= {
            each.name: f"without --score-processors {name}" for each in SCORE_PROCESSORS.options_type(name).declared()
        }
    in_use = options_by_name([SearchOptions, *map(SCORE_PROCESSORS.options_type, search.score_processors)])
    reasons = {name: reason for name, reason in reasons.items() if name not in in_use}
    if search.sample in (None, 1):
        reasons["seed"] = "without --sample" if search.sample is None else "with --sample 1"
    if search.max_output_length is not None:
        reasons |= dict.fromkeys(("max_output_length_num_stds", "bucket_width"), "with --max-output-length")
    if not search.length_penalty_alpha:
        reasons["length_penalty_beta"] = "with --length-penalty-alpha 0"
    return [f"{flag_of(name)} has no effect {reason}." for name, reason in reasons.items() if name in given]
