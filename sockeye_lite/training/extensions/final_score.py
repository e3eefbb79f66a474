"""Ends a run by translating validation data as the user will, and says how good the result is."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sockeye_lite.inference import Translator
from sockeye_lite.training.extension import Extension, Priority
from sockeye_lite.training.extensions.validation import Validation
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.triggers import Trigger

logger = logging.getLogger(__name__)

# Where checkpoints translate nothing, one line for so many trained pairs keeps the cost near one percent of the run.
_PAIRS_PER_LINE = 200
_FEWEST_LINES, _MOST_LINES = 20, 500
_FAR = 25  # points by which a score must fall short to need an explanation
_TRIALS: dict[str, dict[str, Any]] = {
    "Text handling changes what the model writes: with --text-handling no": {"text_handling": False},
    "The beam search prefers wrong outputs: with --beam-size 1": {"beam_size": 1},
}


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
