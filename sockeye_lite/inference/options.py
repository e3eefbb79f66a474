"""The flags of the search and of text handling."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, Pattern, flag_of, option, options_by_name, parse_values
from sockeye_lite.core.plugins import Registry
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.model.probes import UnitOptions
from sockeye_lite.tokenization.tokenizer_set import PromptOptions

MAX_BEAM_SIZE = 2048  # a step's work grows with its square
MAX_ALPHA = 20  # the penalty of UNLIMITED tokens is still finite
UNLIMITED = 10**9  # larger lengths and batch sizes mean the same, and are lowered to this
_RATIOS = {"max_output_length_num_stds", "max_output_length_factor"}
SCORE_PROCESSORS: Registry[Any] = Registry("score processor")  # subclasses of `ScoreProcessor`
SENTENCE_RULES = ("split-sentences", "copy-labels", "recase-capitals", "shorten-single-words", "copy-wordless")
TEXT_RULES = (*SENTENCE_RULES, "repeat-prompts", "word-by-word")


class TokenSequence(str):
    """Token ids, written with spaces between them."""

    def __init__(self, text: str) -> None:
        if not text.split() or not all(each.isdecimal() for each in text.split()):
            raise ValueError("token ids with spaces between them")
        self.ids = [int(each) for each in text.split()]


@dataclass(frozen=True)
class PenaltyOptions(Options):
    """Search"""

    length_penalty_alpha: float = option(
        1.0, "A score is divided by ((beta + length) / (beta + 1)) ^ alpha.", minimum=-MAX_ALPHA, maximum=MAX_ALPHA
    )
    length_penalty_beta: float = option(0.0, "See --length-penalty-alpha. The length counts </s>.", minimum=0)

    def penalty(self, length: float | np.ndarray) -> float | np.ndarray:
        return ((self.length_penalty_beta + length) / (self.length_penalty_beta + 1)) ** self.length_penalty_alpha


@dataclass(frozen=True)
class SearchOptions(PenaltyOptions):
    """Search"""

    beam_size: int = option(
        5,
        "1 is greedy search. A model may bring its own default.",
        aliases=("-b",),
        minimum=1,
        maximum=MAX_BEAM_SIZE,
    )
    nbest_size: int = option(1, "Translations to give for each line.", minimum=1)
    beam_rule: str = option(
        "sockeye",
        "Whether a finished hypothesis keeps its place in the beam, as in Sockeye, or leaves it, as in transformers.",
        choices=("sockeye", "transformers"),
    )
    batch_size: int = option(32, "Sentences that one core decodes together.", minimum=1)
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
        10, "For that default, the input's length is rounded up to a multiple of this. 0: to the longest.", minimum=0
    )
    max_input_len: int | None = option(
        None, "Longer input is translated in pieces. Default: as in training.", aliases=("-n",), minimum=1
    )
    no_repeat_ngram_size: int = option(0, "No sequence of this many tokens may occur twice. 0 allows all.", minimum=0)
    repetition_penalty: float = option(
        1.0, "Above 1, a token that the output holds already becomes less probable.", minimum=0.001, maximum=1000
    )
    strip_unknown_words: bool = option(False, "Leave <unk> out of the output.")
    score_processors: tuple[str, ...] = option(
        (), "Registered score processors to run at each step, from a --plugin.", choices=SCORE_PROCESSORS
    )

    # Imported models bring these along.
    early_stopping: str = option(
        "false", "When transformers' beam rule stops.", choices=("false", "true", "never"), flag=False
    )
    widens_limit: bool = option(True, "Search again with more room where the model's length limit binds.", flag=False)
    eos_at_limit: str = option(
        "scored",
        "Whether </s> follows at the length limit with the model's score, at no cost, or not at all.",
        choices=("scored", "forced", "none"),
        flag=False,
    )
    max_output_length_factor: float | None = option(
        None, "The default limit is this many times the input's length.", above=0, flag=False
    )
    forced_tokens: tuple[int, ...] = option((), "The ids that every output begins with.", minimum=0, flag=False)
    suppress_tokens: tuple[int, ...] = option((), "Banned ids.", minimum=0, flag=False)
    begin_suppress_tokens: tuple[int, ...] = option((), "Ids banned after the forced ones.", minimum=0, flag=False)
    bad_words_ids: tuple[TokenSequence, ...] = option((), "Banned sequences of ids.", flag=False)
    suppress_special_tokens: bool = option(True, "Ban <pad> and the start token, or only hide them.", flag=False)
    strip_sentinels: bool = option(False, "Leave <extra_id_N> out, unless the source has one.", flag=False)
    renormalize_logits: bool = option(False, "Make the probabilities sum to 1 again after all bans.", flag=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nbest_size > self.beam_size:
            raise InputError(f"--nbest-size {self.nbest_size} exceeds --beam-size {self.beam_size}.")
        if self.max_output_length is not None and self.min_output_length > self.max_output_length:
            raise InputError("--min-output-length exceeds --max-output-length.")

    @property
    def is_beam_search(self) -> bool:
        """False for greedy search and for sampling."""
        return self.beam_size > 1 and self.sample is None

    @property
    def changes_scores(self) -> bool:
        """Whether any token is banned or penalised, other than the special ones."""
        return bool(self.suppress_tokens) or self._changes_scores_by_step

    @property
    def excluded_from_softmax(self) -> tuple[int, ...]:
        """The suppressed ids, if one model can renormalise by leaving them out. That keeps the fast top-k operator."""
        can = self.renormalize_logits and self.softmax_temperature == 1 and not self._changes_scores_by_step
        return self.suppress_tokens if can else ()

    @property
    def _changes_scores_by_step(self) -> bool:
        bans = self.no_repeat_ngram_size, self.bad_words_ids, self.begin_suppress_tokens, self.min_output_length
        return any((*bans, self.repetition_penalty != 1, self.score_processors))


@dataclass(frozen=True)
class Habits(Options):
    """What a model's training pairs have shown about its text. `inference.text.habits` measures it."""

    text_unit: str | None = option(
        None,
        "What a line is to the model. A text, such as one to summarise, is passed on whole.",
        choices=("sentences", "symbols", "words", "texts"),
        flag=False,
    )
    text_rules: tuple[str, ...] = option(
        SENTENCE_RULES, "The rules that suit the task.", choices=TEXT_RULES, flag=False
    )
    copied_kinds: tuple[str, ...] = option((), "The kinds of span that the targets kept.", flag=False)
    rewritten_kinds: tuple[str, ...] = option((), "Those that they did not, which are left to the model.", flag=False)
    rewritten_spans: tuple[str, ...] = option((), "Single spans and patterns that are left to it too.", flag=False)
    source_column: int | None = option(None, "The column of a table that its words were in.", minimum=1, flag=False)
    learned_from_sentences: bool = option(
        False, "Its words are those of sentences, as its children's may be.", flag=False
    )
    calibration: tuple[float, ...] = option((), "The weights by which `confidence` judges an output.", flag=False)
    word_case: str | None = option(
        None, "The case of all words that the model has seen.", choices=("lower", "upper", "title"), flag=False
    )


