"""Vocabularies: tokens and their ids."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.tokenization.normalization import normalize
from sockeye_lite.tokenization.sentences import Sentences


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
