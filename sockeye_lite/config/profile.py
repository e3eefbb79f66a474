"""Describes a corpus by a few statistics of a sample, which are all that the rules may know of it."""

import itertools
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sockeye_lite.core.seeds import fixed_sample
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.edits import word_pairs
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.tokenization.letters import have_features, split_features
from sockeye_lite.tokenization.sentences import normalize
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
    has_features: bool  # such as <PST>, which the other statistics leave out
    kept_letters: float  # the share of the source's letters that its target has in the same order
    is_monotonic: bool  # a target is written from left to right along its source
    is_word_by_word: bool  # the pairs are sentences, whose words are rewritten without regard to each other
    turns_marks: bool  # Unicode normalisation would write the targets' accents in another order
    prepared: Corpus | None = None  # prepared data brings its tokenizers

    @classmethod
    def of_text(cls, text: ParallelText) -> "Profile | None":
        """Reads the whole text. Returns None if it has no pair."""
        pairs, numbers = (
            (pair for chunk in text.verbatim_if(True) for pair in zip(*chunk.columns[:2], strict=True)),
            itertools.count(),
        )
        filled = (pair for pair in pairs if all(map(str.strip, pair)))
        sample = fixed_sample((pair for pair, _ in zip(filled, numbers, strict=False)), _SAMPLE_PAIRS, "profile")
        return cls._of_sample(sample, next(numbers)) if sample else None

    @classmethod
    def of_corpora(cls, corpora: Sequence[Corpus]) -> "Profile":
        """Takes its sample from the first."""
        first, tokenizers = corpora[0], corpora[0].tokenizers
        pairs = first.take(first.draw(min(len(first), _SAMPLE_PAIRS)))
        sample = [
            (tokenizers.decode_source(pairs.source.words(number)), tokenizers.decode_target(pairs.target.words(number)))
            for number in range(len(pairs))
        ]
        return cls._of_sample(sample, sum(map(len, corpora)), first)

    @classmethod
    def _of_sample(cls, sample: Sequence[Sequence[str]], pairs: int, prepared: Corpus | None = None) -> "Profile":
        written = [[line.strip()[:_SAMPLE_CHARACTERS] for line in side] for side in zip(*sample, strict=True)]
        sources, targets = (list(map(normalize, side)) for side in written)
        changed = [Counter(old) == Counter(new) for old, new in zip(written[1], targets, strict=True) if old != new]
        if has_features := have_features(sources):
            sources = [split_features(line, bare=True)[0] or line for line in sources]
        kept = statistics.fmean(map(_kept_letters, sources, targets))
        return cls(
            *(pairs, Side.of(sources), Side.of(targets), _shared_words(sources, targets), has_features, kept),
            is_monotonic=kept > 0.5 or _ends_agree(sources, targets),
            is_word_by_word=_is_word_by_word(sources, targets),
            turns_marks=len(changed) > 0.02 * len(targets) and all(changed),
            prepared=prepared,
        )


def _kept_letters(source: str, target: str) -> float:
    from rapidfuzz.distance import LCSseq

    read, written = (unicodedata.normalize("NFD", "".join(line.split())) for line in (source, target))
    return LCSseq.similarity(read, written) / max(1, len(read))


def _ends_agree(sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Says whether each end of a source tells how the same end of its target is written, in whatever script."""

    def told(end: int) -> float:
        """Returns how much likelier two targets agree there if their sources do, from 0 to 1."""
        both = Counter(
            (source[end], target[end]) for source, target in zip(sources, targets, strict=True) if source and target
        )
        read, written = (Counter(pair[side] for pair in both.elements()) for side in (0, 1))
        agree, sources_agree, targets_agree = (
            sum(n * (n - 1) for n in each.values()) for each in (both, read, written)
        )
        chance = targets_agree / max(1, both.total() * (both.total() - 1))
        return (agree / max(1, sources_agree) - chance) / max(0.01, 1 - chance)

    return max(told(0), told(-1)) > 0.3


def _is_word_by_word(sources: Sequence[str], targets: Sequence[str]) -> bool:
    split = list(filter(None, map(word_pairs, sources, targets)))
    if len(split) < 0.95 * len(sources) or sum(map(len, split)) < 3 * len(split):
        return False
    outputs: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for word, output in itertools.chain.from_iterable(split):
        outputs[word][output] += 1
    # Where context decides, as in correcting grammar, a word's usual output is little better than the word itself.
    repeated = {word: counts for word, counts in outputs.items() if counts.total() > 1}
    unusual = sum(counts.total() - max(counts.values()) for counts in repeated.values())
    changed = sum(counts.total() - counts[word] for word, counts in repeated.items())
    words, usual = list(outputs), [counts.most_common(1)[0][0] for counts in outputs.values()]
    is_spelled = statistics.fmean(map(_kept_letters, words, usual)) > 0.5 or _ends_agree(words, usual)
    return unusual < 0.15 * changed and is_spelled and statistics.fmean(map(len, words)) > 3


def _shared_words(sources: Sequence[str], targets: Sequence[str]) -> float:
    known = (set(line.split()) for line in sources)
    return statistics.fmean(word in words for words, line in zip(known, targets, strict=True) for word in line.split())
