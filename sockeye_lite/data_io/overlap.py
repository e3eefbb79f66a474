"""Finds the pairs of a corpus that equal one of a few other pairs, such as those for validation."""

import zlib

import numpy as np

from sockeye_lite.data_io.corpus import BLOCK_PAIRS, Corpus
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.tokenization.sentences import Sentences

_BLOCKS_AT_ONCE = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)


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
