"""Puts each span of a sentence into an output exactly once, whatever the model wrote.

A slot is a place between words: 2 * i lies directly after word i - 1, and 2 * i + 1 directly before word i.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from sockeye_lite.inference.text.numbers import in_digits_of
from sockeye_lite.inference.text.reading import WORD, Alignment, Reading, Word, best_run, capitalized, stands_alone
from sockeye_lite.inference.text.spans import Role, Span, fixed_in_order, is_valid_order, pair_tags

_ALIGNED = 0.35  # with this share of its attention on a span, a word is the model's attempt at it


def accept_number_words(reading: Reading, alignment: Alignment) -> None:
    """Takes the word that attends to a missing small number for that number, written out."""
    for span in [span for span in reading.missing if span.kind == "small-numbers" and not reading.numbers]:
        shares = alignment.shares(reading.words, alignment.shown[span])
        word = reading.words[int(shares.argmax())] if shares.max(initial=0) >= _ALIGNED else None
        if word and not word.span and word.text.isalpha():
            word.span, word.is_rendering = span, True
            reading.missing.remove(span)


def place_spans(reading: Reading, hidden: Sequence[Span], alignment: Alignment, sentence: str) -> list[Word]:
    """Returns the output's words with all spans. `hidden` are the tags and marks that the model did not see."""
    words, spans = list(reading.words), list(alignment.shown)
    for span in reading.missing:
        _place_missing(span, words, [*reading.surplus, *reading.numbers], alignment)
    garbled = _garbled(reading.numbers, alignment)
    for word in [word for word in words if not word.span and (word in reading.surplus or word in garbled)]:
        _remove(word, words)

    fixed = [span for span in fixed_in_order(spans) if span not in hidden]
    for word, span in zip([word for word in words if word.span in fixed], fixed, strict=True):
        word.span, word.is_rendering = span, False
    for word in words:
        if word.span and not word.is_rendering:
            word.text = _written(word.span, word)
    if hidden:
        words = _with_hidden(words, hidden, alignment, sentence)
    _separate(words)
    return words


def _written(span: Span, word: Word) -> str:
    """Returns a span's text. A number gets the digits in which the model wrote its stand-in."""
    has_digits = span.number and any(map(str.isdecimal, word.text))
    return in_digits_of(span.text, word.text) if has_digits else span.text


def _place_missing(span: Span, words: list[Word], strays: Sequence[Word], alignment: Alignment) -> None:
    """Puts a span in place of the words that the model wrote for it, or else beside its neighbour's translation."""
    start, end = alignment.shown[span]
    shares = alignment.shares(words, (start, end))
    shares += [_ALIGNED * (word in strays or word.text == "<unk>") * (span.role is not Role.TERM) for word in words]
    shares[[word.span is not None for word in words]] = -len(words)
    if shares.max(initial=0) >= _ALIGNED:
        longest = len(alignment.source[start:end].split())
        first, last = best_run(shares - shares.max() / 2, longest)
        begins = span.role is Role.TERM and first == 0 and words[0].text[0].isupper()
        text = capitalized(span.text) if begins else _written(span, words[first])
        words[first:last] = [Word(text, words[first].space, span=span, is_rendering=True)]
        return
    index = _slot(span, words, alignment, after=True) // 2
    if index < len(words) and not words[index].is_punctuation:
        words[index].space = words[index].space or " "
    words.insert(index, Word(span.text, " " * (index > 0), span=span))


def _garbled(numbers: Sequence[Word], alignment: Alignment) -> list[Word]:
    """Returns the numbers that the model made of a span, and not of a word such as "two"."""
    parts = [part for span, part in alignment.shown.items() if span.role in (Role.NUMBER, Role.WORD) and numbers]
    shares = sum((alignment.shares(numbers, part) for part in parts), np.zeros(len(numbers)))
    return list(itertools.compress(numbers, shares >= _ALIGNED / 2))


