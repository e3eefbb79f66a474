"""Hides rare tokens from a model that copies, so that it learns to copy those that it has never seen.

A vocabulary usually holds every token of the training data, which would leave no unknown one to practise on.
"""

import dataclasses
import logging

import numpy as np

from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.model.copy_ids import CopyIds
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.vocab import Vocab

logger = logging.getLogger(__name__)

# A token that the data holds n times is hidden with a probability of _LEAST_RATE + _RARE_RATE / n.
_LEAST_RATE, _RARE_RATE = 0.01, 0.4


class RareTokenHider:
    def __init__(self, train_iter: BaseParallelSampleIter) -> None:
        """The tokens are counted in the iterator's preview."""
        assert train_iter.tokenizers
        source, target = train_iter.tokenizers.source_vocab, train_iter.tokenizers.target_vocab
        self._source, self._target, self._copies = source, target, CopyIds(source, target).table
        self._rates = np.full(len(source), _LEAST_RATE)
        if preview := train_iter.preview():
            seen = preview[0].source
            counts = np.bincount(seen.ids[:, 0], minlength=len(source))
            self._rates += _RARE_RATE / np.maximum(counts, 1)
            if counts[source.special.unk] and seen.spellings is None:
                logger.warning("--copy cannot tell the unknown tokens of this data apart. Prepare the data again.")
        self._rates[source.special.unk] = 0

    def __call__(self, batch: Pairs, random: np.random.Generator) -> Pairs:
        """Returns a copy in which some tokens are unknown, wherever they stand in their pair."""
        source, target, size = batch.source, batch.target, len(self._rates)
        kinds, kind_of_row = np.unique(source.row_sentences * size + source.ids[:, 0], return_inverse=True)
        rows = np.flatnonzero((random.random(len(kinds)) < self._rates[kinds % size])[kind_of_row])
        words, copies = source.ids[rows, 0], self._copies[source.ids[rows, 0]]
        is_known = copies != self._target.special.unk
        hidden = (source.row_sentences[rows] * len(self._target) + copies)[is_known]
        target_rows = np.flatnonzero(np.isin(target.row_sentences * len(self._target) + target.ids[:, 0], hidden))
        # A token that the target's vocabulary lacks keeps its text, since the target spells it so.
        texts = np.where(is_known, _aliases(copies), np.array(self._source.decode(words), object))
        return Pairs(
            _with_unknown(source, rows, texts, self._source),
            _with_unknown(target, target_rows, _aliases(target.ids[target_rows, 0]), self._target),
        )


def _aliases(ids: np.ndarray) -> np.ndarray:
    """Returns for each target id a text that no vocabulary holds."""
    return np.array([f"\n{each}" for each in ids.tolist()], object)


def _with_unknown(side: Sentences, rows: np.ndarray, texts: np.ndarray, vocab: Vocab) -> Sentences:
    ids = side.ids.copy()
    ids[rows, 0] = vocab.special.unk
    return dataclasses.replace(side, ids=ids).spelled(rows, texts.tolist())
