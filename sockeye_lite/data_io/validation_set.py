"""Validation data, and how its pairs are kept out of training."""

import dataclasses
import itertools
import logging
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.corpus import BLOCK_PAIRS, Corpus, Spellings
from sockeye_lite.data_io.files.text import TextChunk
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.statistics import Dropped
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

_BLOCKS_AT_ONCE = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)

# Attention needs memory by the square of a length.
MAX_SCORED_TOKENS = 4096

_COPIES_PER_PAIR = 4  # training may lose this many pairs for each held-out one, or else a tenth of all
_MAX_ALTERNATIVES = 5000  # so many of those are read for other right targets


def pair_hashes(pairs: Pairs, *, by_source: bool = False) -> np.ndarray:
    """Returns a 64-bit hash of each pair's words, or `by_source` of its source's words and factors. Spellings count."""
    hashes = _hashes(pairs.source)
    if not by_source:
        return _mix(hashes) + _hashes(pairs.target)
    for factor in pairs.source.ids.T[1:]:
        hashes = _mix(hashes) + _hashes(Sentences(factor[:, None], pairs.source.lengths))
    return hashes


def find_copies(corpus: Corpus, pairs: Pairs, *, by_source: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of the corpus's stored pairs that equal one of `pairs`, and their hashes."""
    outlines, wanted = np.unique(_outlines(pairs, by_source)), np.unique(pair_hashes(pairs, by_source=by_source))
    numbers, hashes = [], []
    for first in range(0, corpus.blocks, _BLOCKS_AT_ONCE):
        part = corpus.stored_blocks(first, min(first + _BLOCKS_AT_ONCE, corpus.blocks))
        similar = np.flatnonzero(_are_among(_outlines(part, by_source), outlines))
        spelled = corpus.spellings and len(similar)
        candidates = corpus.take(first * BLOCK_PAIRS + similar) if spelled else part.take(similar)
        found = pair_hashes(candidates, by_source=by_source)
        equal = _are_among(found, wanted)
        numbers.append(first * BLOCK_PAIRS + similar[equal])
        hashes.append(found[equal])
    return np.concatenate(numbers), np.concatenate(hashes)


def _are_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    found: np.ndarray = ordered.take(ordered.searchsorted(values), mode="clip") == values
    return found


def _outlines(pairs: Pairs, by_source: bool) -> np.ndarray:
    """Returns a hash of each pair's lengths and middle words, which rules most pairs out without reading them."""
    result = np.zeros(len(pairs), np.uint64)
    for side in (pairs.source,) if by_source else (pairs.source, pairs.target):
        middle = side.ids[:, 0].take(side.starts + side.lengths // 2, mode="clip") if len(side.ids) else side.lengths
        result = (result * _ODD + side.lengths.astype(np.uint64)) * _ODD + middle.astype(np.uint64)
    return result


def _hashes(side: Sentences) -> np.ndarray:
    positions = np.arange(len(side.ids)) - side.starts.repeat(side.lengths)
    terms = _mix(((positions + 1) << 32 | side.ids[:, 0]).astype(np.uint64))
    if side.spellings is not None:
        rows = np.flatnonzero(side.spellings)
        checksums = [zlib.crc32(text.encode(errors="surrogatepass")) for text in side.spellings[rows]]
        terms[rows] = _mix(terms[rows] + np.array(checksums, np.uint64))
    sums = np.concatenate([np.zeros(1, np.uint64), terms.cumsum()])
    hashes: np.ndarray = sums[side.starts + side.lengths] - sums[side.starts]
    return hashes


def _mix(values: np.ndarray) -> np.ndarray:
    for _ in range(3):
        values = (values ^ (values >> np.uint64(31))) * _ODD
    return values


@dataclass(frozen=True, eq=False)
class ValidationSet:
    pairs: Pairs
    sources: Sequence[str]
    references: Sequence[str]
    others: Mapping[int, Sequence[str]] = field(default_factory=dict)  # more right targets, by the number of a pair
    directions: Mapping[str, range] = field(default_factory=dict)  # the pairs of each, if there are several

    @classmethod
    def join(cls, parts: Mapping[str, "ValidationSet"]) -> "ValidationSet":
        """Takes the set of each direction by its name."""
        ends = list(itertools.accumulate((len(part.pairs) for part in parts.values()), initial=0))
        return cls(
            Pairs.join([part.pairs for part in parts.values()]),
            [line for part in parts.values() for line in part.sources],
            [line for part in parts.values() for line in part.references],
            {
                first + n: each
                for first, part in zip(ends, parts.values(), strict=False)
                for n, each in part.others.items()
            },
            {name: range(*bounds) for name, bounds in zip(parts, itertools.pairwise(ends), strict=True)},
        )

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


class Split(NamedTuple):
    """How a split departs from the plain draw of `Corpus.draw`."""

    too_common: Sequence[int] = ()  # the places in the draw of the pairs that stay in training
    copies: Sequence[Sequence[int]] = ()  # for each corpus, the numbers of its other pairs that training loses


def split_off(
    corpora: Sequence[Corpus], count: int | None, known: Split | None, *, copying: bool, legacy: bool
) -> tuple[list[Corpus], ValidationSet, Split]:
    """Holds `count` pairs of the first corpus out for validation. Default: the smaller of 1,000 pairs and 5%.

    Other pairs with their sources leave training too, or under `legacy` rules only their copies. `known` is the split
    that an earlier call returned, which saves that search. Only if the model is `copying` do unknown tokens differ.
    """
    spelled = corpora[0]
    corpora = corpora if copying else [dataclasses.replace(each, spellings=Spellings()) for each in corpora]
    first, *others = corpora
    count = count or max(1, min(1000, len(first) // 20))
    if count >= len(first):
        raise InputError(
            f"Holding out {count} of the {len(first)} pairs for validation would leave none to train on. "
            "Lower --validation-split, or give validation files."
        )
    drawn = first.draw(count)
    searches = (_find_split(corpora, drawn, by_source) for by_source in ([False] if legacy else [True, False]))
    if not (split := known or next(filter(None, searches), None)):
        logger.info("The training data repeats a few pairs and cannot spare them, so validation pairs are trained on.")
        split = Split()
    held = drawn[~np.isin(np.arange(count), split.too_common)]
    lost = sum(map(len, split.copies))
    note = f", and {lost:,} more with the same sources" if lost else ""
    logger.info("Validation data: %d pairs%s, held out of the training data.", len(held), note)

    validation = ValidationSet(first.take(held), *_texts(spelled, held))
    if lost and not legacy:
        pool = np.union1d(held, np.array(split.copies[0][:_MAX_ALTERNATIVES], np.int64))
        alternatives = targets_by_source(spelled.take(held), spelled.take(pool), _texts(spelled, pool)[1])
        validation = dataclasses.replace(validation, others=alternatives)
    return without_copies([first.without(held), *others], split), validation, split


def without_copies(corpora: Sequence[Corpus], split: Split) -> list[Corpus]:
    rest = list(corpora)
    for number, copies in enumerate(split.copies[: len(rest)]):
        rest[number] = rest[number].without(np.array(copies, np.int64))
    return rest


def _texts(corpus: Corpus, numbers: np.ndarray) -> tuple[list[str], list[str]]:
    sources, references = corpus.texts(corpus.take(numbers))
    # A word that the vocabulary lost must not count as matched by the model's own <unk>.
    return sources, [line.replace(corpus.tokenizers.target_vocab.unk_token, "\ufffd") for line in references]


def _find_split(corpora: Sequence[Corpus], drawn: np.ndarray, by_source: bool) -> Split | None:
    """Chooses the drawn pairs with the fewest copies, as far as training can spare them."""
    pairs = corpora[0].take(drawn)
    found = [find_copies(corpus, pairs, by_source=by_source) for corpus in corpora]
    hashes, sizes = np.unique(np.concatenate([each for _, each in found]), return_counts=True)
    total, order = sum(map(len, corpora)), np.argsort(sizes, kind="stable")
    spared = max(len(drawn), total // 10, min(_COPIES_PER_PAIR * len(drawn), total // 2))
    chosen = hashes[order[sizes[order].cumsum() <= spared]]
    lost = [numbers[np.isin(each, chosen)] for numbers, each in found]
    if not len(chosen) or any(len(numbers) == len(corpus) for numbers, corpus in zip(lost, corpora, strict=True)):
        return None
    too_common = np.flatnonzero(~np.isin(pair_hashes(pairs, by_source=by_source), chosen))
    return Split(too_common.tolist(), [each.tolist() for each in (np.setdiff1d(lost[0], drawn), *lost[1:])])


def find_overlap(name: str, pairs: Pairs, corpora: Sequence[Corpus]) -> Split:
    """Finds the training pairs that are in the validation text `name` too. It refuses if training cannot spare them."""
    copies = [_exact_copies(corpus, pairs).tolist() for corpus in corpora]
    lost, total = sum(map(len, copies)), sum(map(len, corpora))
    emptied = [corpus for corpus, each in zip(corpora, copies, strict=True) if len(each) == len(corpus)]
    if emptied or lost > total / 2:
        part = f"all pairs of {emptied[0].name}" if emptied else f"{lost:,} of the {total:,} training pairs"
        raise InputError(
            f"The validation data ({name}) has {part} too, so it would reward learning them by heart. "
            "Give other validation files, or none: some training pairs are then held out."
        )
    if lost:
        logger.info("%s training pairs are in %s too, so they are not trained on.", f"{lost:,}", name)
    return Split(copies=copies)


def _exact_copies(corpus: Corpus, pairs: Pairs) -> np.ndarray:
    """Returns the numbers of the pairs that equal one of `pairs` in their source factors too."""
    numbers = find_copies(corpus, pairs)[0]
    if not (len(numbers) and corpus.tokenizers.factors):
        return numbers
    found, wanted = (pair_hashes(each, by_source=True) for each in (corpus.take(numbers), pairs))
    return numbers[np.isin(found, wanted)]
