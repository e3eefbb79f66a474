"""Splits an output into words, links them to the source, and checks which of a sentence's spans it has."""

import bisect
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from sockeye_lite.inference.hypotheses import Translation
from sockeye_lite.inference.text.glossary import LETTER
from sockeye_lite.inference.text.numbers import NUMBER, find_numbers
from sockeye_lite.inference.text.sentences import QUOTES
from sockeye_lite.inference.text.spans import Role, Span, find_syntax, is_valid_order, masked
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

WORD = regex.compile(rf"(?V1)<unk>|{LETTER}+(?:['\u2019-]{LETTER}+)*|\X(?<!\s)")
_DOUBT = 0.1  # of attention: a word that looks mostly at </s> is linked to nothing

Range = tuple[int, int]  # a start and an end

_SYNTAX = "%{}<>$\\"
_FREE_MARKS = frozenset(QUOTES + "*_")  # a sentence may have more of these than its spans
_DISTINCTIVE = 4  # characters: a shorter span may occur inside another word by chance
_LETTER = regex.compile(f"(?V1){LETTER}")
_NUMBER_BEFORE, _NUMBER_AFTER = regex.compile(r"(?r)\d[.,:/]?"), regex.compile(r"[.,:/]?\d")
_ADDRESS = regex.compile(r"://|www\.|.@.")
_ADDRESS_BEFORE = regex.compile(r"(?r)[.+-]")
_ADDRESS_END = regex.compile(r"[.,;:!?'\]]*(?:$|[\s<\")\u00ab\u00bb\u2018-\u201f\u3000-\u303f\uff00-\uffef])")


@dataclass(eq=False)
class Word:
    """A word or punctuation mark of an output, or a span in it."""

    text: str
    space: str  # before it
    place: Range = (0, 0)  # the characters that the model wrote for it
    span: Span | None = None
    is_rendering: bool = False  # the model's own way to write the span, which stands

    @property
    def is_punctuation(self) -> bool:
        return not self.span and not any(map(str.isalnum, self.text))

    def plausibility(self, source: str) -> float:
        """Returns a weight from 0 to 1. An article attends to a noun as its translation does, but is shorter."""
        if self.is_punctuation:
            return 0
        is_cased = self.text.lower() != self.text.upper()
        return min(1, len(self.text) / min(len(source), 6)) if is_cased and source.isalpha() else 1


class Alignment:
    """The attention of one translation, addressed by characters of its source and its text."""

    def __init__(self, source: str, output: Translation, tokenizers: TokenizerSet, shown: dict[Span, Range]) -> None:
        """`shown` has each span's place in the source."""
        self.source, self.shown, self._output, self._tokenizers = source, shown, output, tokenizers
        self._attentions: dict[Range, np.ndarray] = {}  # by a word's place, since each span asks for all words

    def attention(self, word: Word) -> np.ndarray:
        """Returns the word's mean attention to each source token."""
        assert self._output.attention is not None
        if word.place not in self._attentions:
            first, last = bisect.bisect_right(self._ends, word.place[0]), bisect.bisect_left(self._ends, word.place[1])
            rows = self._output.attention[first : last + 1]
            self._attentions[word.place] = rows.sum(axis=0) / max(1, len(rows))
        return self._attentions[word.place]

    def shares(self, words: Sequence[Word], part: Range) -> np.ndarray:
        """Returns for each word how far it translates this part of the source, from 0 to 1."""
        (first, end), text = map(self._column, part), self.source[slice(*part)].strip()

        def share(word: Word) -> float:
            if word.span:
                return float(part[0] <= self.shown[word.span][0] < part[1])
            weights = self.attention(word)
            return word.plausibility(text) * weights[first : max(end, first + 1)].sum() / (weights.sum() + _DOUBT)

        return np.array([share(word) for word in words], float)

    def project(self, words: Sequence[Word], part: Range) -> Range:
        """Returns the run of words that translates this part of the source."""
        shares = self.shares(words, part)
        bar = 0.6 if " " in self.source[slice(*part)].strip() else 0.9
        return best_run(shares - bar * shares.max(initial=0), len(words))

    @functools.cached_property
    def _ends(self) -> list[int]:
        """The character of the text at which each token ends."""
        tokens, target = self._output.tokens, self._tokenizers.target
        return [len(target.detokenize(tokens[:count])) for count in range(1, len(tokens) + 1)]

    def _column(self, position: int) -> int:
        tokenize = self._tokenizers.source.tokenize
        language_tag = len(self._output.source_tokens) - len(tokenize(self.source))
        return language_tag + len(tokenize(self.source[:position].rstrip()))


def best_run(gains: np.ndarray, longest: int) -> Range:
    """Returns the run of 1 to `longest` entries with the largest sum. Of equal ones, it is the first and shortest."""
    totals = np.concatenate([[0], gains.cumsum()])
    runs = [(end - 1 - int(totals[max(0, end - longest) : end][::-1].argmin()), end) for end in range(1, len(totals))]
    return max(runs, key=lambda run: totals[run[1]] - totals[run[0]], default=(0, 0))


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


def reserved_characters(line: str, spans: Sequence[Span]) -> str:
    """Returns the characters that a line has only in its syntax. One more of them would be a new placeholder or tag."""
    syntax = [span for span in spans if span.role not in (Role.TERM, Role.NUMBER)]
    in_spans, prose = "".join(span.text for span in syntax), masked(line, syntax, " ")
    return "".join(each for each in _SYNTAX if each in in_spans and each not in prose)


