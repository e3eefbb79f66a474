"""Finds a table's row of titles, and the columns that make source and target."""

import functools
import itertools
import re
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sockeye_lite.tokenization.languages import covers, is_language_code, language_of_title, parse_language
from sockeye_lite.tokenization.letters import features_in

_FEATURE = re.compile(r"[^\s;|]+")

_FEATURE_TITLE = re.compile("features?|tags?|msd")

SEARCHED_ROWS = 10

_KNOWN_TITLE = re.compile(
    r"(source|src|target|trg|tgt|input|output|text|sentence|translation|reference|original|word|spelling|graphemes?"
    r"|phonemes?|pronunciation|transliteration|english|german|french|spanish|italian|chinese|japanese|russian|arabic"
    r"|deutsch|lemma|(word|inflected)?[ _-]?form|inflected|inflection|features?|tags?|msd)"
    r"([ _-]?(text|sentence|lang|language|\d))?"
)
# These codes make a header even above a list of words.
_LANGUAGE_CODE = re.compile("ar|cs|de|en|es|fi|fr|hi|it|ja|ko|nl|pl|pt|ru|sv|tr|uk|zh")
# Titles of the source and of the target column. The first pair is unlikely to be a pair of the corpus itself.
_PLAIN_SIDES = ("(source|src)([ _-]?(text|sentence))?", "(target|trg|tgt)([ _-]?(text|sentence))?")
_SOURCE, _TARGET = "(source|src|input|original)", "(target|trg|tgt|output|translation|reference)"
_OTHER_SIDES = tuple(f"{side}([ _-]?(text|sentence|lang|language))?" for side in (_SOURCE, _TARGET))
_TEXT_SIDES = tuple(f"{side}[ _-]?(string|segment|phrase|term|word|content)s?" for side in (_SOURCE, _TARGET))
_TEXT_AFFIX = re.compile(r"^(text|sentence)[ _-]|[ _-](text|sentence|string)s?$")
_LANGUAGE_SIDES = tuple(f"{side}([ _-]?(lang|language|locale))?([ _-]?code)?" for side in (_SOURCE, _TARGET))


class Column(str):
    """A column's number, or several: 1,3 joins two texts, and 1+3 adds each feature in column 3 as a tag."""

    def __init__(self, text: str) -> None:
        if not re.fullmatch(r"0*[1-9]\d{0,8}([,+][1-9]\d{0,8})*", text):
            raise ValueError("a column's number, from 1, or several, as in 1,3 for text and 1+3 for features")
        self._parts = [(int(number), sign == "+") for sign, number in re.findall(r"(\+?)(\d+)", text)]
        self.numbers = [number for number, _ in self._parts]

    def texts(self, rows: Sequence[Sequence[str]]) -> list[str]:
        """Returns this side's text for each row of cells."""
        parts = [
            [_as_tags(cells[number - 1]) if features else cells[number - 1].strip() for cells in rows]
            for number, features in self._parts
        ]
        return parts[0] if len(parts) == 1 else [" ".join(filter(None, each)) for each in zip(*parts, strict=True)]


def _as_tags(cell: str) -> str:
    return " ".join(f"<{feature}>" for feature in _FEATURE.findall(cell))


def inflection_columns(rows: Sequence[Sequence[str]], titles: Sequence[str] = ()) -> tuple[Column, Column] | None:
    """Returns source and target if the rows are a lemma, a form of it and the form's features, in any order.

    The lemma is the earlier of the two words, unless `titles` say otherwise.
    """
    from rapidfuzz.distance import Indel

    filled = [[cell.strip() for cell in row] for row in rows if any(map(str.strip, row))]
    columns = list(itertools.zip_longest(*filled, fillvalue=""))
    # Further columns may be empty, or hold numbers, or have other titles.
    used = [n for n, cells in enumerate(columns) if sum(any(map(str.isalpha, cell)) for cell in cells) > len(cells) / 2]
    used = used if len(used) <= 3 else [n for n in used if _KNOWN_TITLE.fullmatch("".join(titles[n : n + 1]))]
    rows = [row for row in zip(*(columns[n] for n in used), strict=True) if all(row)]
    if len(used) != 3 or len(rows) <= 0.9 * len(filled):
        return None
    titles = ["".join(titles[n : n + 1]) for n in used]
    features = [[features_in(row[column]) for row in rows] for column in range(3)]
    kinds = [len({feature for each in column for feature in each}) / sum(map(len, column), 0.1) for column in features]
    described = kinds.index(min(kinds))
    lemma, form = sorted({0, 1, 2} - {described}, key=lambda column: (titles[column] != "lemma", column))
    words = [[unicodedata.normalize("NFD", row[column]) for column in (lemma, form)] for row in rows]
    are_labels = [
        len(each) > 1 or row[described].isupper() for each, row in zip(features[described], rows, strict=True)
    ]
    if (
        kinds[described] < (0.5 if len(rows) > 20 else 1)
        and (statistics.fmean(are_labels) > 0.8 or _FEATURE_TITLE.fullmatch(titles[described]))
        and statistics.fmean(Indel.normalized_similarity(*pair) for pair in words) > 0.35
        and statistics.fmean(len(word.split()) for word, _ in words) < 3
        and statistics.fmean(word.count(" ") / len(word) for _, word in words) < 0.25  # which phones are not
    ):
        return Column(f"{used[lemma] + 1}+{used[described] + 1}"), Column(str(used[form] + 1))
    return None


