"""Measures a model on held-out data at each checkpoint, and ends a run with the score that a user will get."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.validation_set import ValidationSet
from sockeye_lite.inference import Translation, Translator
from sockeye_lite.inference.options import MAX_ALPHA, MAX_BEAM_SIZE
from sockeye_lite.metrics import BLEU_TOKENIZERS, METRICS, ROUGE_TYPES, reference_columns, rouge_scorer, text_scores
from sockeye_lite.training.extension import Extension, Interval, TrainerState, Trigger, at_checkpoint

logger = logging.getLogger(__name__)

_SAMPLES = 3
_METRICS = ("bleu", "chrf", "exact-match")


@dataclass(frozen=True)
class ValidationOptions(Options):
    """Validation"""

    checkpoint_interval: Interval = option(
        "4000",
        "Validate and keep a checkpoint this often: in updates, or as 2epochs, 1e6tokens or 600seconds.",
        aliases=("--checkpoint-frequency",),
    )
    validate_first: bool = option(False, "Validate before the first update too, as checkpoint 0.")
    optimized_metric: str = option("perplexity", "Chooses the best checkpoint, and steers plateaus.", choices=METRICS)
    metrics: tuple[str, ...] = option(
        ("perplexity",),
        "Accepted for Sockeye's sake.",
        choices=("perplexity", "accuracy"),
        inert="both are always recorded",
    )
    decode_and_evaluate: int = option(
        500,
        "Validation sentences to translate at each checkpoint, for BLEU, chrF and exact match; -1 is all.",
        minimum=-1,
    )
    bleu_tokenizer: str = option("auto", "sacreBLEU's tokenizer. auto suits the script.", choices=BLEU_TOKENIZERS)
    decode_beam_size: int = option(
        5, "For validation, and the model's default in translate.", minimum=1, maximum=MAX_BEAM_SIZE
    )
    decode_length_penalty_alpha: float = option(
        1.0, "For validation, and the model's default in translate.", minimum=0, maximum=MAX_ALPHA
    )
    decode_text_handling: bool | None = option(
        None,
        "The model's default for --text-handling in translate. Default: what suits the training pairs.",
        unless="source_factors",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if METRICS[self.optimized_metric].on_text and not self.decode_and_evaluate:
            raise InputError(f"--optimized-metric {self.optimized_metric} needs --decode-and-evaluate other than 0.")

    @property
    def generation_defaults(self) -> dict[str, Any]:
        search = {"beam_size": self.decode_beam_size, "length_penalty_alpha": self.decode_length_penalty_alpha}
        return search | ({} if self.decode_text_handling is None else {"text_handling": self.decode_text_handling})


class Validation(Extension):
    """Reports each metric of a validation set as `METRIC-NAME`. The set named `val` chooses the best checkpoint."""

    def __init__(
        self,
        name: str,
        data: ValidationSet,
        translator: Callable[[], Translator],
        options: ValidationOptions,
        *,
        one_by_one: bool = False,
        parts: int | None = None,
    ) -> None:
        """`translator` is called only if sentences are decoded. Several sets may share its result.

        With `one_by_one`, no translation can depend on which sentences share its batch. Without it, the sentences
        are translated in so many `parts`, whatever the number of ranks. Default: one for each.
        """
        self.options, self.data = options, data
        self._search: dict[str, Any] = {"batch_size": 1} if one_by_one else {}
        self._name, self._translator, self._parts = name, translator, parts
        self.decoded = self.draw(len(data.pairs) if options.decode_and_evaluate < 0 else options.decode_and_evaluate)
        self._metrics = list(_METRICS)
        if options.optimized_metric in ROUGE_TYPES:
            rouge_scorer(options.optimized_metric)  # a missing extra is refused before the run begins
            self._metrics += ROUGE_TYPES

    @property
    def trigger(self) -> Trigger:
        return at_checkpoint

    def __call__(self, trainer: TrainerState) -> None:
        model = trainer.model
        with model.averaged():
            result = model.evaluate(self.data.pairs)
            if not math.isfinite(result.nll):
                raise RunError("Training diverged: the validation loss is not finite. Lower --initial-learning-rate.")
            values = {"perplexity": result.perplexity, "accuracy": result.accuracy}
            if len(self.decoded):
                outputs = self._translate_on_all_ranks(trainer)
                values |= self.scores(self.decoded, outputs)
                if self._name == "val":
                    trainer.samples = self.samples(self.decoded, outputs)
                    for sample in trainer.samples:
                        logger.info("Sample: %s => %s", sample["source"][:200], sample["output"][:200])
        trainer.report({f"{metric}-{self._name}": value for metric, value in values.items()})

    def _translate_on_all_ranks(self, trainer: TrainerState) -> list[str]:
        communicator, translator = trainer.model.communicator, self.live_translator(trainer)
        parts = np.array_split(self.decoded, self._parts or communicator.size)
        own = np.array_split(range(len(parts)), communicator.size)[communicator.rank]
        outputs = [each.text for number in own for each in self.translate(translator, parts[number])]
        return [line for part in communicator.gather_json(outputs) for line in part]

    def draw(self, count: int) -> np.ndarray:
        """Returns the sorted numbers of up to `count` pairs, which are always the same."""
        return np.sort(generator(0, "decoded").permutation(len(self.data.pairs))[:count])

    def live_translator(self, trainer: TrainerState) -> Translator:
        """Returns the translator with the weights that the model has now."""
        translator = self._translator()
        translator.set_weights(trainer.model.checkpoint_params)
        return translator

    def translate(self, translator: Translator, numbers: np.ndarray, **options: Any) -> list[Translation]:
        return translate_pairs(translator, self.data, numbers, **options, **self._search)

    def scores(self, numbers: np.ndarray, outputs: Sequence[str]) -> dict[str, float]:
        return score_outputs(self.data, numbers, outputs, self.options.bleu_tokenizer, self._metrics)

    def samples(self, numbers: np.ndarray, outputs: Sequence[str]) -> list[dict[str, str]]:
        return [
            {"source": self.data.sources[number], "reference": self.data.references[number], "output": output}
            for number, output in zip(numbers[:_SAMPLES], outputs, strict=False)
        ]


def translate_pairs(
    translator: Translator, data: ValidationSet, numbers: np.ndarray, **options: Any
) -> list[Translation]:
    """Returns what sockeye-lite-translate gives for the sources of these pairs."""
    with _without_warnings():  # they would number lines that nobody has seen
        if translator.num_source_factors:  # such a model gets no text handling, and only the factors' ids are kept
            return [best for best, *_ in translator.translate_encoded(data.pairs.source.take(numbers), **options)]
        return [best for best, *_ in translator.translate_nbest([data.sources[each] for each in numbers], **options)]


def score_outputs(
    data: ValidationSet,
    numbers: np.ndarray,
    outputs: Sequence[str],
    tokenize: str = "auto",
    names: Sequence[str] = _METRICS,
) -> dict[str, float]:
    """Returns the named metrics of the outputs for these pairs. Any target of a source counts as right."""
    references = reference_columns(map(data.accepted, numbers))
    scores = text_scores(outputs, *references, tokenize=tokenize, names=names)
    return {name: float(score.value) for name, score in scores.items()}


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno < logging.WARNING

    source = logging.getLogger(Translator.__module__)
    source.addFilter(is_shown)
    try:
        yield
    finally:
        source.removeFilter(is_shown)
