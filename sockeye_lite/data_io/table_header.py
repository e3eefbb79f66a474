"""Finds the row of column titles in a table, and the columns that it calls source and target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sockeye_lite.tokenization.languages import language_of_title, matches, parse_language

SEARCHED_ROWS = 10

_KNOWN_TITLE = re.compile(
    r"(source|src|target|trg|tgt|input|output|text|sentence|translation|reference|original|word|spelling|graphemes?"
    r"|phonemes?|pronunciation|transliteration|english|german|french|spanish|italian|chinese|japanese|russian|arabic"
    r"|deutsch)([ _-]?(text|sentence|lang|language|\d))?"
)
# These codes make a header even above a list of words.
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
    languages: dict[int, str]  # the code of each column that is titled with a language


def find_header(
    lines: Sequence[str], columns: Sequence[int] | None, wanted: Sequence[str] = (), *, certain: bool = False
) -> Header | None:
    """Returns the header among a table's first lines. Unless it is `certain` to exist, its titles must be well known.

    A caption above it fills only the first cell. Fuller rows are passed only for the titles "source" and "target".
    `columns` and the `wanted` languages are those that flags chose.
    """
    rows = [[cell.strip().strip('"').strip().lower() for cell in line.split("\t")] for line in lines]
    first = next((number for number, row in enumerate(rows) if any(row[1:])), None)
    if first is None:
        return None
    titles, below = rows[first], rows[first + 1 : first + 1 + SEARCHED_ROWS]
    sides, languages = titled_sides(titles), language_titles(titles, wanted=wanted)
    if any(len(language_titles(row, list(languages))) > 1 for row in below[:1]):
        languages = {}  # these columns list languages
    if sides or _are_known(titles, columns or (1, 2)) or _are_languages(titles, languages, columns, wanted, below):
        return Header(first, len(titles), sides, languages)
    for number, row in enumerate(rows[first : first + SEARCHED_ROWS], first):
        if sides := _sides(row, _PLAIN_SIDES):
            return Header(number, len(row), sides, {})
    return Header(first, len(titles), None, languages) if certain else None


def titled_sides(titles: list[str]) -> tuple[int, int] | None:
    """Returns the columns whose titles, in lower case, call them source and target."""
    return _sides(titles, _PLAIN_SIDES) or _sides(titles, _OTHER_SIDES)


def language_titles(
    titles: Sequence[str], columns: Sequence[int] | None = None, wanted: Sequence[str] = ()
) -> dict[int, str]:
    """Returns the code of each of the `columns` whose title names a language, or is one of the `wanted` codes."""
    found = {
        number: code
        for number, title in enumerate(titles, 1)
        if (columns is None or number in columns)
        and (code := language_of_title(title) or (title if any(matches(each, title) for each in wanted) else ""))
    }
    if len(found) > 2 and not any(matches(each, "id") for each in wanted):  # an identifier, rather than Indonesian
        return {number: code for number, code in found.items() if titles[number - 1].lower() != "id"}
    return found


def _are_languages(
    titles: list[str],
    languages: dict[int, str],
    columns: Sequence[int] | None,
    wanted: Sequence[str],
    below: list[list[str]],
) -> bool:
    """Says whether the titles name languages. Above a list of words, to and zu may as well be its first entry."""
    codes = list(languages.values())
    if len(set(map(parse_language, codes))) < 2 or not languages.keys() >= set(columns or ()):
        return False
    cells = [cell for row in below for number, cell in enumerate(row, 1) if number in languages]
    return (
        sum(len(cell.split()) > 2 for cell in cells) > len(cells) / 3
        or len(codes) > 2
        or all(len(titles[number - 1]) > 3 for number in languages)
        or all(_LANGUAGE_CODE.fullmatch(parse_language(code).base) for code in codes)
        or any(matches(each, code) for each in ("en", *wanted) for code in codes)
    )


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