def begins_with_titles(rows: Sequence[Sequence[str]], column: int) -> bool:
    """Says whether the first of a table's rows has no features in this column, since the others have none like it."""
    first, *others = ({*features_in("".join(row[column - 1 : column]))} for row in rows)
    return len(others) > 20 and len(first) == 1 and not "".join(first).isupper() and all(map(first.isdisjoint, others))


@dataclass(frozen=True)
class Header:
    row: int  # counted from 0
    width: int
    sides: tuple[int, int] | None  # the columns titled as source and target, counted from 1
    languages: dict[int, str]  # the code of each column that is titled with a language
    language_columns: tuple[int, int] | None = None  # those in which each row names its own two languages


def find_header(
    lines: Sequence[str],
    columns: Sequence[int] | None,
    wanted: Sequence[str] = (),
    *,
    certain: bool = False,
    legacy: bool = False,
) -> Header | None:
    """Returns the header among a table's first lines. Unless it is `certain` to exist, its titles must be well known.

    A caption above it fills only the first cell. Fuller rows are passed only for the titles "source" and "target".
    `columns` and the `wanted` languages are those that flags chose.
    """

    def cells(line: str) -> list[str]:
        return [cell.strip().strip('"').strip().lower() for cell in line.split("\t")]

    first = next((number for number, line in enumerate(lines) if any(cells(line)[1:])), None)
    if first is None:
        return None
    rows = list(map(cells, lines[: first + 1 + SEARCHED_ROWS]))
    titles, below = rows[first], rows[first + 1 : first + 1 + SEARCHED_ROWS]
    if not legacy:  # text_en and "German sentence" name languages too
        titles = [bare if language_of_title(bare := _TEXT_AFFIX.sub("", title)) else title for title in titles]
    language_columns = None if legacy else _language_columns(titles, below)
    others = ["" if number in (language_columns or ()) else title for number, title in enumerate(titles, 1)]
    sides, languages = titled_sides(others, legacy=legacy), language_titles(titles, wanted=wanted)
    if any(len(language_titles(row, list(languages))) > 1 for row in below[:1]):
        languages = {}  # these columns list languages
    are_known = sides or language_columns or _are_known(titles, columns or (1, 2)) or {"lemma", "form"} <= {*titles}
    if are_known or _are_languages(titles, languages, columns, wanted, below):
        return Header(first, len(titles), sides, languages, language_columns)
    for number, row in enumerate(rows[first : first + SEARCHED_ROWS], first):
        if sides := _sides(row, _PLAIN_SIDES):
            return Header(number, len(row), sides, {})
    return Header(first, len(titles), None, languages) if certain else None


def titled_sides(titles: list[str], *, legacy: bool = False) -> tuple[int, int] | None:
    """Returns the columns whose titles, in lower case, call them source and target."""
    kinds = (_PLAIN_SIDES, _OTHER_SIDES) if legacy else (_PLAIN_SIDES, _TEXT_SIDES, _OTHER_SIDES)
    return next(filter(None, (_sides(titles, kind) for kind in kinds)), None)


def lists_languages(cells: Iterable[str]) -> bool:
    """Says whether nearly all filled cells of a column are codes or names of languages."""
    filled = list(filter(None, cells))
    return sum(bool(language_of_title(cell)) or is_language_code(cell) for cell in filled) > 0.8 * len(filled)


def _language_columns(titles: list[str], below: list[list[str]]) -> tuple[int, int] | None:
    """Returns the columns in which each row names its source and its target language, beside two for the texts."""
    keys = language_keys(tuple(titles))
    if keys and titled_sides(["" if title in keys else title for title in titles]):
        return titles.index(keys[0]) + 1, titles.index(keys[1]) + 1
    listing = [
        title if lists_languages(cell for row in below for cell in row[index : index + 1]) else ""
        for index, title in enumerate(titles)
    ]
    return _sides(listing, _LANGUAGE_SIDES) if len(titles) > 3 else None


@functools.lru_cache(256)
def language_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the two keys, such as source_lang and target_lang, under which a record names its own languages."""
    titles = [key.lower() if re.search("(?i)lang|locale", key) else "" for key in keys]
    return tuple(keys[number - 1] for number in _sides(titles, _LANGUAGE_SIDES) or ()) if len(keys) > 3 else ()


def language_titles(
    titles: Sequence[str], columns: Sequence[int] | None = None, wanted: Sequence[str] = ()
) -> dict[int, str]:
    """Returns the code of each of the `columns` whose title names a language, or is one of the `wanted` codes."""
    found = {
        number: code
        for number, title in enumerate(titles, 1)
        if (columns is None or number in columns)
        and (code := language_of_title(title) or (title if any(covers(each, title) for each in wanted) else ""))
    }
    if len(found) > 2 and not any(covers(each, "id") for each in wanted):  # an identifier, rather than Indonesian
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
        or any(covers(each, code) for each in ("en", *wanted) for code in codes)
    )


def _sides(titles: list[str], patterns: Sequence[str]) -> tuple[int, int] | None:
    source, target = ([n for n, title in enumerate(titles, 1) if re.fullmatch(each, title)] for each in patterns)
    return (source[0], target[0]) if len(source) == len(target) == 1 else None


def _are_known(titles: list[str], columns: Sequence[int]) -> bool:
    """Says whether two or more different titles are of one known kind, and among them those of `columns`."""
    for kind in (_LANGUAGE_CODE, _KNOWN_TITLE):
        known = {number: title for number, title in enumerate(titles, 1) if kind.fullmatch(title)}
        if known.keys() >= set(columns) and len(set(known.values())) > 1:
            return True
    return False