@dataclass(frozen=True)
class Expectation:
    """What the output for a sentence should hold, and what it must not."""

    forms: Mapping[Span, str]  # what the model should write for each span, which is empty if it does not see it
    free_text: str  # the source without its spans. What is in it is the model's to write
    reserved: str  # characters that may occur only in spans
    may_invent: bool  # whether to look for placeholders that the source lacks


@dataclass
class Reading:
    words: list[Word]
    missing: list[Span]
    surplus: list[Word]  # must go: a span's second copy, or something that would break the line's syntax
    numbers: list[Word]  # not in the source, so perhaps garbled
    is_in_order: bool

    @property
    def faults(self) -> int:
        return len(self.missing) + len(self.surplus) + len(self.numbers) + (not self.is_in_order)


def read(text: str, expected: Expectation) -> Reading:
    """Splits an output into words and spans."""
    reader, forms = _Reader(text), expected.forms
    shown = sorted(filter(forms.get, forms), key=lambda span: -len(forms[span]))
    missing = [span for span in shown if not reader.take_form(span, forms[span])]
    missing = [span for span in missing if not reader.take_value(span, forms[span])]
    surplus, numbers = reader.take_surplus(expected), []
    if any(NUMBER.search(forms[span]) for span in forms if span.role is not Role.TERM):
        free = {value for number in find_numbers(expected.free_text) for value in number.values}
        strays = [each for each in find_numbers(reader.rest) if each.values.isdisjoint(free)]
        numbers = [reader.take((each.start, each.end)) for each in strays]
    words = reader.words()
    is_in_order = is_valid_order(list(forms), [word.span for word in words if word.span])
    return Reading(words, sorted(missing, key=lambda span: span.start), surplus, numbers, is_in_order)


class _Reader:
    """Takes the parts of an output one by one. `rest` has spaces in place of those that are taken."""

    def __init__(self, text: str) -> None:
        self._text = self.rest = text
        self._taken: list[Word] = []

    def take(self, place: Range, span: Span | None = None, is_rendering: bool = False) -> Word:
        start, end = place
        self._taken.append(Word(self._text[start:end], "", place, span, is_rendering))
        self.rest = self.rest[:start] + " " * (end - start) + self.rest[end:]
        return self._taken[-1]

    def find(self, spellings: Sequence[str], whole: bool) -> Range | None:
        for each in spellings:
            start = -1
            while (start := self.rest.find(each, start + 1)) >= 0:
                if self._text.startswith(each, start) and (
                    not whole or stands_alone(self._text, start, start + len(each))
                ):
                    return start, start + len(each)
        return None

    def take_form(self, span: Span, form: str) -> bool:
        """Takes a span as the model was to write it."""
        is_term = span.role is Role.TERM and form == span.text
        spellings = [form, capitalized(form)] if is_term else [span.text, form] if span.shown_as == "&" else [form]
        if place := self.find(spellings, not span.stands_apart):
            self.take(place, span, is_term)
        return bool(place)

    def take_value(self, span: Span, form: str) -> bool:
        """Takes a number, or a span's stand-in, that is written in another way."""
        is_shown = form == span.text
        number = span.number if is_shown else find_numbers(form)[0] if form.isdecimal() else None
        parts = number.find_in(self._text, find_numbers(self.rest)) if number else []
        for each in parts:
            self.take((each.start, each.end), span if each is parts[0] else None, is_shown)
        return bool(parts)

    def take_surplus(self, expected: Expectation) -> list[Word]:
        forms, surplus = expected.forms, []
        protected = [span for span in forms if span.role is not Role.TERM and span.text not in _FREE_MARKS]
        copies = {each: span for span in protected for each in (span.text, forms[span]) if each}
        for copy in sorted(copies, key=len, reverse=True):
            is_word = not copies[copy].stands_apart
            while place := self.find([copy], whole=is_word and len(copy) < _DISTINCTIVE):
                surplus.append(self.take(_whole_word(self.rest, *place) if is_word else place))
        for span in find_syntax(self.rest) if expected.may_invent else ():
            if span.kind == "placeholders" and span.text not in expected.free_text:
                surplus.append(self.take((span.start, span.end)))
        syntax = ["<unk>"] * ("<" in expected.reserved) + list(expected.reserved)
        while place := self.find(syntax, whole=False):
            surplus.append(self.take(place))
        return surplus

    def words(self) -> list[Word]:
        plain = (Word(match[0], "", match.span()) for match in WORD.finditer(self.rest))
        words, done = sorted([*self._taken, *plain], key=lambda word: word.place), 0
        for word in words:
            word.space, done = self._text[done : word.place[0]], word.place[1]
        return words


def capitalized(term: str) -> str:
    """Returns a term as it begins a sentence. One that has capitals of its own, such as iPhone, stays as it is."""
    return term.capitalize() if term.islower() else term


def _whole_word(text: str, start: int, end: int) -> Range:
    while start and _LETTER.match(text, start) and _LETTER.match(text, start - 1):
        start -= 1
    while _LETTER.match(text, end - 1) and _LETTER.match(text, end):
        end += 1
    return start, end
