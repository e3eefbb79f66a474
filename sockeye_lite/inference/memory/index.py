"""Finds the texts that are nearest to a given one. SQLite's full-text index proposes, and RapidFuzz decides."""

import itertools
import math
import re
import sqlite3
import threading
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import regex
from rapidfuzz import fuzz, process

from sockeye_lite.inference.text.glossary import UNSPACED

# A word's first letters stand for all its forms. In a script without spaces, each two characters do.
_STEM = re.compile(r"([^\W_]{1,5})[^\W_]*")
_UNSPACED_PAIR = regex.compile(f"[{UNSPACED}]{{2}}")
_CANDIDATES = 200  # for each look-up, however many texts there are
_COMMON_STEMS, _COMPARED = 4, 16


class Neighbour(NamedTuple):
    text: str
    similarity: float  # the share of both texts' characters that they have in common, in order and in any case
    relevance: float  # the mean of that and the share of their words. Any two sentences share half their characters


class Index:
    """Any number of threads may use it at once."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._counts: Counter[str] = Counter()  # of the texts that have a stem
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(stems, content='', detail=none, columnsize=0, tokenize=ascii)"
        )

    def add(self, texts: Sequence[str]) -> None:
        stems = [" ".join(_stems(text)) for text in texts]
        with self._lock, self._database:
            rows = enumerate(stems, len(self._texts))
            self._database.executemany("INSERT INTO texts(rowid, stems) VALUES (?, ?)", rows)
            self._counts.update(itertools.chain.from_iterable(map(str.split, stems)))
            self._texts += texts

    def nearest(self, text: str, count: int, least: float) -> list[Neighbour]:
        """Returns up to `count` texts whose relevance is above `least`, with the most relevant and the latest first."""
        stems = _stems(text)
        with self._lock:
            numbers = {number for query in self._queries(stems) for (number,) in self._search(query)}
        candidates = [self._texts[number] for number in sorted(numbers, reverse=True)]
        alike = process.extract(
            text, candidates, scorer=fuzz.ratio, processor=str.lower, limit=_COMPARED, score_cutoff=100 * least
        )
        own, found = self._weight(stems), {}
        for other, score, _ in alike:
            shared = stems & (others := _stems(other))
            relevance = (score / 100 + 2 * self._weight(shared) / (own + self._weight(others))) / 2
            if relevance > least:
                found[Neighbour(other, score / 100, relevance)] = shared
        chosen: list[Neighbour] = []
        missing: set[str] = set()
        while found and len(chosen) < count:  # a further text should have words that those before it lack
            chosen.append(max(found, key=lambda each: each.relevance + self._weight(found[each] & missing) / own))
            missing = (missing if chosen[1:] else stems) - found.pop(chosen[-1])
        return chosen

    def _weight(self, stems: set[str]) -> float:
        """The rarer a stem, the more it weighs."""
        return math.fsum(math.log(1 + len(self._texts) / self._counts.get(stem, 1)) for stem in stems)

    def _queries(self, own: set[str]) -> list[str]:
        """Asks for any of a text's rare stems, and for several at once of those that are too common for that."""
        stems = sorted((self._counts[stem], f'"{stem}"') for stem in own if stem in self._counts)
        rare = sum(total <= _CANDIDATES for total in itertools.accumulate(count for count, _ in stems))
        common = [stem for _, stem in stems[rare:][: max(0, _COMMON_STEMS - rare)]]
        all_but_one = [" AND ".join(each) for each in itertools.combinations(common, max(1, len(common) - 1))]
        queries = [" OR ".join(stem for _, stem in stems[:rare]), " AND ".join(common), " OR ".join(all_but_one)]
        return list(dict.fromkeys(filter(None, queries)))

    def _search(self, query: str) -> sqlite3.Cursor:
        return self._database.execute("SELECT rowid FROM texts(?) LIMIT ?", (query, _CANDIDATES))


def _stems(text: str) -> set[str]:
    stems = set(_STEM.findall(text.lower()))
    if not text.isascii():
        stems.update(_UNSPACED_PAIR.findall(text, overlapped=True))
    return stems
