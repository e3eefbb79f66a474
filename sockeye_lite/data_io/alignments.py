"""Word alignments in Pharaoh format, and the links between tokens that follow from them.

A target token's links are one int64: the first source token that it is linked to, and below that a bit for this token
and for each of the next 39. A word without a link is linked to the source's </s>, and 0 means that nothing is known.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.files.text import TextChunk, TextFile
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

Link = tuple[int, int]  # a source word and a target word, from 0

_REACH = 40
_LINK = re.compile(r"([0-9]{1,9})-([0-9]{1,9})")


class WordBounds:
    """It works for any tokenizer, since it only counts tokens."""

    def __init__(self, tokenizer: Tokenizer, prefixed: Callable[[Sequence[str]], Sequence[str]] = list) -> None:
        """`prefixed` puts before each line what the model reads there."""
        self._tokenizer, self._prefixed = tokenizer, prefixed
        prefix = prefixed(["."])[0][:-1].strip()
        self._first = tokenizer.prefix_length(prefix) if prefix else 0
        self._count = functools.lru_cache(1 << 16)(lambda word: len(tokenizer.tokenize(word)))

    @classmethod
    def of_both_sides(cls, tokenizers: TokenizerSet) -> tuple["WordBounds", "WordBounds"]:
        return cls(tokenizers.source, tokenizers.prefixed), cls(tokenizers.target)

    def __call__(self, line: str, tokens: int) -> np.ndarray:
        """Returns (words + 1,): the first token of each word, and the end of the last. The line has `tokens` in all."""
        bounds = np.cumsum([self._first, *map(self._count, line.split())])
        if bounds[-1] != tokens:  # a word alone is split otherwise than within a line
            beginnings = self._prefixed([line[: word.end()] for word in re.finditer(r"\S+", line)])
            bounds[1:] = [len(self._tokenizer.tokenize(each)) for each in beginnings]
        return np.asarray(np.maximum.accumulate(bounds).clip(max=tokens))


def pharaoh(links: Iterable[Link]) -> str:
    """Returns the line for one pair, such as `0-0 2-1`."""
    return " ".join(f"{source}-{target}" for source, target in links)


def linked_tokens(links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each single link among `links` (tokens,) its target row and its source position."""
    rows, offsets = (links[:, None] >> np.arange(_REACH) & 1).nonzero()
    return rows, (links[rows] >> _REACH) + offsets


class AlignmentReader:
    """Reads one line for each pair of a text, from files that follow each other."""

    def __init__(self, text: ParallelText, tokenizers: TokenizerSet) -> None:
        files = [TextFile(path, pipes=text.pipes) for path in text.alignment_paths]
        self._name = ", ".join(file.name for file in files)
        self._lines = ((file, number, line) for file in files for number, line in enumerate(file.lines(), 1))
        self._source_bounds, self._target_bounds = WordBounds.of_both_sides(tokenizers)
        self._count = 0

    def links(self, chunk: TextChunk, pairs: Pairs, keep: np.ndarray) -> np.ndarray:
        """Returns the links (tokens,) of those `pairs` that `keep` marks. They are the encoded `chunk`."""
        lines = list(itertools.islice(self._lines, len(pairs)))
        self._count += len(lines)
        if keep[len(lines) :].any():
            raise InputError(
                f"--guided-alignment needs a line for each pair, but {self._name} ends after {self._count:,} lines."
            )
        links: list[int] = []
        for row in np.flatnonzero(keep).tolist():
            file, number, line = lines[row]
            source = self._source_bounds(chunk.columns[0][row], pairs.source.lengths[row]).tolist()
            target = self._target_bounds(chunk.columns[1][row], pairs.target.lengths[row]).tolist()
            try:
                words = _parse(line, len(source) - 1, len(target) - 1)
            except ValueError as error:
                pair = f"line {chunk.line_numbers[row]} of {chunk.origin}"
                raise InputError(f"{file.name}, line {number}, for {pair}: {error}") from None
            links += _token_links(words, source, target, pairs.source.lengths[row], pairs.target.lengths[row])
        return np.array(links, "<i8")

    def finish(self) -> None:
        """Refuses lines that are left over."""
        if any(line.strip() for _, _, line in self._lines):
            raise InputError(
                f"--guided-alignment needs a line for each pair, but {self._name} has more than {self._count:,} lines."
            )


def _parse(line: str, source_words: int, target_words: int) -> list[Link]:
    links = []
    for text in line.split():
        if not (match := _LINK.fullmatch(text)):
            raise ValueError(f"'{text[:30]}' is not a link in Pharaoh format, such as 0-2.")
        links.append((int(match[1]), int(match[2])))
        if links[-1][0] >= source_words or links[-1][1] >= target_words:
            raise ValueError(
                f"the link {text} does not fit {source_words} source and {target_words} target words. "
                "Links are SOURCE-TARGET, and count from 0 the words that whitespace separates."
            )
    return links


def _token_links(
    words: Sequence[Link], source_bounds: list[int], target_bounds: list[int], source_length: int, target_length: int
) -> list[int]:
    """Links each token of a target word to all tokens of its source words."""
    masks = [0] * (len(target_bounds) - 1)
    for source, target in words:
        masks[target] |= (1 << source_bounds[source + 1]) - (1 << source_bounds[source])
    links = [0] * target_length
    for mask, (start, end) in zip(masks, itertools.pairwise(target_bounds), strict=True) if words else ():
        mask = mask or 1 << int(source_length)
        first = (mask & -mask).bit_length() - 1
        links[start:end] = [first << _REACH | (mask >> first) % (1 << _REACH)] * (end - start)
    return links
