"""Describes a corpus by a few statistics of a sample, which are all that the rules may know of it."""

import itertools
import statistics
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.core.seeds import fixed_sample
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.prepared import open_prepared
from sockeye_lite.tokenization.subwords import WORD_START

_SAMPLE_PAIRS = 5000
_SAMPLE_CHARACTERS = 4000  # of one line
_LONGEST_SHARE = 0.998  # of the lines, which the longest ones do not count among


@dataclass(frozen=True)
class Side:
    """The statistics of the sources or of the targets. A word is whatever stands between spaces."""

    words: float  # in a line, on average
    characters: float  # the same, without spaces
    most_words: int  # in all but the very longest lines
    most_characters: int  # the same, with spaces
    vocabulary: int  # the number of different words
    single_words: float  # the share of the running words that occur only once
    alphabet: int  # the number of different characters
    decomposed_alphabet: int  # the same, with accents and the letters of a Hangul syllable apart
    has_subword_marks: bool  # another program has split it already

    @classmethod
    def of(cls, lines: Sequence[str]) -> "Side":
        words = [line.split() for line in lines]
        counts = Counter(itertools.chain.from_iterable(words))
        alphabet, longest = "".join(set("".join(counts))), int(_LONGEST_SHARE * len(lines))
        return cls(
            words=counts.total() / len(lines),
            characters=statistics.fmean(sum(map(len, line)) for line in words),
            most_words=sorted(map(len, words))[longest],
            most_characters=sorted(map(len, lines))[longest],
            vocabulary=len(counts),
            single_words=sum(count == 1 for count in counts.values()) / counts.total(),
            alphabet=len(alphabet),
            decomposed_alphabet=len(set(unicodedata.normalize("NFD", alphabet))),
            has_subword_marks=sum("@@ " in line or WORD_START in line for line in lines) > len(lines) / 10,
        )


@dataclass(frozen=True)
class Profile:
    pairs: int
    source: Side
    target: Side
    shared_words: float  # the share of the target's words that its source has too
    shared_bigrams: float  # the same for its pairs of adjacent characters
    prepared: Corpus | None = None  # prepared data brings its tokenizers

    @classmethod
    def of_text(cls, text: ParallelText) -> "Profile | None":
        """Reads the whole text. Returns None if it has no pair."""
        pairs, numbers = (pair for chunk in text for pair in zip(*chunk.columns[:2], strict=True)), itertools.count()
        filled = (pair for pair in pairs if all(map(str.strip, pair)))
        sample = fixed_sample((pair for pair, _ in zip(filled, numbers, strict=False)), _SAMPLE_PAIRS, "profile")
        return cls._of_sample(sample, next(numbers)) if sample else None

    @classmethod
    def of_prepared(cls, folders: Sequence[str]) -> "Profile":
        """Takes its sample from the first folder."""
        corpora = [open_prepared(Path(folder)) for folder in folders]
        first, tokenizers = corpora[0], corpora[0].tokenizers
        pairs = first.take(first.draw(min(len(first), _SAMPLE_PAIRS)))
        sample = [
            (tokenizers.decode_source(pairs.source.words(number)), tokenizers.decode_target(pairs.target.words(number)))
            for number in range(len(pairs))
        ]
        return cls._of_sample(sample, sum(map(len, corpora)), first)

    @classmethod
    def _of_sample(cls, sample: Sequence[Sequence[str]], pairs: int, prepared: Corpus | None = None) -> "Profile":
        sources, targets = ([line.strip()[:_SAMPLE_CHARACTERS] for line in side] for side in zip(*sample, strict=True))
        words, bigrams = (_overlap(sources, targets, split) for split in (str.split, _bigrams))
        return cls(pairs, Side.of(sources), Side.of(targets), words, bigrams, prepared)


def _overlap(sources: Sequence[str], targets: Sequence[str], split: Callable[[str], Iterable[Hashable]]) -> float:
    """Returns the share of the targets' parts that their own sources have too."""
    known = (set(split(line)) for line in sources)
    return statistics.fmean(part in parts for parts, line in zip(known, targets, strict=True) for part in split(line))


def _bigrams(line: str) -> Iterable[tuple[str, str]]:
    return itertools.pairwise(f" {line} ")
