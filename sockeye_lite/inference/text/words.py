"""Reads a line for a model of words, such as one that has learned from a lexicon."""

from collections.abc import Iterator

import regex

from sockeye_lite.inference.text.lines import Line
from sockeye_lite.inference.text.sentence import Model, Sentence
from sockeye_lite.inference.text.spans import Span, find_syntax
from sockeye_lite.tokenization.words import WordTokenizer

_CASES = {"lower": str.lower, "upper": str.upper, "title": str.title}
# Tags, or a bundle such as V;PST;3.
FEATURES = regex.compile(r"(<[^\s<>]+>|>>\S+<<|(?<=\s)[\p{Lu}\d.+()_]+(?:[;|,=][\p{Lu}\d.+()_]+)+(?!\S))")
_PUNCTUATION = regex.compile(r"\p{P}")
_APOSTROPHES = "'\u2019"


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
    """Returns a word as the model should read it, or nothing if it cannot."""
    recase = _CASES.get(model.habits.word_case or "", str)
    source = "".join(part if number % 2 else recase(part) for number, part in enumerate(FEATURES.split(word)))
    if model.reads_anything:
        return source
    source = source.translate(dict.fromkeys(map(ord, _unknown_punctuation(source, model)))).strip()
    return "" if model.source.lacks(source) else source


def _unknown_punctuation(text: str, model: Model) -> set[str]:
    return set(filter(model.source.lacks, set(_PUNCTUATION.findall(text))))
