"""Finds with a model the pairs whose sides are each fine, but do not belong together."""

import logging

import numpy as np

from sockeye_lite.cleaning.lengths import deviation
from sockeye_lite.cleaning.rules import Columns, chosen
from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.validation_set import MAX_SCORED_TOKENS
from sockeye_lite.inference import Translator
from sockeye_lite.mining.rescoring import mutual_information

logger = logging.getLogger(__name__)

_SAMPLE_PAIRS = 1000
_PLACE = 0.45  # of the way from mismatched to typical. Not half, since free translations give good pairs a long tail
_MIN_DEVIATIONS = 2.5  # below the typical pair, which keeps a weak model from dropping many good ones
_MIN_SEPARATION = 0.5  # in deviations of both kinds of pair together


class Misalignment:
    """Puts a threshold between the scores of a corpus's pairs and those of pairs that it mismatches on purpose."""

    def __init__(self, translator: Translator, sample: Columns) -> None:
        """The `sample` is in random order, and most of its pairs are good."""
        self._translator = translator
        sources, targets, *factors = (list(column[:_SAMPLE_PAIRS]) for column in sample)
        scores, decoys = (
            each[np.isfinite(each)]
            for each in (self._scores([sources, others, *factors]) for others in (targets, targets[1:] + targets[:1]))
        )
        if not (len(scores) and len(decoys)):
            raise InputError("The pairs are longer than the model can score. Leave out --models.")
        typical, mismatched = float(np.median(scores)), float(np.median(decoys))
        separation = (typical - mismatched) / max(deviation(scores) + deviation(decoys), 1e-6)
        if separation < _MIN_SEPARATION:
            raise InputError(
                "The model scores these pairs hardly better than mismatched ones. It may have other languages or the "
                "other direction, it may need more training, or most lines of the files may be out of step."
            )
        self.threshold = min(
            mismatched + _PLACE * (typical - mismatched), typical - _MIN_DEVIATIONS * deviation(scores)
        )
        logger.info(
            "The model scores a typical pair %.2f and a mismatched one %.2f. Below %.2f, a pair counts as misaligned, "
            "which catches %.0f%% of the mismatched ones.",
            *(typical, mismatched, self.threshold, 100 * np.mean(decoys < self.threshold)),
        )

    def find(self, columns: Columns) -> np.ndarray:
        """Says of each pair whether it is misaligned."""
        return self._scores(columns) < self.threshold

    def _scores(self, columns: Columns) -> np.ndarray:
        """Returns each pair's score. One that is too long for the model gets infinity, and so passes."""
        tokenizers, fits = self._translator.tokenizers, np.ones(len(columns[0]), bool)
        limit = min(side.max_tokens or MAX_SCORED_TOKENS for side in tokenizers.columns)
        for tokenizer, lines in ((tokenizers.source, tokenizers.prefixed(columns[0])), (tokenizers.target, columns[1])):
            fits &= tokenizer.encode(lines).lengths <= min(limit, MAX_SCORED_TOKENS)
        sources, targets, *factors = chosen(columns, fits)
        scores = np.full(len(fits), np.inf)
        scores[fits] = mutual_information(self._translator, sources, targets, factors)
        return scores
