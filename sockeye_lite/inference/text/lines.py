"""Cuts a line into sentences or words for the model and what is copied, and puts its translation together."""

import bisect
import dataclasses
import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import regex

from sockeye_lite.inference.text import syntax
from sockeye_lite.inference.text.accelerators import Accelerator, find_accelerator
from sockeye_lite.inference.text.glossary import Glossary
from sockeye_lite.inference.text.reading import reserved_characters
from sockeye_lite.inference.text.sentence import Model, Sentence
from sockeye_lite.inference.text.sentences import Splitter, gap_between, is_one_token
from sockeye_lite.inference.text.spans import (
    MASK,
    Role,
    Span,
    find_spans,
    find_syntax,
    masked,
    pair_tags,
    protected_spans,
)
from sockeye_lite.tokenization.languages import parse_language
from sockeye_lite.tokenization.tokenizer import WordTokenizer

_MAX_DEPTH = 8  # of ICU arguments inside each other. Deeper ones are copied
_COUNT = regex.compile(r"'#'(*SKIP)(*FAIL)|#")
_LAST_WORD, _FIRST_WORD = regex.compile(r"(?r)\S{0,30}"), regex.compile(r"\S{0,30}")

_CASES = {"lower": str.lower, "upper": str.upper, "title": str.title}
# Tags, or a bundle such as V;PST;3.
FEATURES = regex.compile(r"(<[^\s<>]+>|>>\S+<<|(?<=\s)[\p{Lu}\d.+()_]+(?:[;|,=][\p{Lu}\d.+()_]+)+(?!\S))")
_PUNCTUATION = regex.compile(r"\p{P}")
_APOSTROPHES = "'\u2019"


@dataclass
class Line:
    """A line, or a branch of an ICU argument in it."""

    sentences: list[Sentence] = field(default_factory=list)  # or words, for a model of words
    gaps: list[str] = field(default_factory=lambda: [""])  # what is copied before, between and after them
    unreadable: list[str] = field(default_factory=list)  # words that get no answer
    accelerator: Accelerator | None = None
    entities: dict[int, str] = field(default_factory=dict)  # the quotation marks that it writes as such
    arguments: dict[str, list["str | Line"]] = field(default_factory=dict)  # their syntax and branches, by their text
    quotes_all: bool | None = None  # in a message: whether each apostrophe is doubled, or only one that would quote
    fits_gaps: bool = False  # the script of the translation decides on the space between sentences

    def all_sentences(self) -> Iterator[Sentence]:
        yield from self.sentences
        for parts in self.arguments.values():
            yield from (each for part in parts if isinstance(part, Line) for each in part.all_sentences())

    def render(self, translations: Mapping[Sentence, str]) -> str:
        pieces = [self.gaps[0]]
        for number, (sentence, gap) in enumerate(zip(self.sentences, self.gaps[1:], strict=True), 1):
            text = translations[sentence]
            pieces += [text, gap_between(text, gap) if self.fits_gaps and number < len(self.sentences) else gap]
        text = "".join(pieces)
        if self.accelerator:
            text = self.accelerator.put_into(text)
        if not (self.entities or self.arguments or self.quotes_all is not None):
            return text
        pieces, done = [], 0
        for span in find_syntax(text):
            parts = self.arguments.get(span.text, [span.text])
            pieces.append(self._escaped(text[done : span.start], span.text))
            pieces += [part if isinstance(part, str) else part.render(translations) for part in parts]
            done = span.end
        return "".join([*pieces, self._escaped(text[done:], "}")])

    def _escaped(self, prose: str, following: str) -> str:
        prose = prose.translate(self.entities)
        return prose if self.quotes_all is None else syntax.quoted(prose, following, self.quotes_all)


