"""Vocabularies: tokens and their ids. One kind grows and counts while a corpus is read."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.sentences import Sentences, normalize

# All that `str.split` splits at, but the space and the line feed.
_OTHER_SPACES = [character for character in map(chr, range(0x3001)) if character.isspace() and character not in " \n"]

_KEY_BYTES = 32
_CACHE_BITS = 18
# By length: 0xff after a token's end. UTF-8 never holds that byte, so equal keys mean equal tokens.
_FILLERS = (np.uint8(0xFF) * (np.arange(_KEY_BYTES) >= np.arange(_KEY_BYTES + 1)[:, None])).view(np.uint64)
_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)


class SpecialIds(NamedTuple):
    """The ids of a vocabulary's special tokens. `bos` is the decoder's first input, and `eos` ends a sentence."""

    pad: int = C.PAD_ID
    unk: int = C.UNK_ID
    bos: int = C.BOS_ID
    eos: int = C.EOS_ID

    @property
    def never_generated(self) -> list[int]:
        """The ids that no output may hold. Some models begin with the id that also ends a sentence."""
        return sorted({self.pad, self.bos} - {self.eos})

    @property
    def has_start_token(self) -> bool:
        """False for Marian, which starts from zeros and pads with a mask. `eos` then stands in for both."""
        return not self.pad == self.bos == self.eos


DEFAULT_SPECIAL_IDS = SpecialIds()


class Vocab:
    """Maps tokens to ids and back.

    A special token that is written in the text is an ordinary word. Its own entry then ends in a space.
    """

    def __init__(self, entries: Sequence[str] = C.SPECIAL_SYMBOLS, special: SpecialIds = DEFAULT_SPECIAL_IDS) -> None:
        """`entries` are the tokens in the order of their ids."""
        self.entries = list(entries)
        self.special = special
        self._special_tokens = {entries[number] for number in special}
        self._texts = [
            entry[:-1] if entry[:-1] in self._special_tokens and entry[-1] == " " else entry for entry in entries
        ]
        ordinary = [(number, text) for number, text in enumerate(self._texts) if number not in special]
        # Other programs' vocabularies may hold decomposed accents, which our reader composes.
        self._ids = {normalize(text): number for number, text in ordinary} | {text: number for number, text in ordinary}

    @property
    def ids(self) -> Mapping[str, int]:
        """The id of each token that a text can hold."""
        return self._ids

    @property
    def unk_token(self) -> str:
        return self.entries[self.special.unk]

    def extended(self, counts: Mapping[str, int], limit: int = 0, min_count: int = 1) -> "Vocab":
        """Appends up to `limit` new tokens (0: all), in Sockeye's order: by count, then in reverse string order."""
        new = [
            (count, token)
            for token, count in counts.items()
            if count >= min_count and token not in self._ids and token != self.unk_token
        ]
        chosen = [token for _, token in sorted(new, reverse=True)[: limit or None]]
        return Vocab(
            [*self.entries, *(token + " " * (token in self._special_tokens) for token in chosen)], self.special
        )

    @classmethod
    def from_json(cls, content: bytes, origin: str, special: SpecialIds = DEFAULT_SPECIAL_IDS) -> "Vocab":
        """Reads a JSON object that maps each token to its id. `origin` names it in messages."""
        entries = entries_of_json(content, origin)
        if special == DEFAULT_SPECIAL_IDS and tuple(entries[: len(special)]) != C.SPECIAL_SYMBOLS:
            raise InputError(f"{origin} must give the ids 0 to 3 to {', '.join(C.SPECIAL_SYMBOLS)}.")
        if not all(0 <= number < len(entries) for number in special):
            raise InputError(f"{origin} has too few entries to hold the special ids {tuple(special)}.")
        return cls(entries, special)

    def to_json(self) -> bytes:
        ids = {entry: number for number, entry in enumerate(self.entries)}
        return json.dumps(ids, ensure_ascii=False, indent=0).encode() + b"\n"

    def encode(self, tokens: Iterable[str]) -> list[int]:
        unk = self.special.unk
        return [self._ids.get(token, unk) for token in tokens]

    def encode_words(self, lines: Sequence[str]) -> Sentences:
        """Splits lines at whitespace and encodes their words."""
        return Sentences.from_lists([self.encode(line.split()) for line in lines])

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self._texts[number] for number in ids]

    def __len__(self) -> int:
        return len(self.entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and (self.entries, self.special) == (other.entries, other.special)


def entries_of_json(content: bytes, origin: str) -> list[str]:
    """Returns the tokens of a token-to-id object, in the order of their ids."""
    try:
        ids = json.loads(content)
        "".join(ids).encode()  # lone surrogates could never be written again
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{origin} is not a JSON vocabulary: {error}.") from None
    for token, number in ids.items() if isinstance(ids, dict) else ():
        if type(number) is not int:
            raise InputError(f"{origin}: the id of '{token}' is {json.dumps(number)[:40]}, not a plain whole number.")
    if not isinstance(ids, dict) or sorted(ids.values()) != list(range(len(ids))):
        raise InputError(f"{origin} must map each token to its own id, counting from 0 without gaps.")
    return sorted(ids, key=ids.__getitem__)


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
