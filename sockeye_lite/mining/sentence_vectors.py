"""Represents sources and targets as vectors in one space, in which a translation lies near its source.

A model's encoder reads only the source language, but both languages have token embeddings. A sentence is first the sum
of its tokens' features, and canonical correlation analysis (CCA) then finds what the sums of the two sides share.
"""

import numpy as np

from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.sentences import Sentences

WIDTH = 256
_RANDOM_FEATURES = 384
_RIDGE = 0.3  # relative to the mean variance
_BATCH_SENTENCES = 256


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scales each row to length 1. A row of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), np.float32(1e-12))


class _Side:
    """Sums the features of one side's tokens. These are a token's embedding, and sparse random functions of it.

    In a sum of embeddings alone, similar words blur into each other. The sparse features keep them apart.
    """

    def __init__(self, table: np.ndarray) -> None:
        self._table, self._centre = table, table.mean(axis=0)
        self._directions = generator(0, "mining").standard_normal((table.shape[1], _RANDOM_FEATURES), np.float32)

    def sums(self, sentences: Sentences) -> np.ndarray:
        """Returns (sentences, features), with rows of length 1."""
        tokens, columns = np.unique(sentences.ids[:, 0], return_inverse=True)
        embedded = self._table[tokens]
        sparse = np.maximum(unit(embedded - self._centre) @ self._directions - 1, 0)
        counts = np.zeros((len(sentences), len(tokens)), np.float32)
        np.add.at(counts, (np.repeat(np.arange(len(sentences)), sentences.lengths), columns), 1)
        return unit(counts @ np.hstack([unit(embedded), unit(sparse)]))


class SentenceVectors:
    def __init__(self, model: ModelBundle, examples: Pairs) -> None:
        """`examples` are translations. They may be the model's own, and a few thousand are enough."""
        network = Network(model.config)
        self._sides = [_Side(model.weights[table.name]) for table in (network.source_table, network.target_table)]
        sums = [
            np.concatenate(list(map(side.sums, _batches(sentences)))).astype(np.float64)
            for side, sentences in zip(self._sides, (examples.source, examples.target), strict=True)
        ]
        self._means = [each.mean(axis=0).astype(np.float32) for each in sums]
        source, target = (each - mean for each, mean in zip(sums, self._means, strict=True))
        source_whitening, target_whitening = _whitening(source), _whitening(target)
        covariance = source_whitening.T @ (source.T @ target / len(source)) @ target_whitening
        left, correlations, right = np.linalg.svd(covariance, full_matrices=False)
        self._projections = [
            (each * correlations**2)[:, :WIDTH].astype(np.float32)  # a direction counts as far as the sides agree in it
            for each in (source_whitening @ left, target_whitening @ right.T)
        ]

    def of(self, sentences: Sentences, side: int) -> np.ndarray:
        """Returns (sentences, WIDTH), with rows of length 1. `side` is 0 for sources and 1 for targets."""
        sums = map(self._sides[side].sums, _batches(sentences))
        return np.concatenate([unit((each - self._means[side]) @ self._projections[side]) for each in sums])


def _batches(sentences: Sentences) -> list[Sentences]:
    numbers = np.arange(len(sentences))
    return [sentences.take(numbers[start : start + _BATCH_SENTENCES]) for start in numbers[::_BATCH_SENTENCES]]


def _whitening(centred: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(centred.T @ centred / len(centred))
    return directions / np.sqrt(variances + _RIDGE * variances.mean() + 1e-12)
