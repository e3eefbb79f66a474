"""Changes the batches of a model that copies, so that it learns to copy what it has never seen."""

import dataclasses
import logging

import numpy as np

from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab

logger = logging.getLogger(__name__)

# A token that the data holds n times is hidden with a probability of _LEAST_RATE + _RARE_RATE / n.
_LEAST_RATE, _RARE_RATE = 0.01, 0.4
_SHORTEST_STEM = 3  # letters. So many at its end also stay, since the ending depends on them
_HIDDEN_SHARE, _INVENTED_SHARE = 0.03, 0.4  # of a stem's letters


class StemHallucination:
    """Hides a few letters of the stems that sources and targets share.

    If the sources have features, it also puts in other letters (Anastasopoulos and Neubig, 2019).
    """

    def __init__(self, tokenizers: TokenizerSet, copies: np.ndarray) -> None:
        """`copies` has the target id for each source id."""
        self._tokenizers, self._copies = tokenizers, copies
        self._invented_share = _INVENTED_SHARE * bool(tokenizers.source.feature_ids)

    def __call__(self, batch: Pairs, seed: int) -> Pairs:
        random, letters = generator(seed, "stems"), self._stem_letters(batch)
        draws = random.random(len(letters))
        invented, hidden = (
            letters[(draws < self._invented_share) & (letters[:, 2] > 0)],
            letters[draws > 1 - _HIDDEN_SHARE],
        )
        donors, aliases = random.permutation(letters)[: len(invented)], _aliases(batch.target.ids[hidden[:, 1], 0])
        sides = []
        for column, (side, tokenizer) in enumerate(
            zip((batch.source, batch.target), self._tokenizers.columns, strict=False)
        ):
            ids = side.ids.copy()
            ids[invented[:, column]] = side.ids[donors[:, column]]
            sides.append(_with_unknown(dataclasses.replace(side, ids=ids), hidden[:, column], aliases, tokenizer.vocab))
        return Pairs(*sides)

    def _stem_letters(self, batch: Pairs) -> np.ndarray:
        """Returns for each known letter of a stem its source row, its target row and whether it may change, (N, 3)."""
        from rapidfuzz.distance import Indel

        unk = self._tokenizers.target.special.unk
        read = np.where((copies := self._copies[batch.source.ids[:, 0]]) == unk, -1, copies).tolist()
        written, letters = batch.target.ids[:, 0].tolist(), []
        bounds = (
            each.tolist() for side in (batch.source, batch.target) for each in (side.starts, side.starts + side.lengths)
        )
        for start, end, target_start, target_end in zip(*bounds, strict=True):
            for block in Indel.editops(read[start:end], written[target_start:target_end]).as_matching_blocks():
                places = range(block.size * (block.size >= _SHORTEST_STEM))
                letters += [
                    (start + block.a + n, target_start + block.b + n, n < block.size - _SHORTEST_STEM) for n in places
                ]
        return np.array(letters, int).reshape(-1, 3)


class RareTokenHider:
    """Hides rare tokens, so that the model learns to copy those that it has never seen.

    A vocabulary usually holds every token of the training data, which would leave no unknown one to practise on.
    """

    def __init__(self, train_iter: BaseParallelSampleIter, copies: np.ndarray) -> None:
        """The tokens are counted in the iterator's preview. `copies` has the target id for each source id."""
        assert train_iter.tokenizers
        source, target = train_iter.tokenizers.source_vocab, train_iter.tokenizers.target_vocab
        self._source, self._target, self._copies = source, target, copies
        self._rates = np.full(len(source), _LEAST_RATE)
        if preview := train_iter.preview():
            seen = preview[0].source
            counts = np.bincount(seen.ids[:, 0], minlength=len(source))
            self._rates += _RARE_RATE / np.maximum(counts, 1)
            if counts[source.special.unk] and seen.spellings is None:
                logger.warning("--copy cannot tell the unknown tokens of this data apart. Prepare the data again.")
        self._rates[source.special.unk] = 0

    def __call__(self, batch: Pairs, seed: int) -> Pairs:
        """Returns a copy in which some tokens are unknown, wherever they stand in their pair."""
        random = generator(seed, "rare tokens")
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
