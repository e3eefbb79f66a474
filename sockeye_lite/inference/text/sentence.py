"""One sentence on its way through the model: the source that the model gets, and the repair of its output."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import regex

from sockeye_lite.inference.hypotheses import Translation
from sockeye_lite.inference.options import Habits
from sockeye_lite.inference.text.alphabet import SOFT_HYPHEN, Alphabet
from sockeye_lite.inference.text.numbers import find_numbers, in_digits_of, pattern_of
from sockeye_lite.inference.text.placement import accept_number_words, join, place_spans
from sockeye_lite.inference.text.reading import Alignment, Expectation, Range, Reading, Word, best_run, read
from sockeye_lite.inference.text.sentences import is_one_token
from sockeye_lite.inference.text.spans import Role, Span, masked, pair_tags
from sockeye_lite.tokenization.languages import parse_language
from sockeye_lite.tokenization.tokenizer import Tokenizer, WordTokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

_CAPITALS = regex.compile(r"\P{L}*+(?:[\p{Lu}ß]\P{L}*+){2,}+")
_WORD = regex.compile(r"(?<![\p{L}\p{M}]['\u2019]?)[\p{L}\p{M}]+")

_SINGLE_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['\u2019-][\p{L}\p{M}]+)*")
_MAX_TOKENS = 6  # more are a phrase in a script without spaces, or a long compound
NEARLY_BEST = 0.8  # of the highest relevance

_FIRST_STAND_IN = 13  # smaller numbers are often written out as words
_GLUED = regex.compile(r"[\p{LC}\d]{2}")
_PLACEHOLDER = regex.compile("[%{$]")


def is_in_capitals(text: str) -> bool:
    return bool(_CAPITALS.fullmatch(text))


def to_sentence_case(text: str, tokenizer: Tokenizer, begins: bool) -> str:
    """Gives each word the case in which it has the fewest tokens, which is how training saw it most.

    If the text `begins` a sentence, its first word starts with a capital.
    """

    def cost(word: str) -> tuple[bool, int]:
        ids = tokenizer.vocab.encode(tokenizer.tokenize(word))
        return tokenizer.special.unk in ids, len(ids)

    def recase(match: regex.Match) -> str:
        word: str = match[0]
        forms = [word, word.capitalize(), word.upper()]
        if begins and not any(map(str.isalnum, match.string[: match.start()])) and not cost(forms[1])[0]:
            del forms[0]
        return min(forms, key=cost)

    return str(_WORD.sub(recase, text.replace("\u0130", "I").lower()))


def to_capitals(text: str, language: str | None) -> str:
    """Writes the sharp s as its own capital, since SS would spell another word. In Turkish, i keeps its dot."""
    keeps_dot = parse_language(language or "").base in ("tr", "az")
    return text.replace("ß", "\u1e9e").replace("i", "\u0130" if keeps_dot else "I").upper()


def is_single_word(source: str, tokens: int) -> bool:
    return tokens <= _MAX_TOKENS and bool(_SINGLE_WORD.fullmatch(source))


def is_padded(words: Sequence[Word], tokens: int) -> bool:
    """Says whether the output for a word of so many `tokens` is a sentence, repeats itself or is far too long."""
    spaced = [word.text.lower() for word in words if word.space or word is words[0]]
    repeats = any(first == second for first, second in itertools.pairwise(spaced))
    return repeats or _ends_sentence(words) or len(spaced) > 2 * tokens + 2


def relevance(words: Sequence[Word], alignment: Alignment) -> np.ndarray:
    """Returns how much each word rests on the source. A word that the model has invented attends more to </s>."""
    return np.array([word.plausibility(alignment.source) * alignment.attention(word).sum() for word in words])


def shorten(words: list[Word], alignment: Alignment, tokens: int) -> list[Word]:
    """Returns the word or two of a padded output that translate the source."""
    words = words[: len(words) - _ends_sentence(words)]
    if not any(word.space for word in words[1:]):
        return words
    weights = relevance(words, alignment)
    first, end = best_run(weights - NEARLY_BEST * weights.max(), max(2, tokens - 1))
    return [next(same) for _, same in itertools.groupby(words[first:end], lambda word: word.text.lower())]


def _ends_sentence(words: Sequence[Word]) -> bool:
    return len(words) > 1 and words[-1].text in (".", "!", "\u3002")


@dataclass(frozen=True)
class Model:
    """What a model can read and write, and what it has learned to do with it."""

    tokenizers: TokenizerSet
    source: Alphabet
    target: Alphabet
    habits: Habits
    copies: bool  # it can write tokens of the source that its vocabulary lacks
    spells_numbers: bool  # nothing says which small numbers it writes as words, so any may be

    @property
    def reads_anything(self) -> bool:
        """Whether it has learned to copy unknown characters, by themselves or in whole words that it does not know."""
        reads_words = isinstance(self.tokenizers.source, WordTokenizer)
        return self.copies and (reads_words or self.habits.text_unit != "sentences")

    def has_seen(self, kind: str) -> bool:
        """Says whether training has shown it this kind of span."""
        return kind in self.habits.copied_kinds or kind in self.habits.rewritten_kinds

    def rewrites(self, text: str, kind: str) -> bool:
        """Says whether it has learned to do something else with such a span than to keep it."""
        names = {text, pattern_of(text)} if kind == "numbers" else {text}
        return bool(kind) and (kind in self.habits.rewritten_kinds or not names.isdisjoint(self.habits.rewritten_spans))


class Sentence:
    """At first the model sees each span that it could copy. It gets a number as a stand-in for any other span that
    takes a word's place, and tags and marks are hidden from it.
    """

    def __init__(
        self, text: str, model: Model, spans: Sequence[Span] = (), reserved: str = "", is_label: bool = False
    ) -> None:
        """`reserved` characters may occur only in spans. A label is no whole sentence, and gets no full stop."""
        self._text, self._spans, self._reserved, self._is_label, self._model = text, spans, reserved, is_label, model
        rules, prose = (
            model.habits.text_rules,
            masked(text, (span for span in spans if span.role is not Role.TERM), " "),
        )
        self._in_capitals = "recase-capitals" in rules and is_in_capitals(prose)
        self._free_text = prose
        self._withheld: set[Span] = set()
        self._withhold([span for span in spans if not self._can_show(span)])
        may_be_padded = "shorten-single-words" in rules and " " not in text and not spans
        self._tokens = len(model.tokenizers.source.tokenize(self.source)) if may_be_padded else 0
        self._is_single_word = bool(self._tokens) and is_single_word(self.source, self._tokens)

    @property
    def text(self) -> str:
        """As the line has it."""
        return self._text

    @property
    def needs_attention(self) -> bool:
        """Whether `faults` or `finish` needs it even for an output that is right."""
        may_be_word = self._model.spells_numbers and any(span.kind == "small-numbers" for span in self._spans)
        return may_be_word or not all(self._forms.values())

    def faults(self, output: Translation) -> int:
        """Returns how many repairs an output needs."""
        if self._is_single_word:
            reading = self._read(output)
            return reading.faults + is_padded(reading.words, self._tokens)
        return self._read(output).faults if self._may_need_repair(output) else 0

    def simplify(self, output: Translation) -> None:
        """Withholds the spans from the model after this faulty output, except for terms and the numbers that it has."""
        missing = self._read(output).missing
        kept = [span for span in self._spans if span.role is Role.TERM or (span.shown_as or "").isdecimal()]
        kept += [span for span in self._spans if span.role is Role.NUMBER and span not in missing]
        self._withhold([span for span in self._spans if span not in kept])

    def choose(self, outputs: Sequence[Translation]) -> list[Translation]:
        """Returns the outputs that need the fewest repairs, or for a single word those that come closest to it."""
        if len(outputs) == 1:
            return list(outputs)
        faults = list(map(self.faults, outputs))
        if self._is_single_word and faults[0]:
            peaks = [relevance(self._read(each).words, self._align(each)).max(initial=0) for each in outputs]
            return [each for each, peak in zip(outputs, peaks, strict=True) if peak >= NEARLY_BEST * max(peaks)]
        fewest = min(faults)
        return [each for each, count in zip(outputs, faults, strict=True) if count == fewest]

    def finish(self, output: Translation) -> str:
        """Returns the text of an output, with every span in it."""
        if not (self._may_need_repair(output) or self._is_single_word or self._in_capitals or self._is_label):
            return output.text
        alignment = self._align(output)
        hidden = [span for span in self._spans if not self._forms[span]]
        words = place_spans(self._read(output), hidden, alignment, self._text)
        if self._is_single_word and is_padded(words, self._tokens):
            words = shorten(words, alignment, self._tokens)
        if self._is_label and words and words[-1].is_punctuation and words[-1].text != self._text[-1]:
            words = words[: len(words) - (words[-1].text in ".:" and self._text[-1].isalnum())]
        if self._is_label and self._text[0].islower() and words and not words[0].span:  # it goes on from other text
            lowered = words[0].text.lower()
            words[0].text = lowered if is_one_token(lowered, self._model.tokenizers.target) else words[0].text
        for word in words if self._in_capitals else ():
            if not word.span or word.span.role is Role.TERM or (word.span.number and word.text.isalpha()):
                word.text = to_capitals(word.text, self._model.tokenizers.prompt.target_lang)
        return join(words).strip()

    def _may_need_repair(self, output: Translation) -> bool:
        return bool(self._spans or self._reserved or (self._may_invent and _PLACEHOLDER.search(output.text)))

    @property
    def _may_invent(self) -> bool:
        """Whether the model has learned to copy placeholders, and so might also make one up."""
        return "placeholders" in self._model.habits.copied_kinds

    def _align(self, output: Translation) -> Alignment:
        return Alignment(self.source, output, self._model.tokenizers, self._shown)

    def _read(self, output: Translation) -> Reading:
        reading = read(output.text, Expectation(self._forms, self._free_text, self._reserved, self._may_invent))
        if self._model.spells_numbers and not self._withheld.intersection(reading.missing):
            accept_number_words(reading, self._align(output))
        return reading

    def _can_show(self, span: Span) -> bool:
        model, shown = self._model, span.text if span.shown_as is None else span.shown_as
        if span.role is Role.TERM:
            return not model.source.lacks(self._text[span.start : span.end])
        if not shown or (span.kind == "markdown" and span.kind not in model.habits.copied_kinds):
            return False
        is_written = span.number or model.target.can_encode(shown)  # a number may come out in other digits
        return model.copies or bool(model.source.can_encode(shown) and is_written)

    def _withhold(self, spans: Collection[Span]) -> None:
        """Writes `source` anew without these spans. If one tag is hidden, all are."""
        self._withheld.update(spans)
        if any(span.role is Role.TAG for span in spans):
            self._withheld.update(span for span in self._spans if span.role is Role.TAG)
        numbers = find_numbers(" ".join([self._text, *(span.text for span in self._spans)])) if self._withheld else []
        used = {group for number in numbers for group in number.groups}
        stand_ins = itertools.filterfalse(used.__contains__, map(str, itertools.count(_FIRST_STAND_IN)))
        pairs = pair_tags(self._spans)
        paired = {*pairs, *pairs.values()}
        self.source, done = "", 0
        self._forms: dict[Span, str] = {}  # what the model should write for each span
        self._shown: dict[Span, Range] = {}
        for span in self._spans:
            self._append(self._prose(self._text[done : span.start]))
            if span.role is Role.TERM and span not in self._withheld:
                shown, form = self._prose(self._text[span.start : span.end]), span.text
            elif span not in self._withheld:
                shown = form = span.shown_as or span.text
            else:
                shown = form = "" if span.stands_apart else next(stand_ins)
                if span.number and not self._model.source.can_encode(shown):
                    shown = form = in_digits_of(shown, span.text)
                if shown and _GLUED.match(self.source[-1:] + shown):
                    self._append(" ")
                if not shown and self._text.startswith(tuple(".,;:!?"), span.end):
                    self.source = self.source.rstrip()
            self._forms[span], self._shown[span] = form, (len(self.source), len(self.source + shown))
            self.source += shown
            done = span.end
            is_lone = span in self._withheld and span not in paired
            if is_lone and _GLUED.match(self.source[-1:] + self._text[done : done + 1]):
                self._append(" ")
        self._append(self._prose(self._text[done:]))
        self.source = self.source.rstrip()

    def _append(self, text: str) -> None:
        """Adds text to the source, without the space that a hidden span would leave behind."""
        after_gap = self._withheld and not self.source[-1:].strip()
        self.source += text.lstrip() if after_gap else text

    def _prose(self, text: str) -> str:
        """Returns text between spans as the model should read it."""
        if self._in_capitals:
            begins = not any(map(str.isalnum, self.source))
            text = to_sentence_case(text.replace(SOFT_HYPHEN, ""), self._model.tokenizers.source, begins)
        return text if self._model.reads_anything else self._model.source.respell(text)
