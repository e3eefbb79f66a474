"""Warns before training if the rules of sockeye-lite-clean would drop much of a sample of the data."""

import logging
from collections import Counter

import numpy as np

from sockeye_lite.cleaning.rules import MIN_PAIRS, Rules
from sockeye_lite.data_io.corpus import Corpus

logger = logging.getLogger(__name__)

_SAMPLE_PAIRS, _SAMPLE_TOKENS = 1000, 100_000
_ALARMING_SHARE = 0.05


def warn_of_noise(corpus: Corpus) -> None:
    """Judges the text that a sample's ids stand for, so that prepared data is checked too."""
    rows = _sample(corpus)
    if len(rows) < MIN_PAIRS:
        return
    sources, targets = zip(*rows, strict=True)
    findings = Rules(sources, targets).find(sources, targets)
    names, found = list(findings), np.array(list(findings.values()))
    reasons = Counter(names[first] for first in found.argmax(axis=0)[found.any(axis=0)])
    if reasons.total() >= _ALARMING_SHARE * len(rows):
        logger.warning(
            "%s: %d of %d sampled pairs look wrong (%s). sockeye-lite-clean drops such pairs, and lists them.",
            *(corpus.name, reasons.total(), len(rows)),
            ", ".join(f"{reason}: {count}" for reason, count in reasons.most_common()),
        )


def _sample(corpus: Corpus) -> list[tuple[str, str]]:
    """Returns distinct pairs without the source prefix. Those with unknown tokens have lost their text."""
    tokenizers = corpus.tokenizers
    affordable = max(2 * MIN_PAIRS, _SAMPLE_TOKENS * len(corpus) // corpus.target_tokens)
    pairs = corpus.take(corpus.draw(min(len(corpus), _SAMPLE_PAIRS, affordable)))
    rows = []
    for number, prefix in enumerate(tokenizers.prefix_lengths(pairs.source).tolist()):
        source, target = pairs.source.words(number)[prefix:], pairs.target.words(number)
        if tokenizers.source.special.unk not in source and tokenizers.target.special.unk not in target:
            rows.append((tokenizers.decode_source(source).strip(), tokenizers.decode_target(target).strip()))
    return [row for row in dict.fromkeys(rows) if all(row)]
