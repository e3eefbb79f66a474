"""Checks which of a sentence's spans a model has written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import regex

from sockeye_lite.inference.text.alignment import WORD, Range, Word
from sockeye_lite.inference.text.glossary import LETTER
from sockeye_lite.inference.text.spans import NUMBER, Kind, Span, is_valid_order, masked

_SYNTAX = "%{}<>$\\"
_DISTINCTIVE = 4  # characters: a shorter span may occur inside another word by chance
_LETTER = regex.compile(f"(?V1){LETTER}")
_NUMBER_BEFORE, _NUMBER_AFTER = regex.compile(r"(?r)\d[.,:/]?"), regex.compile(r"[.,:/]?\d")
_ADDRESS = regex.compile(r"://|www\.|.@.")
_ADDRESS_BEFORE = regex.compile(r"(?r)[.+-]")
_ADDRESS_END = regex.compile(r"[.,;:!?'\]]*(?:$|[\s<\")\u00ab\u00bb\u2018-\u201f\u3000-\u303f\uff00-\uffef])")


def stands_alone(text: str, start: int, end: int) -> bool:
    """Says whether the span at this place of a text is whole, and not part of a longer number, word or address."""
    span = text[start:end]
    if span[0].isdecimal() and _NUMBER_BEFORE.match(text, 0, start):
        return False
    if span[-1].isdecimal() and _NUMBER_AFTER.match(text, end):
        return False
    if NUMBER.fullmatch(span):  # it may have an ending, as in 1950er
        return not (start and _LETTER.match(text, start - 1))
    if _ADDRESS.search(span) and (_ADDRESS_BEFORE.match(text, 0, start) or not _ADDRESS_END.match(text, end)):
        return False
    return not any(edge and _LETTER.match(text, edge - 1) and _LETTER.match(text, edge) for edge in (start, end))


@dataclass(frozen=True)
class Reserved:
    """What the translation of a line may hold only as one of the line's spans."""

    characters: str  # one more of these would be a new placeholder or tag
    spans: list[Span]

    @classmethod
    def of(cls, line: str, spans: Sequence[Span]) -> "Reserved":
        """A small number is not reserved outside its own sentence, since it may translate a word such as "first"."""
        protected = {span.text: span for span in spans if span.kind is not Kind.TERM}
        in_spans, prose = "".join(protected), masked(line, spans, " ")
        return cls(
            "".join(each for each in _SYNTAX if each in in_spans and each not in prose),
            [span for span in protected.values() if span.kind is not Kind.NUMBER or len(span.text) > 2],
        )


@dataclass(frozen=True)
class Reading:
    words: list[Word]
    missing: list[Span]
    surplus: list[Word]  # must go: a span's second copy, or a character that would break the line's syntax
    numbers: list[Word]  # not in the source, so perhaps garbled
    is_in_order: bool

    @property
    def faults(self) -> int:
        return len(self.missing) + len(self.surplus) + len(self.numbers) + (not self.is_in_order)


def read(text: str, forms: Mapping[Span, str], reserved: Reserved) -> Reading:
    """Splits an output into words and spans.

    `forms` has for each span of the sentence what the model should have written, which is empty if it did not see
    the span.
    """
    taken: dict[Range, Span | None] = {}
    is_free = [True] * len(text)

    def take(place: Range, span: Span | None = None) -> Range:
        taken[place] = span
        is_free[place[0] : place[1]] = [False] * (place[1] - place[0])
        return place

    def find(pattern: str, whole: bool = True) -> Range | None:
        places = (match.span() for match in regex.finditer(pattern, text, overlapped=True))
        return next((at for at in places if all(is_free[slice(*at)]) and (not whole or stands_alone(text, *at))), None)

    missing, surplus, numbers = [], [], []
    for span in sorted(filter(forms.get, forms), key=lambda span: -len(forms[span])):
        spellings = [forms[span], capitalized(forms[span])] if span.kind is Kind.TERM else [forms[span]]
        if place := find("|".join(map(regex.escape, spellings)), not span.stands_apart):
            take(place, span)
        else:
            missing.append(span)
    protected = [span for span in forms if span.kind is not Kind.TERM]
    copies = {each: span for span in protected for each in (span.text, forms[span]) if each}
    copies |= {span.text: span for span in reserved.spans if span.text in text}
    for copy in sorted(copies, key=len, reverse=True):
        is_word = not copies[copy].stands_apart
        while place := find(regex.escape(copy), whole=is_word and len(copy) < _DISTINCTIVE):
            surplus.append(take(_whole_word(_blanked(text, is_free), *place) if is_word else place))
    syntax = "|".join(["<unk>"] * ("<" in reserved.characters) + list(map(regex.escape, reserved.characters)))
    while syntax and (place := find(syntax, whole=False)):
        surplus.append(take(place))
    if any(NUMBER.search(forms[span]) for span in protected):
        numbers = [take(match.span()) for match in NUMBER.finditer(_blanked(text, is_free))]

    places = sorted([*taken, *(match.span() for match in WORD.finditer(_blanked(text, is_free)))])
    words = {
        (start, end): Word(text[start:end], text[previous:start], (start, end), taken.get((start, end)))
        for (start, end), (_, previous) in zip(places, [(0, 0), *places], strict=False)
    }
    return Reading(
        list(words.values()),
        sorted(missing, key=lambda span: span.start),
        [words[place] for place in surplus],
        [words[place] for place in numbers],
        is_valid_order(list(forms), [word.span for word in words.values() if word.span]),
    )


def capitalized(term: str) -> str:
    """Returns a term as it begins a sentence. One that has capitals of its own, such as iPhone, stays as it is."""
    return term.capitalize() if term.islower() else term


def _whole_word(text: str, start: int, end: int) -> Range:
    while start and _LETTER.match(text, start) and _LETTER.match(text, start - 1):
        start -= 1
    while _LETTER.match(text, end - 1) and _LETTER.match(text, end):
        end += 1
    return start, end


def _blanked(text: str, is_free: list[bool]) -> str:
    return "".join(character if free else " " for character, free in zip(text, is_free, strict=True))
