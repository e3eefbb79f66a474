"""Mines pairs: matches sentence vectors, rescores the matches with the model, and infers a threshold."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.validation_set import ValidationSet
from sockeye_lite.inference import Translator
from sockeye_lite.mining.collection import ComparableText
from sockeye_lite.mining.margins import Links, Matcher
from sockeye_lite.mining.rescoring import mutual_information
from sockeye_lite.mining.sentence_vectors import SentenceVectors
from sockeye_lite.mining.threshold import MIN_DECOYS, infer_threshold
from sockeye_lite.model.bundle import ModelBundle

logger = logging.getLogger(__name__)

MAX_EXAMPLES = 5000
_MARGIN_WEIGHT = 15  # it gives margins about the spread that the model's scores have
_MAX_DECOYS = _MAX_KNOWN = 1000
_RESCORED_AT_ONCE = 8192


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
