"""Sentences as normalised text and as token ids."""

import itertools
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


def normalize(text: str, verbatim: bool = False) -> str:
    """Composes accents (NFC), and drops the byte order marks that joining files leaves behind.

    With `verbatim`, it only drops such a mark at the beginning of a line.
    """
    if text.isascii():
        return text
    if verbatim:
        return text.replace("\n\ufeff", "\n").removeprefix("\ufeff")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


@dataclass(frozen=True, eq=False)
class Sentences:
    """The ids of several sentences, packed end to end without padding, <s> or </s>."""

    ids: np.ndarray  # (tokens, 1 + factors), int32
    lengths: np.ndarray  # (sentences,), int32
    spellings: np.ndarray | None = None  # (tokens,), objects: the text of each unknown token, and "" for the others
    links: np.ndarray | None = None  # (tokens,), int64: in a target, as `data_io.alignments` describes them

    @classmethod
    def from_lists(cls, *columns: Sequence[Sequence[int]]) -> "Sentences":
        """Packs a list of ids per sentence. The first column holds the words, and the others their factors."""
        ids = [np.fromiter(itertools.chain.from_iterable(column), np.int32) for column in columns]
        return cls(np.stack(ids, axis=1), np.fromiter(map(len, columns[0]), np.int32))

    @classmethod
    def join(cls, parts: Sequence["Sentences"]) -> "Sentences":
        ids, lengths = np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts])

        def joined(arrays: list[np.ndarray | None], absent: np.ndarray) -> np.ndarray | None:
            if all(each is None for each in arrays):
                return None
            filled = zip(parts, arrays, strict=True)
            return np.concatenate([absent.repeat(len(part.ids)) if each is None else each for part, each in filled])

        spellings = joined([part.spellings for part in parts], np.array("", object))
        return cls(ids, lengths, spellings, joined([part.links for part in parts], np.array(0, np.int64)))

    def spelled(self, rows: np.ndarray, texts: Sequence[str]) -> "Sentences":
        """Returns a copy in which the unknown tokens in these `rows` have these `texts`."""
        spellings = np.full(len(self.ids), "", object) if self.spellings is None else self.spellings.copy()
        spellings[rows] = np.array(texts, object)
        return replace(self, spellings=spellings)

    @cached_property
    def starts(self) -> np.ndarray:
        """The row at which each sentence begins, (sentences,)."""
        return self.lengths.cumsum() - self.lengths

    @cached_property
    def row_sentences(self) -> np.ndarray:
        """The sentence of each row, (tokens,)."""
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def framed(self, before: tuple[int, ...], after: tuple[int, ...]) -> np.ndarray:
        """Returns the ids of all sentences end to end, each with `before` and `after` around it."""
        added = len(before) + len(after)
        ids = np.empty(len(self.ids) + added * len(self), self.ids.dtype)
        ids[np.arange(len(before), len(before) + len(self.ids)) + added * self.row_sentences] = self.ids[:, 0]
        starts = self.starts + added * np.arange(len(self))
        for place, token in enumerate(before + after):
            ids[starts + place if place < len(before) else starts + self.lengths + place] = token
        return ids

    def take(self, numbers: np.ndarray) -> "Sentences":
        """Returns the sentences with these numbers, in that order."""
        lengths = self.lengths[numbers]
        shifts = self.starts[numbers] - (lengths.cumsum() - lengths)
        return self.regrouped(shifts.repeat(lengths) + np.arange(lengths.sum()), lengths)

    def regrouped(self, rows: np.ndarray | slice, lengths: np.ndarray) -> "Sentences":
        """Returns the tokens in these `rows`, as sentences of these `lengths`."""
        spellings, links = (None if each is None else each[rows] for each in (self.spellings, self.links))
        return Sentences(self.ids[rows], lengths, spellings, links)

    def words(self, number: int) -> list[int]:
        """Returns the ids of one sentence, without factors."""
        start = self.starts[number]
        words: list[int] = self.ids[start : start + self.lengths[number], 0].tolist()
        return words

    def tokens(self, number: int, decode: Callable[[list[int]], list[str]]) -> list[str]:
        """Returns the tokens of one sentence as `decode` gives them, but with the text of each unknown one."""
        texts = () if self.spellings is None else self.spellings[self.starts[number] :][: self.lengths[number]]
        return [text or token for token, text in itertools.zip_longest(decode(self.words(number)), texts)]

    def __len__(self) -> int:
        return len(self.lengths)
