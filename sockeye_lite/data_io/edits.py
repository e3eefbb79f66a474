"""How the targets of a corpus come about from their sources: word by word, or only by insertions."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.files.text import TextChunk

_FEWEST_PAIRS = 200  # fewer may obey a rule by chance
_FEWEST_INSERTIONS = 20  # if a token was inserted less often, others may have been missed


def inserted_tokens(corpus: Corpus) -> tuple[int, ...] | None:
    """Returns None unless every target keeps all letters of its source, in their order.

    Otherwise it returns the ids of the tokens that they add, or nothing if those seem to be an open set.
    """
    source, target = corpus.tokenizers.source, corpus.tokenizers.target
    copies, features = target.vocab.encode(source.vocab.decode(range(len(source.vocab)))), {*source.feature_ids}
    added = Counter[int]()
    for pairs in map(corpus.block, range(corpus.blocks)):
        for number in range(len(pairs)):
            letters = [copies[each] for each in pairs.source.words(number) if each not in features]
            written = pairs.target.words(number)
            remaining = iter(written)
            if not all(letter in remaining for letter in letters):
                return None
            added += Counter(written) - Counter(letters)
    if len(corpus) < _FEWEST_PAIRS:
        return None
    return tuple(sorted(added)) if min(added.values(), default=0) >= _FEWEST_INSERTIONS else ()


def word_pairs(source: str, target: str) -> list[tuple[str, str]] | None:
    """Returns each word of a source with its part of the target, or None if the target does not show those parts."""
    from rapidfuzz.distance import Levenshtein

    words, parts = source.split(), target.split()
    if len(words) != len(parts):
        source, target, cuts = " ".join(words), " ".join(parts), []
        for block in Levenshtein.opcodes(source, target):
            if block.tag == "equal":
                places = range(block.src_start, block.src_end)
                cuts += [place + block.dest_start - block.src_start for place in places if source[place] == " "]
        parts = [target[start + 1 : end] for start, end in itertools.pairwise([-1, *cuts, len(target)])]
    return list(zip(words, parts, strict=True)) if len(words) == len(parts) and all(parts) else None


def split_into_words(chunks: Iterable[TextChunk]) -> Iterator[TextChunk]:
    """Yields a row for each word, with the number of its line. A line that cannot be split stays whole.

    Of a pair that repeats, only the 1st, 4th, 16th and so on are kept: new words are like the rare ones.
    """
    seen = Counter[tuple[str, str]]()
    for chunk in chunks:
        numbers, pairs = [], []
        for number, source, target in zip(chunk.line_numbers, *chunk.columns, strict=True):
            for pair in word_pairs(source, target) or [(source, target)]:
                seen[pair] += 1
                if seen[pair] == 4 ** (seen[pair].bit_length() // 2):
                    numbers.append(number)
                    pairs.append(pair)
        if pairs:
            yield dataclasses.replace(chunk, line_numbers=numbers, columns=list(map(list, zip(*pairs, strict=True))))