def _remove(word: Word, words: list[Word]) -> None:
    index = words.index(word)
    del words[index]
    if index < len(words) and not (index and word.space and words[index].is_punctuation):
        words[index].space = " " * (index > 0)  # its neighbours must not join into something new


def _slot(span: Span, words: Sequence[Word], alignment: Alignment, after: bool) -> int:
    """Returns the slot after the translation of the source word before a span, or before that of the next word."""
    start, end = alignment.shown[span]
    neighbours = [match.span() for match in WORD.finditer(alignment.source) if match[0][0].isalnum()]
    earlier, later = [each for each in neighbours if each[0] < start], [each for each in neighbours if each[1] > end]
    if not earlier or not words:
        return 1
    if not later:
        closing = sum(1 for _ in itertools.takewhile(lambda word: word.is_punctuation, reversed(words)))
        return 2 * (len(words) - closing * bool(alignment.source[end:].strip()))
    index = int(alignment.shares(words, earlier[-1] if after else later[0]).argmax())
    return 2 * index + (2 if after else 1)


def _with_hidden(words: list[Word], hidden: Sequence[Span], alignment: Alignment, sentence: str) -> list[Word]:
    """Inserts tags around the translation of what they enclosed, and other spans beside that of their neighbours."""
    spans = list(alignment.shown)
    before = {span: " " * sentence[span.start - 1 : span.start].isspace() for span in hidden}
    after = {span: " " * sentence[span.end : span.end + 1].isspace() for span in hidden}
    slots: dict[Span, float] = {word.span: 2 * index + 1.5 for index, word in enumerate(words) if word.span}
    for opening, closing in pair_tags(hidden).items():
        inside = alignment.shown[opening][1], alignment.shown[closing][0]
        if words and alignment.source[slice(*inside)].strip():
            first, end = alignment.project(words, inside)
            slots |= {opening: 2 * first + 1, closing: 2 * end}
    for span in hidden:
        if span not in slots:
            slots[span] = _slot(span, words, alignment, after=bool(after[span] or not before[span]))
    if not is_valid_order(spans, sorted(spans, key=slots.__getitem__)):
        _keep_source_order(spans, slots)

    inserted = {Word(span.text, "", span=span): slots[span] for span in hidden}
    positions = {word: 2 * index + 1.5 for index, word in enumerate(words)} | inserted
    merged = sorted(positions, key=positions.__getitem__)
    for word in filter(inserted.__contains__, merged):
        assert word.span is not None
        index = int(inserted[word]) // 2
        if inserted[word] % 2 and index < len(words):
            word.space, words[index].space = words[index].space, after[word.span]
        else:
            word.space = before[word.span]
    return merged


def _keep_source_order(spans: Sequence[Span], slots: dict[Span, float]) -> None:
    """Moves tags until they and the spans with a fixed order follow each other as in the source."""
    fixed = fixed_in_order(spans)
    chain = [span for span in spans if span.role is Role.TAG or span in fixed]
    lowest = 0.0
    for number, span in enumerate(chain):
        if slots[span] % 1:  # it is one of the words, and stays
            lowest = slots[span] + 0.5
        else:
            highest = next((slots[each] - 0.5 for each in chain[number:] if slots[each] % 1), np.inf)
            lowest = slots[span] = min(max(slots[span], lowest), highest)


def _separate(words: Sequence[Word]) -> None:
    """Adds spaces around each span that would run into its neighbours."""
    for index, word in enumerate(words):
        if word.span and not word.span.stands_apart:
            left, right = join(words[max(0, index - 2) : index]) + word.space, join(words[index + 1 : index + 5])
            if not stands_alone(left + word.text, len(left), len(left + word.text)):
                word.space = " "
            if not stands_alone(word.text + right, 0, len(word.text)) and right:
                words[index + 1].space = " "


def join(words: Sequence[Word]) -> str:
    return "".join(word.space + word.text for word in words)
