"""The inline syntax of Markdown: code, links, images and emphasis, by the rules of CommonMark."""

from collections import defaultdict
from collections.abc import Iterator

import regex

Range = tuple[int, int]  # a start and an end

_BACKTICKS = regex.compile(r"(?<!\\)`++")
_DESTINATION = r"""\((?:<[^<>]*+>|(?:[^\s()]|\([^\s()]*+\))*+)(?:\s++(?:"[^"]*+"|'[^']*+'))?\)"""
_DELIMITER = regex.compile(rf"\\.|!?\[|\](?:{_DESTINATION}|\[[^\[\]]*+\])?|\*++|_++|~~")
_MAX_EMPHASIS = 3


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
