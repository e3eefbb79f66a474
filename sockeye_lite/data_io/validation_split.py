"""Keeps validation pairs out of the training data, whether they are drawn from it or come in files of their own."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.overlap import find_copies, pair_hashes
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.data_io.spellings import Spellings
from sockeye_lite.data_io.validation_set import ValidationSet, targets_by_source

logger = logging.getLogger(__name__)

_COPIES_PER_PAIR = 4  # training may lose this many pairs for each held-out one, or else a tenth of all
_MAX_ALTERNATIVES = 5000  # so many of those are read for other right targets


class Split(NamedTuple):
    """How a split departs from the plain draw of `Corpus.draw`. The default is the split of release 0.1."""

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
