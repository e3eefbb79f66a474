"""A vocabulary that grows and counts while a corpus is read, so that one pass over the text is enough."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.vocab import Vocab

# All that `str.split` splits at, but the space and the line feed.
_OTHER_SPACES = [character for character in map(chr, range(0x3001)) if character.isspace() and character not in " \n"]

_KEY_BYTES = 32
_CACHE_BITS = 18
# By length: 0xff after a token's end. UTF-8 never holds that byte, so equal keys mean equal tokens.
_FILLERS = (np.uint8(0xFF) * (np.arange(_KEY_BYTES) >= np.arange(_KEY_BYTES + 1)[:, None])).view(np.uint64)
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)


class CountingVocab(Vocab):
    """Gives each new token the next id. These ids are provisional: `final_ids` maps them to a finished vocabulary's."""

    def __init__(self) -> None:
        super().__init__()
        self._provisional: dict[str, int] = defaultdict(itertools.count().__next__)
        self._counts = np.zeros(0, np.int64)
        self._cached_keys = np.tile(_FILLERS[0], (1 << _CACHE_BITS, 1))
        self._cached_ids = np.zeros(1 << _CACHE_BITS, "<i4")

    def count(self, ids: np.ndarray) -> None:
        """Adds one occurrence for each of these provisional ids."""
        if len(self._provisional) > len(self._counts):
            self._counts = np.pad(self._counts, (0, 2 * len(self._provisional) - len(self._counts)))
        np.add.at(self._counts, ids, 1)

    def counts(self) -> Counter[str]:
        """Returns each token's count, in the order of the provisional ids."""
        return Counter(dict(zip(self._provisional, self._counts.tolist(), strict=False)))

    def final_ids(self, vocab: Vocab) -> np.ndarray:
        """Returns the id in `vocab` for each provisional id."""
        return np.array(vocab.encode(self._provisional), "<i4")

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return list(map(self._provisional.__getitem__, tokens))

    def encode_words(self, lines: Sequence[str]) -> Sentences:
        """Does what `Vocab.encode_words` does, but in NumPy, without making a Python string of each word."""
        text = "\n".join(["", *lines, " " * _KEY_BYTES])
        for space in _OTHER_SPACES:
            text = text.replace(space, " ")
        content = text.encode(errors="surrogatepass")
        codes = np.frombuffer(content, np.uint8)
        line_feeds = codes == ord("\n")
        gaps = line_feeds | (codes == ord(" "))
        starts, ends = (np.flatnonzero(gaps[1:] != gaps[:-1]) + 1).reshape(-1, 2).T
        lengths = np.diff(starts.searchsorted(np.flatnonzero(line_feeds))).astype("<i4")
        if len(lengths) > len(lines):  # rare, and too slow to prevent for every line
            return self.encode_words([line.replace("\n", " ") for line in lines])
        return Sentences(self._look_up(content, starts, ends)[:, None], lengths)

    def _look_up(self, content: bytes, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns the ids of these spans of `content`. A hashed cache of short words answers nearly all of them."""
        windows: np.ndarray = np.ndarray(len(content) - _KEY_BYTES, f"V{_KEY_BYTES}", content, strides=(1,))
        keys = windows[starts].view(np.uint64).reshape(-1, len(_MULTIPLIERS))
        keys |= _FILLERS.take(ends - starts, axis=0, mode="clip")
        slots = (keys @ _MULTIPLIERS >> np.uint64(64 - _CACHE_BITS)).astype(np.intp)
        ids = self._cached_ids[slots]
        differs = (self._cached_keys.take(slots, axis=0) != keys).view(np.uint32)[:, 0] != 0  # four booleans at once

        missed = np.flatnonzero(differs | (ends - starts >= _KEY_BYTES))
        ids[missed] = self.encode(
            content[start:end].decode(errors="surrogatepass")
            for start, end in zip(starts[missed].tolist(), ends[missed].tolist(), strict=True)
        )
        kept = missed[np.unique(slots[missed], return_index=True)[1]]
        self._cached_keys[slots[kept]], self._cached_ids[slots[kept]] = keys[kept], ids[kept]
        return ids
