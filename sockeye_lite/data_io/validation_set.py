"""Validation data. No pair of it is dropped for its length."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.statistics import Dropped
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

# Attention needs memory by the square of a length.
MAX_SCORED_TOKENS = 4096


@dataclass(frozen=True, eq=False)
class ValidationSet:
    pairs: Pairs
    sources: Sequence[str]
    references: Sequence[str]


def read_validation_set(text: ParallelText, tokenizers: TokenizerSet) -> ValidationSet:
    parts, blank = [], Dropped()
    sources: list[str] = []
    references: list[str] = []
    for chunk in text:
        filled = np.array([all(map(str.strip, pair)) for pair in zip(*chunk.columns[:2], strict=True)])
        blank.add(~filled, chunk)
        parts.append(
            encode_pairs(tokenizers, chunk.origin, chunk.line_numbers, *chunk.columns).take(filled.nonzero()[0])
        )
        sources += itertools.compress(chunk.columns[0], filled)
        references += itertools.compress(chunk.columns[1], filled)
    if not sources:
        raise InputError(f"{text}: there is no pair to validate on.")
    if blank.count:
        logger.warning(
            "%s: dropped pairs with a blank side: %s.", text, blank.describe(with_files=len(text.corpora) > 1)
        )
    pairs = Pairs.join(parts)
    unknown = [
        100 * (side.ids[:, 0] == tokenizer.special.unk).mean()
        for side, tokenizer in ((pairs.source, tokenizers.source), (pairs.target, tokenizers.target))
    ]
    logger.info(
        "%s: %d pairs; %.2f%% of the source and %.2f%% of the target tokens are unknown.", text, len(pairs), *unknown
    )
    for side, tokenizer, lines in (("source", tokenizers.source, sources), ("target", tokenizers.target, references)):
        check = UnknownTokenCheck(f"The {side} of {text}", tokenizer, " Raw text needs --subwords.")
        check.add(lines)
        check.finish()
    return ValidationSet(pairs, sources, references)


def encode_pairs(
    tokenizers: TokenizerSet,
    origin: str,
    line_numbers: Sequence[int],
    sources: Sequence[str],
    targets: Sequence[str],
    *factors: Sequence[str],
) -> Pairs:
    """Encodes pairs for scoring, and refuses those past the length limit."""
    try:
        source = tokenizers.encode_source(sources, *factors, line_numbers=line_numbers)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    pairs = Pairs(source, tokenizers.encode_target(targets))
    overlong = np.flatnonzero(np.maximum(pairs.source.lengths, pairs.target.lengths) > MAX_SCORED_TOKENS)
    if len(overlong):
        raise InputError(
            f"{origin}, line {line_numbers[overlong[0]]}: longer than {MAX_SCORED_TOKENS:,} tokens, the limit here."
        )
    return pairs


def split_off(corpus: Corpus, count: int | None) -> tuple[Corpus, ValidationSet]:
    """Holds `count` pairs out of a corpus as its validation set. Default: the smaller of 1,000 pairs and 5%."""
    count = count or max(1, min(1000, len(corpus) // 20))
    if count >= len(corpus):
        raise InputError(
            f"Holding out {count} of the {len(corpus)} pairs for validation would leave none to train on. "
            "Lower --validation-split, or give validation files."
        )
    rest, pairs = corpus.hold_out(count)
    logger.info("Validation data: %d pairs, held out of the training data.", count)
    sources = [corpus.tokenizers.decode_source(pairs.source.words(number)) for number in range(count)]
    references = [corpus.tokenizers.decode_target(pairs.target.words(number)) for number in range(count)]
    # A word that the vocabulary lost must not count as matched by the model's own <unk>.
    return rest, ValidationSet(
        pairs, sources, [line.replace(corpus.tokenizers.target_vocab.unk_token, "\ufffd") for line in references]
    )
