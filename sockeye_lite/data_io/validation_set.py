"""Validation data. No pair of it is dropped for its length, unless an imported model has no positions for it."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.overlap import pair_hashes
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.statistics import Dropped
from sockeye_lite.data_io.text_chunk import TextChunk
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
    others: Mapping[int, Sequence[str]] = field(default_factory=dict)  # more right targets, by the number of a pair

    def accepted(self, number: int) -> list[str]:
        """Returns all right targets of a pair's source, with its own first."""
        return list(dict.fromkeys([self.references[number], *self.others.get(number, ())]))


def targets_by_source(pairs: Pairs, pool: Pairs, targets: Sequence[str]) -> dict[int, list[str]]:
    """Returns for each of `pairs` the `targets` that its source has in the `pool`, if it has several."""
    found: dict[int, dict[str, None]] = {}
    for source, target in zip(pair_hashes(pool, by_source=True).tolist(), targets, strict=True):
        found.setdefault(source, {})[target] = None
    several = {source: list(each) for source, each in found.items() if len(each) > 1}
    sources = pair_hashes(pairs, by_source=True).tolist()
    return {number: several[source] for number, source in enumerate(sources) if source in several}


def require_language_tags(chunk: TextChunk, tokenizers: TokenizerSet) -> None:
    """Refuses sources that do not tell a model of several target languages which one to write."""
    if problem := tokenizers.missing_tag_warning(chunk.columns[0]):
        raise InputError(f"{chunk.origin}: {problem}")


def read_validation_set(text: ParallelText, tokenizers: TokenizerSet) -> ValidationSet:
    parts, blank, overlong = [], Dropped(), Dropped()
    sources: list[str] = []
    references: list[str] = []
    for chunk in text.verbatim_if(tokenizers.verbatim).with_variants():
        if not text.options.legacy:
            require_language_tags(chunk, tokenizers)
        filled = np.array([all(map(str.strip, pair)) for pair in zip(*chunk.columns[:2], strict=True)])
        blank.add(~filled, chunk)
        pairs = _encode(tokenizers, chunk.origin, chunk.line_numbers, *chunk.columns)
        kept = filled & _have_positions(pairs, tokenizers)
        overlong.add(filled & ~kept, chunk)
        parts.append(pairs.take(kept.nonzero()[0]))
        _require_scorable(parts[-1], tokenizers, chunk.origin, list(itertools.compress(chunk.line_numbers, kept)))
        sources += itertools.compress(chunk.columns[0], kept)
        references += itertools.compress(chunk.columns[1], kept)
    if not sources:
        raise InputError(f"{text}: there is no pair to validate on.")
    for dropped, reason in (
        (blank, "with a blank side"),
        (overlong, "that are longer than the model has positions for"),
    ):
        if dropped.count:
            logger.warning(
                "%s: dropped pairs %s: %s.", text, reason, dropped.describe(with_files=len(text.corpora) > 1)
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
    others = {} if text.options.legacy else targets_by_source(pairs, pairs, references)
    return ValidationSet(pairs, sources, references, others)


def encode_pairs(
    tokenizers: TokenizerSet,
    origin: str,
    line_numbers: Sequence[int],
    sources: Sequence[str],
    targets: Sequence[str],
    *factors: Sequence[str],
) -> Pairs:
    """Encodes pairs for scoring, and refuses those past the length limit."""
    pairs = _encode(tokenizers, origin, line_numbers, sources, targets, *factors)
    _require_scorable(pairs, tokenizers, origin, line_numbers)
    return pairs


def _encode(tokenizers: TokenizerSet, origin: str, line_numbers: Sequence[int], *columns: Sequence[str]) -> Pairs:
    sources, targets, *factors = columns
    try:
        source = tokenizers.encode_source(sources, *factors, line_numbers=line_numbers)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return Pairs(source, tokenizers.encode_target(targets))


def _have_positions(pairs: Pairs, tokenizers: TokenizerSet) -> np.ndarray:
    source, target = (side.max_tokens or np.inf for side in (tokenizers.source, tokenizers.target))
    return (pairs.source.lengths <= source) & (pairs.target.lengths <= target)


def _require_scorable(pairs: Pairs, tokenizers: TokenizerSet, origin: str, line_numbers: Sequence[int]) -> None:
    limit = min(MAX_SCORED_TOKENS, *(side.max_tokens or MAX_SCORED_TOKENS for side in tokenizers.columns))
    overlong = np.flatnonzero(np.maximum(pairs.source.lengths, pairs.target.lengths) > limit)
    if len(overlong):
        raise InputError(f"{origin}, line {line_numbers[overlong[0]]}: longer than {limit:,} tokens, the limit here.")
