"""Assigns pairs to the folds of a cross-validation, keeping each group of related pairs together."""

import hashlib
import itertools
import json
import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import generator
from sockeye_lite.data_io.files.pipes import display_name
from sockeye_lite.data_io.files.text import MAX_LINE_CHARACTERS, TextChunk, TextFile
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.statistics import CorpusStatistics
from sockeye_lite.data_io.validation_set import MAX_SCORED_TOKENS
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors

logger = logging.getLogger(__name__)

Columns = list[list[str]]  # source, target, then the source's factors


class _Row(NamedTuple):
    origin: str
    line: int
    texts: tuple[str, ...]

    @property
    def usable(self) -> bool:
        return all(0 < len(side.split()) < MAX_SCORED_TOKENS for side in self.texts[:2])


@dataclass(frozen=True, eq=False)
class GroupedText:
    columns: Columns
    groups: np.ndarray  # each pair's group, numbered in the order of appearance

    @classmethod
    def read(cls, text: ParallelText, groups: Sequence[str]) -> "GroupedText":
        """Reads corpora and their group labels, from one file for each or for all. Equal sources share a group."""
        if len(groups) not in (0, 1, len(text.corpora)):
            raise InputError(f"--groups takes one file for all pairs, or one for each corpus, not {len(groups)}.")
        statistics = CorpusStatistics()
        corpora = [_read_rows(text.chunks_of(paths), statistics) for paths in text.corpora]
        if not (text.options.legacy or text.options.input_format == "text"):
            statistics.require_aligned()
        rows = [row for corpus in corpora for row in corpus]
        usable = [row.usable for row in rows]
        if not any(usable):
            raise InputError(f"{text}: there is no pair to train on.")
        if not all(usable):
            first = rows[usable.index(False)]
            logger.warning(
                "Dropped %d pairs with a side that is blank or has %d words or more, the first at line %d of %s.",
                *(usable.count(False), MAX_SCORED_TOKENS, first.line, first.origin),
            )
        labelled = zip(groups, [rows] if len(groups) == 1 else corpora, strict=False)
        labels = [label for path, part in labelled for label in _read_labels(path, text, part)] or range(len(rows))
        columns = [
            list(itertools.compress(column, usable)) for column in zip(*(row.texts for row in rows), strict=True)
        ]
        kept = list(itertools.compress(labels, usable))
        source, _, *factors = ([" ".join(line.split()) for line in column] for column in columns)
        return cls(
            columns, _groups(kept, range(len(kept)) if text.options.legacy else zip(source, *factors, strict=True))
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
            raise InputError(
                f"--folds {folds} needs at least as many {unit}, and there are {len(sizes)}. "
                "Pairs with equal sources are one group."
            )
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


def _groups(labels: Sequence[Hashable], sources: Iterable[Hashable]) -> np.ndarray:
    """Numbers the groups of pairs that a label or a source connects, in the order of their appearance."""
    merged = {label: label for label in labels}

    def group_of(label: Hashable) -> Hashable:
        while merged[label] != label:
            merged[label] = merged[merged[label]]
            label = merged[label]
        return label

    first_labels: dict[Hashable, Hashable] = {}
    for label, source in zip(labels, sources, strict=True):
        merged[group_of(label)] = group_of(first_labels.setdefault(source, label))
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(group_of(label), len(numbers)) for label in labels])


def _read_rows(chunks: Iterable[TextChunk], statistics: CorpusStatistics) -> list[_Row]:
    """Returns the rows of one corpus, without the blank ones at its end."""
    rows = []
    for chunk in chunks:
        source, target = (np.array([len(line.strip()) for line in column]) for column in chunk.columns[:2])
        statistics.select(source, target, (MAX_LINE_CHARACTERS, MAX_LINE_CHARACTERS), chunk)
        words, _, *factors = ([len(line.split()) for line in column] for column in chunk.columns)
        with chunk.naming_origin():
            require_parallel_factors([words, *factors], chunk.line_numbers)
        numbered = zip(chunk.line_numbers, zip(*chunk.columns, strict=True), strict=True)
        rows += [_Row(chunk.origin, *each) for each in numbered]
    while rows and not any(map(str.strip, rows[-1].texts)):
        rows.pop()
    return rows


def _read_labels(path: str, text: ParallelText, rows: list[_Row]) -> list[str]:
    """Returns one label per row. If the text begins with column titles, the labels may too."""
    labels = [" ".join(line.split()) for line in TextFile(path, text.options.encoding, pipes=text.pipes).lines()]
    while labels and not labels[-1]:
        labels.pop()
    skipped, title_lines = len(labels) - len(rows), rows[0].line - 1 if rows else 0
    if skipped not in (0, min(1, title_lines), title_lines):
        origins = ", ".join(dict.fromkeys(row.origin for row in rows)) or "its corpus"
        raise InputError(
            f"--groups needs one label for each pair, and no title: {display_name(path)} has {len(labels)} lines, "
            f"but there are {len(rows)} pairs in {origins}."
        )
    for number, (label, row) in enumerate(zip(labels[skipped:], rows, strict=True), skipped + 1):
        if not label and row.usable:
            raise InputError(f"{display_name(path)}, line {number}: the label is blank. Each pair needs a group.")
    return labels[skipped:]
