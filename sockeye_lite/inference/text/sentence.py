"""One sentence on its way through the model: the source that the model gets, and the text made of its output."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import regex

from sockeye_lite.inference.text.alignment import Alignment, Range
from sockeye_lite.inference.text.alphabet import SOFT_HYPHEN, Alphabet
from sockeye_lite.inference.text.case import is_in_capitals, to_capitals, to_sentence_case
from sockeye_lite.inference.text.placement import join, place_spans
from sockeye_lite.inference.text.reading import Reading, Reserved, read
from sockeye_lite.inference.text.single_words import NEARLY_BEST, is_padded, is_single_word, relevance, shorten
from sockeye_lite.inference.text.spans import NUMBER, Kind, Span, masked, pair_tags
from sockeye_lite.inference.translation import Translation
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

_FIRST_STAND_IN = 13  # smaller numbers are often written out as words
_GLUED = regex.compile(r"[\p{LC}\d]{2}")


@dataclass(frozen=True)
class Vocabularies:
    """What a model can read and write."""

    tokenizers: TokenizerSet
    source: Alphabet
    target: Alphabet


class Sentence:
    """At first the model sees each span that it could copy. It gets a number as a stand-in for any other span that
    takes a word's place, and tags and marks are hidden from it.
    """

    def __init__(
        self, text: str, spans: Sequence[Span], reserved: Reserved, is_label: bool, model: Vocabularies
    ) -> None:
        """A label is followed by a colon that is copied."""
        self._text, self._spans, self._reserved, self._is_label, self._model = text, spans, reserved, is_label, model
        self._in_capitals = is_in_capitals(masked(text, (span for span in spans if span.kind is not Kind.TERM), " "))
        self._withheld: set[Span] = set()
        self._withhold([span for span in spans if not self._can_show(span)])
        self._tokens = 0 if " " in text or spans else len(model.tokenizers.source.tokenize(self.source))
        self._is_single_word = bool(self._tokens) and is_single_word(self.source, self._tokens)

    @property
    def needs_attention(self) -> bool:
        """Whether `finish` needs it even for an output without faults."""
        return not all(self._forms.values())

    def faults(self, output: Translation) -> int:
        """Returns how many repairs an output needs."""
        if self._is_single_word:
            reading = self._read(output)
            return reading.faults + is_padded(reading.words, self._tokens)
        return self._read(output).faults if self._spans or self._reserved.spans else 0

    def simplify(self, output: Translation) -> None:
        """Withholds the spans from the model after this faulty output, except for terms and the numbers that it has."""
        reading = self._read(output)
        self._withhold(
            [
                span
                for span in self._spans
                if span.kind is not Kind.TERM and (span.kind is not Kind.NUMBER or span in reading.missing)
            ]
        )

    def choose(self, outputs: Sequence[Translation]) -> list[Translation]:
        """Returns the outputs that need the fewest repairs, or for a single word those that come closest to it."""
        faults = list(map(self.faults, outputs))
        if self._is_single_word and faults[0]:
            peaks = [relevance(self._read(each).words, self._align(each)).max(initial=0) for each in outputs]
            return [each for each, peak in zip(outputs, peaks, strict=True) if peak >= NEARLY_BEST * max(peaks)]
        fewest = min(faults)
        return [each for each, count in zip(outputs, faults, strict=True) if count == fewest]

    def finish(self, output: Translation) -> str:
        """Returns the text of an output, with every span in it."""
        if not (self._spans or self._reserved.spans or self._is_single_word or self._in_capitals or self._is_label):
            return output.text
        alignment = self._align(output)
        hidden = [span for span in self._spans if not self._forms[span]]
        words = place_spans(self._read(output), hidden, alignment, self._text)
        if self._is_single_word and is_padded(words, self._tokens):
            words = shorten(words, alignment, self._tokens)
        if self._is_label and words and words[-1].is_punctuation and words[-1].text != self._text[-1]:
            words = words[: len(words) - (words[-1].text in ".:")]
        for word in words if self._in_capitals else ():
            if not word.span or word.span.kind is Kind.TERM:
                word.text = to_capitals(word.text)
        return join(words).strip()

    def _align(self, output: Translation) -> Alignment:
        return Alignment(self.source, output, self._model.tokenizers, self._shown)

    def _read(self, output: Translation) -> Reading:
        return read(output.text, self._forms, self._reserved)

    def _can_show(self, span: Span) -> bool:
        if span.kind is Kind.TERM:
            return not any(self._model.source.unknown_ranges(self._text[span.start : span.end]))
        return self._model.source.can_encode(span.text) and self._model.target.can_encode(span.text)

    def _withhold(self, spans: Collection[Span]) -> None:
        """Writes `source` anew without these spans. If one tag is hidden, all are."""
        self._withheld.update(spans)
        if any(span.kind is Kind.TAG for span in spans):
            self._withheld.update(span for span in self._spans if span.kind is Kind.TAG)
        used = set(NUMBER.findall(" ".join([self._text, *(span.text for span in self._spans)])))
        stand_ins = itertools.filterfalse(used.__contains__, map(str, itertools.count(_FIRST_STAND_IN)))
        pairs = pair_tags(self._spans)
        paired = {*pairs, *pairs.values()}
        self.source, done = "", 0
        self._forms: dict[Span, str] = {}  # what the model should write for each span
        self._shown: dict[Span, Range] = {}
        for span in self._spans:
            self._append(self._prose(self._text[done : span.start]))
            if span not in self._withheld:
                written = self._text[span.start : span.end]
                shown, form = self._prose(written) if span.kind is Kind.TERM else written, span.text
            else:
                shown = form = "" if span.stands_apart else next(stand_ins)
                if shown and _GLUED.match(self.source[-1:] + shown):
                    self._append(" ")
                if not shown and self._text.startswith(tuple(".,;:!?"), span.end):
                    self.source = self.source.rstrip()
            self._forms[span], self._shown[span] = form, (len(self.source), len(self.source + shown))
            self.source += shown
            done = span.end
            if span in self._withheld - paired and _GLUED.match(self.source[-1:] + self._text[done : done + 1]):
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
        return self._model.source.respell(text)
