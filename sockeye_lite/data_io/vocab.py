"""Vocabularies: tokens and their ids."""

import json
from collections.abc import Iterable, Mapping, Sequence

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.text import normalize

# Written in the text, a control symbol is a word like any other. Its entry has a space, which no other token has.
_LITERALS = {symbol: symbol + " " for symbol in (C.PAD_SYMBOL, C.BOS_SYMBOL, C.EOS_SYMBOL)}


class Vocab:
    def __init__(self, entries: Sequence[str]) -> None:
        """`entries` are in the order of their ids, the four special symbols first."""
        self.entries = list(entries)
        self._texts = [entry.rstrip(" ") for entry in entries]
        ordinary = list(enumerate(self._texts))[len(C.SPECIAL_SYMBOLS) :]
        # Other programs' vocabularies may hold decomposed accents, which our reader composes.
        self._ids = {normalize(text): number for number, text in ordinary} | {text: number for number, text in ordinary}

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], limit: int = 0, min_count: int = 1) -> "Vocab":
        return cls(C.SPECIAL_SYMBOLS).extended(counts, limit, min_count)

    def extended(self, counts: Mapping[str, int], limit: int = 0, min_count: int = 1) -> "Vocab":
        """Appends up to `limit` new tokens (0: all), in Sockeye's order: by count, then in reverse string order."""
        new = [
            (count, token)
            for token, count in counts.items()
            if count >= min_count and token not in self._ids and token != C.UNK_SYMBOL
        ]
        chosen = sorted(new, reverse=True)[: limit or None]
        return Vocab([*self.entries, *(_LITERALS.get(token, token) for _, token in chosen)])

    @classmethod
    def from_json(cls, content: bytes, origin: str) -> "Vocab":
        entries = entries_of_json(content, origin)
        if tuple(entries[: len(C.SPECIAL_SYMBOLS)]) != C.SPECIAL_SYMBOLS:
            raise InputError(f"{origin} must give the ids 0 to 3 to {', '.join(C.SPECIAL_SYMBOLS)}.")
        return cls(entries)

    def to_json(self) -> bytes:
        ids = {entry: number for number, entry in enumerate(self.entries)}
        return json.dumps(ids, ensure_ascii=False, indent=0).encode() + b"\n"

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._ids.get(token, C.UNK_ID) for token in tokens]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self._texts[number] for number in ids]

    def __len__(self) -> int:
        return len(self.entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocab) and self.entries == other.entries


def entries_of_json(content: bytes, origin: str) -> list[str]:
    """The tokens of a token-to-id object, in the order of their ids."""
    try:
        ids = json.loads(content)
        "".join(ids).encode()  # lone surrogates could never be written again
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{origin} is not a JSON vocabulary: {error}.") from None
    numbered = isinstance(ids, dict) and all(type(number) is int for number in ids.values())
    if not numbered or sorted(ids.values()) != list(range(len(ids))):
        raise InputError(f"{origin} must map each token to its own id, counting from 0 without gaps.")
    return sorted(ids, key=ids.__getitem__)
