"""Assigns pairs to the folds of a cross-validation, keeping each group of related pairs together."""

import hashlib
import itertools
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.text import display_name, read_lines
from sockeye_lite.data_io.validation_set import MAX_SCORED_TOKENS
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors

logger = logging.getLogger(__name__)

Columns = list[list[str]]  # source, target, then the source's factors


@dataclass(frozen=True, eq=False)
class GroupedText:
    columns: Columns
    groups: np.ndarray  # each pair's group, numbered in the order of appearance

    @classmethod
    def read(cls, text: ParallelText, groups: str | None) -> "GroupedText":
        """Reads a corpus and its file of group labels. Without that file, each pair is a group of its own."""
        chunks = list(text)
        for chunk in chunks:  # while lines still have their numbers
            words, _, *factors = ([len(line.split()) for line in column] for column in chunk.columns)
            require_parallel_factors([words, *factors], chunk.line_numbers)
        rows = [row for chunk in chunks for row in zip(*chunk.columns, strict=True)]
        while rows and not any(map(str.strip, rows[-1])):
            rows.pop()
        usable = [all(0 < len(side.split()) < MAX_SCORED_TOKENS for side in row[:2]) for row in rows]
        if not any(usable):
            raise InputError(f"{text}: there is no pair to train on.")
        line_numbers = [number for chunk in chunks for number in chunk.line_numbers]
        if not all(usable):
            logger.warning(
                "%s: dropped %d pairs with a side that is blank or has %d words or more, the first at line %d.",
                *(text, usable.count(False), MAX_SCORED_TOKENS, line_numbers[usable.index(False)]),
            )
        labels = _read_labels(groups, text, usable, line_numbers[0] - 1) if groups else range(len(rows))
        numbers: dict[object, int] = {}
        return cls(
            [list(itertools.compress(column, usable)) for column in zip(*rows, strict=True)],
            np.array([numbers.setdefault(label, len(numbers)) for label in itertools.compress(labels, usable)]),
        )

    def __len__(self) -> int:
        return len(self.groups)

    def take(self, chosen: np.ndarray) -> Columns:
        """Returns the pairs that a mask selects."""
        return [list(itertools.compress(column, chosen)) for column in self.columns]

    def assign_folds(self, folds: int, seed: int) -> np.ndarray:
        """Returns each pair's fold, from 0. The largest group goes first, each to the fold that is smallest so far."""
        sizes = np.bincount(self.groups)
        if len(sizes) < folds:
            unit = "pairs" if len(sizes) == len(self) else "groups"
            raise InputError(f"--folds {folds} needs at least as many {unit}, and there are {len(sizes)}.")
        shuffled = generator(seed, "folds").permutation(len(sizes))
        fold_of, filled = np.zeros(len(sizes), int), np.zeros(folds, int)
        for group in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
            fold_of[group] = filled.argmin()
            filled[fold_of[group]] += sizes[group]
        return fold_of[self.groups]

    def hold_out(self, among: np.ndarray, count: int | None, seed: int) -> np.ndarray:
        """Returns a mask of about `count` of the pairs in the mask `among`. Default: the smaller of 1,000 and 5%."""
        total = int(among.sum())
        count = count or max(1, min(1000, total // 20))
        if count >= total:
            raise InputError(
                f"Holding out {count} of a fold's {total} training pairs for validation would leave none. "
                "Lower --validation-split, or give validation files."
            )
        # Whole groups, unless they are so large that training would miss them.
        units = self.groups
        sizes = np.bincount(units[among])
        small = (sizes > 0) & (sizes <= min(max(count, total // 10), total - count))
        if sizes[small].sum() < count:
            units, sizes, small = np.arange(len(self)), among.astype(int), among
        order = generator(seed, "validation").permutation(np.flatnonzero(small))
        return np.isin(units, order[: sizes[order].cumsum().searchsorted(count) + 1])


def fingerprint(columns: Sequence[Sequence[str | int]]) -> str:
    return f"{len(columns[0])} pairs, checksum {hashlib.sha256(json.dumps(columns).encode()).hexdigest()[:16]}"


def _read_labels(path: str, text: ParallelText, usable: list[bool], title_lines: int) -> Sequence[object]:
    """Returns one label per pair. If the text begins with column titles, the labels may too."""
    labels = [" ".join(line.split()) for line in read_lines(path, text.options.encoding)]
    while labels and not labels[-1]:
        labels.pop()
    skipped = title_lines if len(labels) == title_lines + len(usable) else 0
    if len(labels) - skipped != len(usable):
        raise InputError(
            f"--groups needs one label for each pair, and no title: {display_name(path)} has {len(labels)} lines, "
            f"but there are {len(usable)} pairs in {text}."
        )
    for number, (label, needed) in enumerate(zip(labels[skipped:], usable, strict=True), skipped + 1):
        if needed and not label:
            raise InputError(f"{display_name(path)}, line {number}: the label is blank. Each pair needs a group.")
    return labels[skipped:]
