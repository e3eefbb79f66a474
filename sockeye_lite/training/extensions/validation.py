"""Measures a model on held-out data at each checkpoint."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.validation_set import ValidationSet
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import MAX_ALPHA, MAX_BEAM_SIZE
from sockeye_lite.metrics import (
    BLEU_TOKENIZERS,
    METRICS,
    ROUGE_TYPES,
    bleu_tokenizer_warning,
    rouge_scorer,
    text_scores,
)
from sockeye_lite.training.extension import Extension
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.triggers import Interval, Trigger, at_checkpoint

logger = logging.getLogger(__name__)

_SAMPLES = 3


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
        500, "Validation sentences to translate for BLEU, chrF and exact match; -1 is all.", minimum=-1
    )
    bleu_tokenizer: str = option("13a", "sacreBLEU's tokenizer.", choices=BLEU_TOKENIZERS, needs="decode_and_evaluate")
    decode_beam_size: int = option(
        5, "For validation, and the model's default in translate.", minimum=1, maximum=MAX_BEAM_SIZE
    )
    decode_length_penalty_alpha: float = option(
        1.0, "For validation, and the model's default in translate.", minimum=0, maximum=MAX_ALPHA
    )
    decode_text_handling: bool | None = option(
        None,
        "The model's default for --text-handling in translate. Default: its parent's, or no.",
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
    ) -> None:
        """`translator` is called only if sentences are decoded. Several sets may share its result.

        With `one_by_one`, no translation can depend on which sentences share its batch.
        """
        self.options = options
        self._search: dict[str, Any] = {"batch_size": 1} if one_by_one else {}
        self._name, self._data, self._translator = name, data, translator
        count = len(data.pairs) if options.decode_and_evaluate < 0 else options.decode_and_evaluate
        self._decoded = np.sort(generator(0, "decoded").permutation(len(data.pairs))[:count])
        self._references = [data.references[number] for number in self._decoded]
        self._metrics = ["bleu", "chrf", "exact-match"]
        if options.optimized_metric in ROUGE_TYPES:
            rouge_scorer(options.optimized_metric)  # a missing extra is refused before the run begins
            self._metrics += ROUGE_TYPES
        if warning := bleu_tokenizer_warning(self._references, options.bleu_tokenizer, "--bleu-tokenizer"):
            logger.warning("Validation set %s: %s", name, warning)

    @property
    def trigger(self) -> Trigger:
        return at_checkpoint

    def __call__(self, trainer: TrainerState) -> None:
        model = trainer.model
        with model.averaged():
            result = model.evaluate(self._data.pairs)
            if not math.isfinite(result.nll):
                raise RunError("Training diverged: the validation loss is not finite. Lower --initial-learning-rate.")
            values = {"perplexity": result.perplexity, "accuracy": result.accuracy}
            if len(self._decoded):
                outputs = self._translate(trainer)
                values |= self._text_metrics(outputs)
                if self._name == "val":
                    self._show_samples(trainer, outputs)
        trainer.report({f"{metric}-{self._name}": value for metric, value in values.items()})

    def _translate(self, trainer: TrainerState) -> list[str]:
        communicator = trainer.model.communicator
        own = np.array_split(self._decoded, communicator.size)[communicator.rank]
        translator = self._translator()
        translator.set_weights(trainer.model.checkpoint_params)
        translations = translator.translate_encoded(self._data.pairs.source.take(own), **self._search)
        outputs = [best.text for best, *_ in translations]
        return [line for part in communicator.gather_json(outputs) for line in part]

    def _text_metrics(self, outputs: Sequence[str]) -> dict[str, float]:
        scores = text_scores(outputs, self._references, tokenize=self.options.bleu_tokenizer, names=self._metrics)
        return {name: float(score.value) for name, score in scores.items()}

    def _show_samples(self, trainer: TrainerState, outputs: Sequence[str]) -> None:
        trainer.samples = [
            {"source": self._data.sources[number], "reference": self._data.references[number], "output": output}
            for number, output in zip(self._decoded[:_SAMPLES], outputs, strict=False)
        ]
        for sample in trainer.samples:
            logger.info("Sample: %s => %s", sample["source"][:200], sample["output"][:200])
