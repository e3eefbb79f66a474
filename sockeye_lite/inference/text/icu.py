"""The arguments of ICU and Java messages that choose among texts: plural, selectordinal, select and choice."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

_BRACE = regex.compile(r"''|'[{}#|][^']*+'|(?P<brace>[{}])")  # apostrophes quote syntax
_HEAD = regex.compile(
    r"\{\s*+[\w.-]++\s*+,\s*+(?P<type>plural|selectordinal|select|choice)\s*+,(?:\s*+offset:\s*+\d++)?"
)
_SELECTOR = regex.compile(r"\s*+(?P<name>=?[\w.-]++)\s*+(?=\{)")
_LIMIT = regex.compile(r"\s*+-?[\d.\u221e]++\s*+[#<\u2264]")
_CHOICE_END = regex.compile(r"'[{}#|][^']*+'|(?P<stop>[{|])")
_SPACES = regex.compile(r"\s*")


@dataclass(frozen=True)
class Branch:
    """One of the texts that an argument chooses among. It may have arguments of its own."""

    start: int
    end: int
    count: str | None  # a number that suits its grammar, if # stands for one in it


@dataclass(frozen=True)
class Argument:
    start: int
    end: int
    branches: list[Branch]
    is_java: bool  # where every apostrophe is syntax, and | ends a branch


def find_arguments(text: str) -> Iterator[Argument]:
    """Yields the outermost arguments that choose among texts."""
    if not _HEAD.search(text):
        return
    closing, done = _pair_braces(text), 0
    for start in sorted(closing):
        if start >= done and (head := _HEAD.match(text, start)):
            is_java = head["type"] == "choice"
            parse = _choices if is_java else _selections
            if branches := parse(text, head, closing):
                done = closing[start] + 1
                yield Argument(start, done, branches, is_java)


def _pair_braces(text: str) -> dict[int, int]:
    closing, opened = {}, []
    for match in _BRACE.finditer(text):
        if match["brace"] == "{":
            opened.append(match.start())
        elif match["brace"] and opened:
            closing[opened.pop()] = match.start()
    return closing


def _selections(text: str, head: regex.Match, closing: dict[int, int]) -> list[Branch]:
    """Reads `one {...} other {...}`. Anything else gives no branches."""
    branches, place, end = [], head.end(), closing[head.start()]
    while (selector := _SELECTOR.match(text, place, end)) and selector.end() in closing:
        count = None if head["type"] == "select" else "1" if selector["name"] in ("one", "=1") else ""
        place = closing[selector.end()] + 1
        branches.append(Branch(selector.end() + 1, place - 1, count))
    return branches if _SPACES.fullmatch(text, place, end) else []


def _choices(text: str, head: regex.Match, closing: dict[int, int]) -> list[Branch]:
    """Reads `0#none|1#one|1<many`. Anything else gives no branches."""
    branches, place, end = [], head.end(), closing[head.start()]
    while place <= end and (limit := _LIMIT.match(text, place, end)):
        place = limit.end()
        while (found := _CHOICE_END.search(text, place, end)) and found["stop"] != "|":
            place = closing.get(found.start(), found.end())
        place = found.start() if found else end
        branches.append(Branch(limit.end(), place, None))
        place += 1
    return branches if place > end else []


def unquoted(text: str) -> str:
    """Returns a message's text with each doubled apostrophe as the one that it stands for."""
    return text.replace("''", "'")


def quoted(text: str, following: str, everywhere: bool) -> str:
    """Doubles the apostrophes of a translation's text: all, or those that would quote the syntax after them."""
    before = "" if everywhere else r"(?=[{}#|'])"
    return str(regex.sub(rf"'[{{}}#|]+'(*SKIP)(*FAIL)|'{before}", "''", text + following[0])[:-1])
