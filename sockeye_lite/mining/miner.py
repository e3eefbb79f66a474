"""Mines pairs: matches sentence vectors, rescores the matches with the model, and infers a threshold.

A model's encoder reads only the source language, but both languages have token embeddings. A sentence is first the sum
of its tokens' features, and canonical correlation analysis (CCA) then finds what the sums of the two sides share.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.validation_set import ValidationSet
from sockeye_lite.inference import Translator
from sockeye_lite.mining.comparable import ComparableText
from sockeye_lite.mining.margins import Links, Matcher
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.sentences import Sentences

logger = logging.getLogger(__name__)

WIDTH = 256
_RANDOM_FEATURES = 384
_RIDGE = 0.3  # relative to the mean variance
_BATCH_SENTENCES = 256

MIN_DECOYS = 10
_MIN_PRECISION = 0.8

MAX_EXAMPLES = 5000
_MARGIN_WEIGHT = 15  # it gives margins about the spread that the model's scores have
_MAX_DECOYS = _MAX_KNOWN = 1000
_RESCORED_AT_ONCE = 8192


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


def mutual_information(
    translator: Translator, sources: Sequence[str], targets: Sequence[str], factors: Sequence[Sequence[str]] = ()
) -> np.ndarray:
    """Returns for each pair by how much its source raises the log probability of its target, per token.

    The probability alone would call any rare sentence a bad translation, and any plain one a good one.
    """
    if not sources:
        return np.zeros(0)
    blank = [""] * len(sources)
    given = translator.score_tokens(sources, targets, factors=factors)
    alone = translator.score_tokens(blank, targets, factors=[blank] * len(factors))
    return np.array([(without - with_source).mean() for without, with_source in zip(alone, given, strict=True)])


def infer_threshold(scores: np.ndarray, decoys: np.ndarray, known: np.ndarray | None = None) -> float:
    """Returns the lowest of the `scores` to accept, or infinity if too few of them stand out.

    `decoys` are scores of pairs that are surely false, and `known` those of pairs that are surely true.
    The threshold has the best estimated F1 among those with an estimated precision of at least 80%.
    """
    cuts = np.unique(scores)
    accepted = _count_from(cuts, scores)
    false = 0.0
    if len(decoys) >= MIN_DECOYS:  # hardly any true pair scores below the median decoy, and half of the false ones do
        false = min(len(scores), 2 * np.count_nonzero(scores < np.median(decoys)))
    found, true = accepted - false * (_count_from(cuts, decoys) + 1) / (len(decoys) + 1), len(scores) - false
    precise = found >= _MIN_PRECISION * accepted
    if known is not None:  # likewise, half of the true pairs score above the median known one, and hardly a false one
        true = min(len(scores), 2 * np.count_nonzero(scores >= np.median(known)))
        found = np.minimum(accepted, true * _count_from(cuts, known) / len(known))
    f1 = np.where(precise, 2 * found / (accepted + true), 0)
    return float(cuts[f1.argmax()]) if f1.any() else math.inf


def _count_from(cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns how many of the values are at or above each cut."""
    return len(values) - np.searchsorted(np.sort(values), cuts)


def spread(total: int, most: int) -> np.ndarray:
    """Returns up to `most` numbers below `total`, evenly spaced."""
    return np.arange(min(total, most)) * total // max(1, min(total, most))


def own_translations(translator: Translator, sources: Sequence[str]) -> Pairs:
    """Returns some of the sources with the model's translations, as examples for `SentenceVectors`."""
    lines, tokenizers = [sources[number] for number in spread(len(sources), MAX_EXAMPLES)], translator.tokenizers
    translations = translator.translate(lines, beam_size=1, text_handling=False)
    return Pairs(tokenizers.encode_source(lines), tokenizers.encode_target(translations))


@dataclass(frozen=True, eq=False)
class Miner:
    model: ModelBundle  # gives the sentence vectors
    translator: Translator  # rescores; it may be an ensemble
    text: ComparableText
    examples: Pairs  # translations, from which `SentenceVectors` learns
    threads: int = 1  # for the vectors and their neighbours

    def mine(self, threshold: float | None = None, known: ValidationSet | None = None) -> tuple[Links, float | None]:
        """Returns all matches with their scores, in the order of the sources, and the lowest score to accept.

        Without a `threshold` one is inferred. It is None if there are too few sentences for that.
        """
        import threadpoolctl

        with threadpoolctl.ThreadpoolController().select(threading_layer="pthreads").limit(limits=self.threads):
            vectors = SentenceVectors(self.model, self.examples)
            sources, targets = vectors.of(self.text.sources.encoded, 0), vectors.of(self.text.targets.encoded, 1)
            matcher = Matcher(sources, targets, self.text.documents, self.threads)
            known_scores = self._scores_of(known, vectors, matcher) if known else None
        matches = self._rescored(matcher.match())
        if threshold is not None:
            return matches, threshold
        decoys = self._decoys(matcher, matches)
        if known_scores is None and len(decoys) < MIN_DECOYS:
            return matches, None
        return matches, infer_threshold(matches.values, decoys, known_scores)

    def _rescored(self, links: Links) -> Links:
        scores = _MARGIN_WEIGHT * links.values.astype(np.float64)
        for start in range(0, len(scores), _RESCORED_AT_ONCE):
            part = np.arange(start, min(start + _RESCORED_AT_ONCE, len(scores)))
            scores[part] += mutual_information(self.translator, *self.text.lines(links.take(part)))
            if len(scores) > 2 * _RESCORED_AT_ONCE:
                logger.info("Rescored %s of %s candidates.", f"{part[-1] + 1:,}", f"{len(scores):,}")
        return links._replace(values=scores)

    def _decoys(self, matcher: Matcher, matches: Links) -> np.ndarray:
        """Returns scores like those of false matches: the matches that sentences find once their partner is gone.

        Only the better half of the matches take part. The others are often false, so their successors would be worse.
        """
        better = matches.take(matches.values >= np.median(matches.values))
        second = matcher.match(without=matches)
        second = second.take(np.isin(second.sources, better.sources) | np.isin(second.targets, better.targets))
        return self._rescored(second.take(spread(len(second.values), _MAX_DECOYS))).values

    def _scores_of(self, known: ValidationSet, vectors: SentenceVectors, matcher: Matcher) -> np.ndarray:
        chosen = spread(len(known.pairs), _MAX_KNOWN)
        pairs = known.pairs.take(chosen)
        margins = matcher.margins_of(vectors.of(pairs.source, 0), vectors.of(pairs.target, 1))
        sources, targets = ([lines[number] for number in chosen] for lines in (known.sources, known.references))
        return _MARGIN_WEIGHT * margins + mutual_information(self.translator, sources, targets)
