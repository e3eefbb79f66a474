"""Parses the syntax of software strings: accelerator marks, ICU and Java messages, and inline Markdown."""

from collections import defaultdict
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

Range = tuple[int, int]  # a start and an end

_BACKTICKS = regex.compile(r"(?<!\\)`++")
_DESTINATION = r"""\((?:<[^<>]*+>|(?:[^\s()]|\([^\s()]*+\))*+)(?:\s++(?:"[^"]*+"|'[^']*+'))?\)"""
_DELIMITER = regex.compile(rf"\\.|!?\[|\](?:{_DESTINATION}|\[[^\[\]]*+\])?|\*++|_++|~~")
_MAX_EMPHASIS = 3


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


def find_code(text: str) -> Iterator[Range]:
    """Yields each run of backticks with the text up to the next run of its length.

    Old manuals quote `like this', so a run that begins a word ends nothing.
    """
    runs = [each.span() for each in _BACKTICKS.finditer(text)]
    following: dict[int, int] = {}  # where the next run of the same length ends, by a run's start
    last: dict[int, int] = {}  # the start of the latest run, by its length
    for start, end in runs:
        begins_word = text[start - 1 : start].isspace() and text[end : end + 1].strip(" .,;:!?)")
        if end - start in last and not begins_word:
            following[last[end - start]] = end
        last[end - start] = start
    done = 0
    for start, _ in runs:
        if start >= done and start in following:
            done = following[start]
            yield start, done


def find_pairs(text: str) -> Iterator[tuple[Range, Range]]:
    """Yields what opens and what closes each link and each emphasis. A link's target belongs to what closes it."""
    opened: list[regex.Match] = []
    depths: defaultdict[str, list[int]] = defaultdict(list)  # where in `opened` each delimiter is
    for match in _DELIMITER.finditer(text):
        mark = "[" if match[0][0] in "![]" else match[0]
        opens, closes = _flanks(match)
        if closes and depths[mark]:
            first, depth = opened[depths[mark][-1]], depths[mark][-1]
            del opened[depth:]
            for each in depths.values():
                while each and each[-1] >= depth:
                    each.pop()
            if match[0] != "]" and first.end() < match.start() and not _is_index(first, match):
                yield first.span(), match.span()
        elif opens:
            depths[mark].append(len(opened))
            opened.append(match)


def _flanks(match: regex.Match) -> tuple[bool, bool]:
    """Says whether a delimiter can open, and whether it can close. Emphasis inside a word is taken for a name."""
    mark, text = match[0], match.string
    if mark[0] in "![]":
        return mark[-1] == "[", mark[0] == "]"
    if mark[0] == "\\" or len(mark) > _MAX_EMPHASIS:
        return False, False
    before, after = text[match.start() - 1 : match.start()] or " ", text[match.end() : match.end() + 1] or " "
    opens = not after.isspace() and not _is_in_word(before) and after != "."  # not *.txt
    return opens, not before.isspace() and not _is_in_word(after)


def _is_in_word(character: str) -> bool:
    return character.isdecimal() or character.lower() != character.upper()


def _is_index(first: regex.Match, last: regex.Match) -> bool:
    """Says whether the delimiters are those of code, as in table[i](x) or __init__."""
    text = first.string
    if first[0] == "__":
        return bool(text[first.end() : last.start()].islower() and text[first.end() : last.start()].isidentifier())
    return first[0] == "[" and _is_in_word(text[first.start() - 1 : first.start()])
