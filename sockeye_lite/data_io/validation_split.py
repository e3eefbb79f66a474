"""Holds validation pairs out of the training data, together with all their copies."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.overlap import find_copies, pair_hashes
from sockeye_lite.data_io.validation_set import ValidationSet

logger = logging.getLogger(__name__)

_COPIES_PER_PAIR = 4  # training may lose this many pairs for each held-out one, or else a tenth of all


class Split(NamedTuple):
    """How a split departs from the plain draw of `Corpus.draw`. The default is the split of release 0.1."""

    too_common: Sequence[int] = ()  # the places in the draw of the pairs that stay in training
    copies: Sequence[Sequence[int]] = ()  # for each corpus, the numbers of its other pairs that training loses


def split_off(
    corpora: Sequence[Corpus], count: int | None, known: Split | None = None
) -> tuple[list[Corpus], ValidationSet, Split]:
    """Holds `count` pairs of the first corpus out for validation. Default: the smaller of 1,000 pairs and 5%.

    `known` is the split that an earlier call returned, which saves the search for copies.
    """
    first, *others = corpora
    count = count or max(1, min(1000, len(first) // 20))
    if count >= len(first):
        raise InputError(
            f"Holding out {count} of the {len(first)} pairs for validation would leave none to train on. "
            "Lower --validation-split, or give validation files."
        )
    drawn = first.draw(count)
    split = known or _find_split(corpora, drawn)
    held = drawn[~np.isin(np.arange(count), split.too_common)]
    rest = [first.without(held), *others]
    for number, copies in enumerate(split.copies[: len(rest)]):
        rest[number] = rest[number].without(np.array(copies, np.int64))
    lost = sum(map(len, split.copies))
    note = f", and {lost:,} copies of them" if lost else ""
    logger.info("Validation data: %d pairs%s, held out of the training data.", len(held), note)

    pairs, tokenizers = first.take(held), first.tokenizers
    sources, references = (
        [tokenizer.detokenize(side.tokens(number, tokenizer.vocab.decode)) for number in range(len(pairs))]
        for side, tokenizer in ((pairs.source, tokenizers.source), (pairs.target, tokenizers.target))
    )
    # A word that the vocabulary lost must not count as matched by the model's own <unk>.
    references = [line.replace(tokenizers.target_vocab.unk_token, "\ufffd") for line in references]
    return rest, ValidationSet(pairs, sources, references), split


def _find_split(corpora: Sequence[Corpus], drawn: np.ndarray) -> Split:
    """Chooses the drawn pairs with the fewest copies, as far as training can spare them."""
    pairs = corpora[0].take(drawn)
    found = [find_copies(corpus, pairs) for corpus in corpora]
    hashes, sizes = np.unique(np.concatenate([each for _, each in found]), return_counts=True)
    total, order = sum(map(len, corpora)), np.argsort(sizes, kind="stable")
    spared = max(len(drawn), total // 10, min(_COPIES_PER_PAIR * len(drawn), total // 2))
    chosen = hashes[order[sizes[order].cumsum() <= spared]]
    lost = [numbers[np.isin(each, chosen)] for numbers, each in found]
    if not len(chosen) or any(len(numbers) == len(corpus) for numbers, corpus in zip(lost, corpora, strict=True)):
        logger.info("The training data repeats a few pairs and cannot spare them, so validation pairs are trained on.")
        return Split()
    too_common = np.flatnonzero(~np.isin(pair_hashes(pairs), chosen))
    return Split(too_common.tolist(), [each.tolist() for each in (np.setdiff1d(lost[0], drawn), *lost[1:])])


def warn_of_overlap(name: str, validation: ValidationSet, corpora: Sequence[Corpus]) -> None:
    """Warns if pairs of the validation text `name` are in the training data too."""
    found = np.concatenate([find_copies(corpus, validation.pairs)[1] for corpus in corpora])
    if shared := int(np.isin(pair_hashes(validation.pairs), found).sum()):
        logger.warning(
            "%s: %d of %d validation pairs are in the training data too, so the validation scores are too good.",
            *(name, shared, len(validation.pairs)),
        )
