"""Finds the row of column titles in a table, and the columns that it calls source and target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

SEARCHED_ROWS = 10

_KNOWN_TITLE = re.compile(
    r"(source|src|target|trg|tgt|input|output|text|sentence|translation|reference|original|word|spelling|graphemes?"
    r"|phonemes?|pronunciation|transliteration|english|german|french|spanish|italian|chinese|japanese|russian|arabic"
    r"|deutsch)([ _-]?(text|sentence|lang|language|\d))?"
)
_LANGUAGE_CODE = re.compile("ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ru|sv|tr|uk|zh")
# Titles of the source and of the target column. The first pair is unlikely to be a pair of the corpus itself.
_PLAIN_SIDES = ("(source|src)([ _-]?(text|sentence))?", "(target|trg|tgt)([ _-]?(text|sentence))?")
_OTHER_SIDES = (
    "(source|src|input|original)([ _-]?(text|sentence|lang|language))?",
    "(target|trg|tgt|output|translation|reference)([ _-]?(text|sentence|lang|language))?",
)


@dataclass(frozen=True)
class Header:
    row: int  # counted from 0
    width: int
    sides: tuple[int, int] | None  # the columns titled as source and target, counted from 1


def find_header(lines: Sequence[str], columns: Sequence[int], *, certain: bool) -> Header | None:
    """Returns the header among a table's first lines. Unless it is `certain` to exist, its titles must be well known.

    A caption above it fills only the first cell. Fuller rows are passed only for the titles "source" and "target".
    """
    rows = [[cell.strip().strip('"').strip().lower() for cell in line.split("\t")] for line in lines]
    first = next((number for number, row in enumerate(rows) if any(row[1:])), None)
    if first is None:
        return None
    titles = rows[first]
    sides = _sides(titles, _PLAIN_SIDES) or _sides(titles, _OTHER_SIDES)
    if sides or _are_known(titles, columns):
        return Header(first, len(titles), sides)
    for number, row in enumerate(rows[first : first + SEARCHED_ROWS], first):
        if sides := _sides(row, _PLAIN_SIDES):
            return Header(number, len(row), sides)
    return Header(first, len(titles), None) if certain else None


def _sides(titles: list[str], patterns: tuple[str, str]) -> tuple[int, int] | None:
    source, target = ([n for n, title in enumerate(titles, 1) if re.fullmatch(each, title)] for each in patterns)
    return (source[0], target[0]) if len(source) == len(target) == 1 else None


def _are_known(titles: list[str], columns: Sequence[int]) -> bool:
    """Says whether two or more different titles are of one known kind, and among them those of `columns`."""
    for kind in (_LANGUAGE_CODE, _KNOWN_TITLE):
        known = {number: title for number, title in enumerate(titles, 1) if kind.fullmatch(title)}
        if known.keys() >= set(columns) and len(set(known.values())) > 1:
            return True
    return False