class LineReader:
    """Reads lines for a model of sentences."""

    def __init__(self, model: Model, patterns: Sequence[str], glossary: Glossary | None) -> None:
        self._model, self._patterns, self._glossary = model, patterns, glossary
        self._tokenizer = model.tokenizers.source
        language, rules = parse_language(model.tokenizers.prompt.source_lang or "en").base, model.habits.text_rules
        obeyed = (rule in rules for rule in ("split-sentences", "copy-labels", "copy-wordless"))
        self._splitter = Splitter(language, self._tokenizer, *obeyed)

    def read(self, text: str) -> Line:
        return self._read(text, 0, None, None) if text.strip() else Line()

    def _read(self, text: str, depth: int, count: str | None, quotes_all: bool | None) -> Line:
        """`count` is as in `icu.Branch`."""
        line = Line(quotes_all=quotes_all, fits_gaps=self._splitter.splits)
        arguments = list(syntax.find_arguments(text)) if not self._model.rewrites("", "messages") else []
        if arguments and quotes_all is None:
            line.quotes_all = "''" in text or any(each.is_java for each in arguments)
        text = self._as_read(text, line)
        if (found := find_accelerator(text, self._tokenizer)) and not self._model.rewrites(found.mark, "accelerators"):
            line.accelerator, text = found, found.removed_from(text)
        for each in syntax.find_arguments(text) if arguments and depth < _MAX_DEPTH else ():
            parts = self._argument_parts(text, each, depth, count, line.quotes_all)
            line.arguments[text[each.start : each.end]] = list(parts)
        ranges, spans = self._splitter.find(text, self._spans(text, count))
        starts, reserved = [span.start for span in spans], reserved_characters(text, spans) if spans else ""
        reserved += "{}|#" * bool(depth)

        def spans_in(start: int, end: int) -> list[Span]:
            inside = spans[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
            return [dataclasses.replace(span, start=span.start - start, end=span.end - start) for span in inside]

        line.gaps, done = [], 0
        for start, end in ranges:
            line.gaps.append(_copy(text[done:start], spans_in(done, start)))
            is_label = text.startswith(":", end) or bool(depth or line.accelerator)
            line.sentences.append(Sentence(text[start:end], self._model, spans_in(start, end), reserved, is_label))
            done = end
        line.gaps.append(_copy(text[done:], spans_in(done, len(text))))
        return line

    def _as_read(self, text: str, line: Line) -> str:
        """Returns the text with characters in place of the entities and doubled apostrophes that only spell them."""
        if "&" not in text and line.quotes_all is None:
            return text
        pieces, done = [], 0
        unquoted = str if line.quotes_all is None else syntax.unquoted
        for span in find_syntax(text):
            character = html.unescape(span.text)
            is_new = span.kind == "entities" and not self._model.has_seen(span.kind)
            is_read = is_new and not self._model.source.lacks(character)
            if is_read and character in "'\"" and character not in text:
                line.entities[ord(character)] = span.text
            pieces += [unquoted(text[done : span.start]), character if is_read else span.text]
            done = span.end
        return "".join([*pieces, unquoted(text[done:])])

    def _argument_parts(
        self, text: str, argument: syntax.Argument, depth: int, count: str | None, quotes_all: bool | None
    ) -> Iterator[str | Line]:
        done = argument.start
        for branch in argument.branches:
            yield text[done : branch.start]
            own = count if branch.count is None else branch.count
            yield self._read(text[branch.start : branch.end], depth + 1, own, bool(quotes_all))
            done = branch.end
        yield text[done : argument.end]

    def _spans(self, text: str, count: str | None) -> list[Span]:
        """Returns the spans to protect."""
        model, spans = self._model, find_spans(text, self._patterns, self._glossary)
        if count is not None:
            places = (match.start() for match in _COUNT.finditer(masked(text, spans, MASK)))
            spans += [Span(place, place + 1, Role.WORD, "#", shown_as=count) for place in places]
        pairs = pair_tags(spans)
        paired = {*pairs, *pairs.values()}

        def is_protected(span: Span) -> bool:
            if model.rewrites(span.text, span.kind) or (span.kind == "entities" and model.has_seen(span.kind)):
                return False
            word = _LAST_WORD.match(text, 0, span.start)[0] + span.text + _FIRST_WORD.match(text, span.end)[0]
            may_be_token = span.kind in ("lone-tags", "tags", "codes", "entities") and not model.has_seen(span.kind)
            forms = (span.text, word.rstrip(".,!?")) if may_be_token and span not in paired else ()
            return not any(is_one_token(each, self._tokenizer) for each in forms)

        return protected_spans(text, spans, is_protected, None if model.reads_anything else model.source)


def _copy(text: str, spans: Sequence[Span]) -> str:
    """Returns text that needs no model, with the glossary's terms translated."""
    pieces, done = [], 0
    for span in (span for span in spans if span.role is Role.TERM):
        pieces += [text[done : span.start], span.text]
        done = span.end
    return "".join([*pieces, text[done:]])


def read_words(text: str, model: Model) -> Line:
    """Returns the words that the model gets, in its own case. Markup is copied, and what it cannot read is named."""
    line, done = Line(), 0
    markup = [(span.start, span.end) for span in find_syntax(text) if _is_markup(span, model)]
    for start, end in [*markup, (len(text), len(text))]:
        for is_word, part in _parts(text[done:start], model):
            if not is_word:
                line.gaps[-1] += part
            elif source := _source(part, model):
                line.sentences.append(Sentence(source, model))
                line.gaps.append("")
            else:
                line.unreadable.append(part)
                line.gaps[-1] = line.gaps[-1].rstrip(" ")
        line.gaps[-1] += text[start:end]
        done = end
    line.gaps[0] = line.gaps[0].lstrip(" ")
    line.gaps[-1] = line.gaps[-1].rstrip(" ")
    return line


def _is_markup(span: Span, model: Model) -> bool:
    """Says whether a span is copied. To a model that reads more than single words, a tag may be a feature."""
    is_plain = "word-by-word" in model.habits.text_rules and not model.has_seen(span.kind)
    return not span.kind or (span.kind in ("tags", "lone-tags", "placeholders") and is_plain)


def _parts(text: str, model: Model) -> Iterator[tuple[bool, str]]:
    """Yields the parts of a text, and for each whether it is one for the model."""
    if "word-by-word" not in model.habits.text_rules:
        yield from ((bool(part.strip()), part) for part in regex.split(r"(?s)(\S(?:.*\S)?)", text))
        return
    stops = "".join(_unknown_punctuation(text, model).difference(_APOSTROPHES))
    is_spoken = isinstance(model.tokenizers.target, WordTokenizer)  # phones have no punctuation between them
    for number, part in enumerate(regex.split(rf"([\s{regex.escape(stops)}]+)", text)):
        if part:
            yield not number % 2, " " if number % 2 and is_spoken else part


def _source(word: str, model: Model) -> str:
    """Returns a word as the model should read it, or nothing if it cannot. One that copies keeps the case."""
    recase = str if model.reads_anything else _CASES.get(model.habits.word_case or "", str)
    source = "".join(part if number % 2 else recase(part) for number, part in enumerate(FEATURES.split(word)))
    if model.reads_anything:
        return source
    source = source.translate(dict.fromkeys(map(ord, _unknown_punctuation(source, model)))).strip()
    return "" if model.source.lacks(source) else source


def _unknown_punctuation(text: str, model: Model) -> set[str]:
    return set(filter(model.source.lacks, set(_PUNCTUATION.findall(text))))
