"""Measures a model on held-out data at each checkpoint, and ends a run with the score that a user will get."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.validation_set import ValidationSet
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import MAX_ALPHA, MAX_BEAM_SIZE
from sockeye_lite.metrics import BLEU_TOKENIZERS, METRICS, ROUGE_TYPES, reference_columns, rouge_scorer, text_scores
from sockeye_lite.training.extension import Extension, Interval, Priority, TrainerState, Trigger, at_checkpoint

logger = logging.getLogger(__name__)

_SAMPLES = 3
_METRICS = ("bleu", "chrf", "exact-match")

# Where checkpoints translate nothing, one line for so many trained pairs keeps the cost near one percent of the run.
_PAIRS_PER_LINE = 200
_FEWEST_LINES, _MOST_LINES = 20, 500
_FAR = 25  # points by which a score must fall short to need an explanation
_TRIALS: dict[str, dict[str, Any]] = {
    "Text handling changes what the model writes: with --text-handling no": {"text_handling": False},
    "The beam search prefers wrong outputs: with --beam-size 1": {"beam_size": 1},
}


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
        self.outputs: list[str] = []  # for those pairs, at the latest checkpoint of this process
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
                self.outputs = self._translate_on_all_ranks(trainer)
                values |= self.scores(self.decoded, self.outputs)
                if self._name == "val":
                    trainer.samples = self.samples(self.decoded, self.outputs)
                    for sample in trainer.samples:
                        logger.info("Sample: %s => %s", sample["source"][:200], sample["output"][:200])
        trainer.report({f"{metric}-{self._name}": value for metric, value in values.items()})

    def _translate_on_all_ranks(self, trainer: TrainerState) -> list[str]:
        communicator, translator = trainer.model.communicator, self.live_translator(trainer)
        parts = np.array_split(self.decoded, self._parts or communicator.size)
        own = np.array_split(range(len(parts)), communicator.size)[communicator.rank]
        outputs = [line for number in own for line in self.translate(translator, parts[number])]
        return [line for part in communicator.gather_json(outputs) for line in part]

    def draw(self, count: int) -> np.ndarray:
        """Returns the sorted numbers of up to `count` pairs, which are always the same."""
        return np.sort(generator(0, "decoded").permutation(len(self.data.pairs))[:count])

    def live_translator(self, trainer: TrainerState) -> Translator:
        """Returns the translator with the weights that the model has now."""
        translator = self._translator()
        translator.set_weights(trainer.model.checkpoint_params)
        return translator

    def translate(self, translator: Translator, numbers: np.ndarray, **options: Any) -> list[str]:
        return translate_pairs(translator, self.data, numbers, **options, **self._search)

    def scores(self, numbers: np.ndarray, outputs: Sequence[str]) -> dict[str, float]:
        return score_outputs(self.data, numbers, outputs, self.options.bleu_tokenizer, self._metrics)

    def samples(self, numbers: np.ndarray, outputs: Sequence[str]) -> list[dict[str, str]]:
        return [
            {"source": self.data.sources[number], "reference": self.data.references[number], "output": output}
            for number, output in zip(numbers[:_SAMPLES], outputs, strict=False)
        ]


def translate_pairs(translator: Translator, data: ValidationSet, numbers: np.ndarray, **options: Any) -> list[str]:
    """Returns what sockeye-lite-translate writes for the sources of these pairs."""
    with _without_warnings():  # they would number lines that nobody has seen
        if translator.num_source_factors:  # such a model gets no text handling, and only the factors' ids are kept
            return [best.text for best, *_ in translator.translate_encoded(data.pairs.source.take(numbers), **options)]
        return translator.translate([data.sources[number] for number in numbers], **options)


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


class FinalScore(Extension):
    """Prints the task's own score for the best checkpoint, with a few samples."""

    priority = Priority.SAVE - 1  # a kill meanwhile loses nothing

    def __init__(self, validation: Validation, devices: Mapping[str, Any]) -> None:
        self._validation, self._devices = validation, devices

    @property
    def trigger(self) -> Trigger:
        return lambda trainer: bool(trainer.finished and trainer.output and not trainer.signal)

    def __call__(self, trainer: TrainerState) -> None:
        assert trainer.output
        best = trainer.history.best_first()[0]
        if best is trainer.history.checkpoints[-1]:  # which spares a second copy of the weights
            with trainer.model.averaged():
                translator = self._validation.live_translator(trainer)
                self._report(trainer, translator, self._validation.outputs, best.values["accuracy-val"])
        else:
            self._report(trainer, Translator.load(trainer.output, **self._devices), [], best.values["accuracy-val"])

    def _report(self, trainer: TrainerState, translator: Translator, outputs: Sequence[str], accuracy: float) -> None:
        """`outputs` are those of the validation, if it has just translated with these weights."""
        validation, numbers = self._validation, self._validation.decoded
        if not len(numbers):
            numbers = validation.draw(min(_MOST_LINES, max(_FEWEST_LINES, trainer.progress.samples // _PAIRS_PER_LINE)))
        outputs = outputs or validation.translate(translator, numbers)
        scores = validation.scores(numbers, outputs)
        shown = f"chrF {scores['chrf']:.1f}, BLEU {scores['bleu']:.1f}"
        if translator.translates_words:
            shown = f"word accuracy {scores['exact-match']:.1f}%"
        logger.info("On %d validation pairs, translate gives %s. For example:", len(numbers), shown)
        for sample in validation.samples(numbers, outputs):
            for name in ("source", "output", "reference"):
                logger.info("  %-10s %s", f"{name}:", sample[name][:200])

        # A model whose mistakes were independent would get so many outputs right, and any other gets more.
        tokens = float(validation.data.pairs.target.lengths[numbers].mean()) + 1
        implied = {"exact-match": 100 * math.pow(accuracy, tokens), "chrf": 100 * accuracy**2}
        for metric in [metric for metric, value in implied.items() if scores[metric] < value - _FAR][:1]:
            logger.warning(
                "That is far below what a token accuracy of %.1f%% implies: %s is %.1f, not about %.0f. %s",
                *(100 * accuracy, metric, scores[metric], implied[metric]),
                self._cause(translator, numbers, metric, outputs),
            )

    def _cause(self, translator: Translator, numbers: np.ndarray, name: str, outputs: Sequence[str]) -> str:
        """Returns why the outputs score so low on the metric `name`, as far as other ways to translate show it."""
        validation = self._validation
        own = validation.scores(numbers, outputs)[name]
        for cause, options in _TRIALS.items():
            score = validation.scores(numbers, validation.translate(translator, numbers, **options))[name]
            if score > own + _FAR / 2:
                return f"{cause}, translate gives {score:.1f}."
        target = validation.data.pairs.target.take(numbers)
        is_unknown = target.ids[:, 0] == translator.tokenizers.target.special.unk
        if (share := len(set(target.row_sentences[is_unknown])) / len(numbers)) > 0.1:
            return (
                f"{share:.0%} of the references have tokens that the vocabulary lacks, and the accuracy counts <unk> "
                "as right for them. --subwords lets the model spell them."
            )
        ratio = sum(map(len, outputs)) / sum(len(validation.data.references[number]) for number in numbers)
        if not 0.8 < ratio < 1.25:
            return f"The outputs have {ratio:.0%} of the references' length: the model has not learned when to end."
        return (
            "The accuracy is for the next token after a right beginning, and the model does not recover from its "
            "own mistakes. It needs more training or more data."
        )
