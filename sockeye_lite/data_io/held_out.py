"""Data that a model is measured on. No pair of it is dropped for its length."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.codec import Codec
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.parallel_text import ParallelText

logger = logging.getLogger(__name__)

# Attention needs memory by the square of a length.
MAX_SCORED_TOKENS = 4096


@dataclass(frozen=True, eq=False)
class HeldOut:
    pairs: Pairs
    sources: Sequence[str]
    references: Sequence[str]


def read_held_out(text: ParallelText, codec: Codec) -> HeldOut:
    columns = text.columns()
    blank = {number for number, pair in enumerate(zip(*columns[:2], strict=True)) if not all(map(str.strip, pair))}
    kept = [number for number in range(len(columns[0])) if number not in blank]
    if not kept:
        raise InputError(f"{text}: there is no pair to validate on.")
    if blank:
        logger.warning(
            "%s: dropped %d pairs with a blank side, the first at line %d.", text, len(blank), min(blank) + 1
        )
    pairs = encode_pairs(codec, str(text), 1, *columns).take(np.array(kept))
    unknown = [100 * (side.ids[:, 0] == C.UNK_ID).mean() for side in (pairs.source, pairs.target)]
    logger.info(
        "%s: %d pairs; %.2f%% of the source and %.2f%% of the target tokens are unknown.", text, len(pairs), *unknown
    )
    return HeldOut(pairs, *([column[number] for number in kept] for column in columns[:2]))


def encode_pairs(
    codec: Codec, origin: str, first_line: int, sources: Sequence[str], targets: Sequence[str], *factors: Sequence[str]
) -> Pairs:
    pairs = Pairs(codec.encode_source(sources, *factors), codec.encode_target(targets))
    overlong = np.flatnonzero(np.maximum(pairs.source.lengths, pairs.target.lengths) > MAX_SCORED_TOKENS)
    if len(overlong):
        raise InputError(
            f"{origin}, line {first_line + overlong[0]}: longer than {MAX_SCORED_TOKENS:,} tokens, the limit here."
        )
    return pairs


def split_off(corpus: Corpus, count: int | None) -> tuple[Corpus, HeldOut]:
    """Without a `count`: the smaller of 1,000 pairs and 5%."""
    count = count or max(1, min(1000, len(corpus) // 20))
    if count >= len(corpus):
        raise InputError(
            f"Holding out {count} of the {len(corpus)} pairs for validation would leave none to train on. "
            "Lower --validation-split, or give validation files."
        )
    rest, pairs = corpus.hold_out(count)
    logger.info("Validation data: %d pairs, held out of the training data.", count)
    sources = [corpus.codec.decode_source(pairs.source.words(number)) for number in range(count)]
    references = [corpus.codec.decode_target(pairs.target.words(number)) for number in range(count)]
    # A word that the vocabulary lost must not count as matched by the model's own <unk>.
    return rest, HeldOut(pairs, sources, [line.replace(C.UNK_SYMBOL, "\ufffd") for line in references])