@dataclass(frozen=True)
class HandlingOptions(Habits):
    """Text handling"""

    text_handling: bool | None = option(
        None,
        "yes takes any model for one that translates sentences, and no gives it each line as it is. "
        "Default: what suits the model's task.",
    )
    protect: tuple[Pattern, ...] = option(
        (), "Regular expressions for more text that must come out unchanged. Implies --text-handling."
    )
    glossary: str | None = option(None, "A table of terms and the translations that they must get.", path=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_handling is False and (self.protect or self.glossary):
            raise InputError("--glossary and --protect are part of --text-handling, which is turned off.")

    @property
    def wants_sentences(self) -> bool:
        return bool(self.text_handling or self.protect or self.glossary)


@dataclass(frozen=True)
class MemoryOptions(Options):
    """Translation memory"""

    memory: tuple[str, ...] = option(
        (), "Files of approved pairs. An exact match is returned, and a near one guides the model.", path=True
    )
    shares_memory: bool = option(False, "The files serve other models too, for other languages.", flag=False)


@dataclass(frozen=True)
class DtypeOptions(Options):
    """Devices"""

    dtype: str = option(
        "float32",
        "int8 quantizes a Transformer on loading. On the CPU, that is faster and takes less memory.",
        choices=("float32", "int8"),
    )


def search_groups() -> list[type[Options]]:
    """Returns the option groups of the search, of text handling and of every registered score processor."""
    return [SearchOptions, HandlingOptions, *SCORE_PROCESSORS.options_types()]


def loading_groups() -> list[type[Options]]:
    """Returns the option groups that a `Translator` takes on loading."""
    return [PromptOptions, *search_groups(), MemoryOptions, UnitOptions, DeviceOptions, DtypeOptions]


def parse_generation(generation: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Returns a model's defaults for the search, parsed. `origin` says in messages where they are stored."""
    try:
        values = parse_values(generation, options_by_name(search_groups()))
        SearchOptions.pick(values)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return values


def override(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a model's `stored` defaults with the `given` values over them. A stored length yields to a given one."""
    values = dict(stored)
    if given.get("text_handling") is not False:  # only an exact copy of transformers' output may hide a gap
        values.pop("strip_unknown_words", None)
    if values.get("text_handling") is False and (given.get("protect") or given.get("glossary")):
        del values["text_handling"]
    if given.keys() & _RATIOS:
        values |= {"max_output_length": None, "max_output_length_factor": None}
    if "max_output_length" in given or given.keys() & _RATIOS:
        values["widens_limit"] = False
    elif values.get("max_output_length") and not given.get("text_handling", values.get("text_handling")):
        values["widens_limit"] = False  # that of a summary, which is meant to bind
    values |= given
    shortest, longest = values.get("min_output_length", 0), values.get("max_output_length")
    if longest is not None and shortest > longest:
        return {**values, "min_output_length": longest, "max_output_length": shortest, **given}
    return values


def idle_warnings(given: Collection[str], search: SearchOptions) -> list[str]:
    """Returns a warning for each of the `given` options of `SearchOptions` that has no effect on this search."""
    reasons: dict[str, str] = {}
    if search.sample in (None, 1):
        reasons["seed"] = "without --sample" if search.sample is None else "with --sample 1"
    if search.max_output_length is not None or search.max_output_length_factor is not None:
        limit = "with --max-output-length" if "max_output_length" in given else "with the model's own length limit"
        reasons |= dict.fromkeys(("max_output_length_num_stds", "bucket_width"), limit)
    if not search.is_beam_search:
        reasons |= dict.fromkeys(("beam_rule", "early_stopping"), "in greedy search or sampling")
    elif search.beam_rule != "transformers":
        reasons["early_stopping"] = "without --beam-rule transformers"
    if not search.length_penalty_alpha:
        reasons["length_penalty_beta"] = "with --length-penalty-alpha 0"
    return [f"{flag_of(name)} has no effect {reason}." for name, reason in reasons.items() if name in given]
