"""Validation data. No pair of it is dropped for its length."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.parallel_text import ParallelText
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
    columns = text.columns()
    blank = {number for number, pair in enumerate(zip(*columns[:2], strict=True)) if not all(map(str.strip, pair))}
    kept = [number for number in range(len(columns[0])) if number not in blank]
    if not kept:
        raise InputError(f"{text}: there is no pair to validate on.")
    if blank:
        logger.warning(
            "%s: dropped %d pairs with a blank side, the first at line %d.", text, len(blank), min(blank) + 1
        )
    pairs = encode_pairs(tokenizers, str(text), range(1, len(columns[0]) + 1), *columns).take(np.array(kept))
    unknown = [
        100 * (side.ids[:, 0] == tokenizer.special.unk).mean()
        for side, tokenizer in ((pairs.source, tokenizers.source), (pairs.target, tokenizers.target))
    ]
    logger.info(
        "%s: %d pairs; %.2f%% of the source and %.2f%% of the target tokens are unknown.", text, len(pairs), *unknown
    )
    return ValidationSet(pairs, *([column[number] for number in kept] for column in columns[:2]))


def encode_pairs(
    tokenizers: TokenizerSet,
    origin: str,
    line_numbers: Sequence[int],
    sources: Sequence[str],
    targets: Sequence[str],
    *factors: Sequence[str],
) -> Pairs:
    """Encodes pairs for scoring, and refuses those past the length limit."""
    pairs = Pairs(
        tokenizers.encode_source(sources, *factors, line_numbers=line_numbers), tokenizers.encode_target(targets)
    )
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
