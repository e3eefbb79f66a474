"""Prints the score that a user will get from a finished model, and explains one that is surprisingly low."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sockeye_lite.inference import Translator
from sockeye_lite.training.extensions.validation import Validation

logger = logging.getLogger(__name__)

_FAR = 25  # points by which a score must fall short to need an explanation
_TRIALS: dict[str, dict[str, Any]] = {
    "Text handling changes what the model writes: with --text-handling no": {"text_handling": False},
    "The beam search prefers wrong outputs: with --beam-size 1": {"beam_size": 1},
}


def report_score(
    validation: Validation, translator: Translator, numbers: np.ndarray, outputs: Sequence[str], accuracy: float
) -> str:
    """Logs the task's own score of the `outputs` for these validation pairs, with samples. Returns that sentence."""

    def shown(scores: Mapping[str, float]) -> str:
        if translator.translates_words:
            return f"word accuracy {scores['exact-match']:.1f}%"
        return f"chrF {scores['chrf']:.1f}, BLEU {scores['bleu']:.1f}"

    scores = validation.scores(numbers, outputs)
    summary = f"On {len(numbers)} validation pairs, translate gives {shown(scores)}."
    for direction, own in validation.data.directions.items():
        if places := [place for place, number in enumerate(numbers) if number in own]:
            own_scores = validation.scores(numbers[places], [outputs[place] for place in places])
            summary += f" From {direction}: {shown(own_scores)}."
    logger.info("%s For example:", summary)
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
            _cause(validation, translator, numbers, metric, scores[metric], outputs),
        )
    return summary


def _cause(
    validation: Validation, translator: Translator, numbers: np.ndarray, name: str, own: float, outputs: Sequence[str]
) -> str:
    """Returns why the outputs have only their `own` score on the metric `name`, as far as other searches show it."""
    for cause, options in _TRIALS.items():
        others = [each.text for each in validation.translate(translator, numbers, **options)]
        if (score := validation.scores(numbers, others)[name]) > own + _FAR / 2:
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
