"""Masks: single characters that stand for a document's markup while a model translates the text around it."""

import itertools
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from sockeye_lite.core.errors import InputError

Role = Literal["opens", "closes", "mark", "word"]  # a word stands for text, such as a name that is filled in later

_FIRST = 0x100000  # the last plane of Unicode, which is for private use
_ROLES: tuple[Role, ...] = get_args(Role)
MAX_CODES = 16_000
MASK = re.compile("([\U00100000-\U0010fffd])")


class Code(NamedTuple):
    """Markup inside a text, which is copied as it is."""

    markup: str
    role: Role


def mask(parts: Iterable[str | Code]) -> tuple[str, dict[str, str]]:
    """Returns the text with a mask for each code, and the markup by its mask."""
    pieces, markups, numbers = [], {}, itertools.count()
    opened: list[int] = []
    for part in itertools.chain.from_iterable(map(_with_own_masks, parts)):
        if isinstance(part, Code):
            number = opened.pop() if part.role == "closes" and opened else next(numbers)
            opened += [number] * (part.role == "opens")
            if number >= MAX_CODES:
                raise InputError(f"A text has more than {MAX_CODES:,} pieces of inline markup, which is the limit.")
            character = chr(_FIRST + len(_ROLES) * number + _ROLES.index(part.role))
            markups[character], part = part.markup, character
        pieces.append(part)
    return "".join(pieces), markups


def read_mask(character: str) -> tuple[int, Role]:
    """Returns a mask's number, which it shares with its partner, and its role."""
    number, role = divmod(ord(character) - _FIRST, len(_ROLES))
    return number, _ROLES[role]


def _with_own_masks(part: str | Code) -> list[str | Code]:
    """Makes a code of each character of a text that looks like a mask."""
    if isinstance(part, Code):
        return [part]
    return [Code(each, "mark") if index % 2 else each for index, each in enumerate(MASK.split(part))]
