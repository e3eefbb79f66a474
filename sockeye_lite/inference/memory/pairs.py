"""`TranslationMemory`: reads approved pairs, and finds the exact and the near matches of a text."""

import logging
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.reader import FORM_SEPARATOR, ParallelOptions
from sockeye_lite.data_io.files.sides import direction
from sockeye_lite.data_io.files.text import TextChunk, one_line
from sockeye_lite.data_io.parallel_text import ParallelText, languages_of
from sockeye_lite.inference.memory.index import Index
from sockeye_lite.inference.options import MemoryOptions
from sockeye_lite.inference.text.accelerators import Accelerator, find_accelerator
from sockeye_lite.inference.text.spans import MASK, Span, find_syntax, is_valid_order
from sockeye_lite.tokenization.languages import closest_codes, same_language
from sockeye_lite.tokenization.sentences import normalize
from sockeye_lite.tokenization.tokenizer import Tokenizer
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

# These only sort texts under one key. Parsing each text of a large memory would take too long.
_MARK = re.compile(r" ?\([&_~]\w\)|[&_~](?=\w)")
_VARIABLE = re.compile(
    "%(?:\\(\\w+\\))?[-+#.$\\d]*[a-zA-Z@]+|%\\d+|\\$?\\{\\w*\\}|</?[a-zA-Z][^<>]*>|[\U00100000-\U0010fffd]"
)
_HAS_SYNTAX = re.compile("[&_~%{<\U00100000-\U0010fffd]")
_CARRIED_KINDS = ("placeholders", "tags", "lone-tags", "")


class Entry(NamedTuple):
    source: str
    target: str
    context: str = ""  # which tells equal sources apart, as msgctxt does
    plurals: str = ""  # the source's plural and each form of the target, with FORM_SEPARATOR between them


class Match(NamedTuple):
    source: str  # both without their accelerator marks
    target: str
    similarity: float  # these are as in `Neighbour`
    relevance: float


class TranslationMemory:
    """A later pair overrides an earlier one. Any number of threads may use it at once."""

    def __init__(self, tokenizers: TokenizerSet, *, is_searched: bool) -> None:
        """Only a memory that `is_searched` has near matches."""
        self._tokenizers = tokenizers
        self._entries: dict[str, list[Entry]] = {}  # by their keys
        self._index, self._lock = Index() if is_searched else None, threading.Lock()

    def read(self, options: MemoryOptions) -> None:
        """Adds the pairs of those files that are in the model's languages."""
        text = ParallelText([[path] for path in options.memory], ParallelOptions()).for_model(self._tokenizers)
        entries: list[Entry] = []
        others: dict[str, str] = {}
        for chunk in text.as_entries():
            if options.shares_memory and not chunk.languages[1]:
                raise InputError(
                    f"{chunk.origin} does not name its languages, so it is unclear which model it is for. "
                    "Give its columns titles such as en and de."
                )
            if self._suits(chunk):
                entries += map(Entry, *chunk.columns)
            else:
                others[chunk.origin] = direction(chunk.languages)
        own = direction(languages_of(self._tokenizers))
        if others and not (entries or options.shares_memory):
            name, languages = next(iter(others.items()))
            raise InputError(f"{name}: this memory is {languages}, but the model is for {own}.")
        logger.info(
            "The memory has %s pairs.%s",
            f"{self.add(entries):,}",
            "".join(f" {name} is not for {own}." for name in others),
        )

    def _suits(self, chunk: TextChunk) -> bool:
        (source, target), (reads, writes) = chunk.languages, languages_of(self._tokenizers)
        has_source = not (source and reads) or same_language(source, reads)
        return has_source and (not (target and writes) or bool(closest_codes(writes, [target])))

    def add(self, entries: Iterable[Entry]) -> int:
        """Returns how many of them have both sides, and so were added."""
        filled, new = [each for each in entries if each.source.strip() and each.target.strip()], []
        with self._lock:
            for entry in filled:
                if alike := self._entries.get(key := _key(entry.source)):
                    alike.append(entry)
                else:
                    self._entries[key] = [entry]
                    new.append(key)
            if self._index:
                self._index.add(new)
        return len(filled)

    def exact(self, text: str, context: str | None = None) -> str | None:
        """Returns the approved translation, with the text's own placeholders and accelerator mark.

        With a `context`, only a pair that has the same or none will do.
        """
        for entry in self._candidates(text, context):
            if entry.source == text and ("\n" in text or entry.target.isprintable()):
                return entry.target
            if (target := carried_over(entry, text, self._tokenizers.source)) is not None:
                lead, end = text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]
                return lead + (target.strip() if "\n" in text.strip() else one_line(target)) + end
        return None

    def exact_forms(self, singular: str, plural: str, context: str) -> list[str]:
        """Returns all forms of a message's approved translation, or nothing."""
        for entry in self._candidates(singular, context):
            source, *forms = entry.plurals.split(FORM_SEPARATOR)
            if (entry.source, source) == (singular, plural) and all(forms):
                return forms
        return []

    def _candidates(self, text: str, context: str | None) -> list[Entry]:
        """Returns the pairs that may be exact matches, with the best first."""
        alike = [
            each for each in self._entries.get(_key(text), ())[::-1] if context is None or each.context in ("", context)
        ]
        spelled = _spaced(text)
        return sorted(alike, key=lambda each: (each.context != (context or ""), _spaced(each.source) != spelled))

    def near(self, text: str, count: int, least: float) -> list[Match]:
        """Returns up to `count` pairs whose relevance to the text is above `least`, with the nearest first."""
        tokenizer, matches = self._tokenizers.source, []
        for key, *nearness in self._index.nearest(_key(text), count, least) if self._index else ():
            source, target = map(_spaced, self._entries[key][-1][:2])
            if tokenizer.split_tag(source)[0] == tokenizer.split_tag(text)[0]:
                if mark := find_accelerator(source, tokenizer):
                    source, target = mark.removed_from(source), _without_mark(target, mark.mark)
                matches.append(Match(source, target, *nearness))
        return matches


def _spaced(text: str) -> str:
    return " ".join(normalize(text).split())


def _key(text: str) -> str:
    return _spaced(_MARK.sub("", _VARIABLE.sub(MASK, text)) if _HAS_SYNTAX.search(text) else text)


def carried_over(entry: Entry, text: str, tokenizer: Tokenizer) -> str | None:
    """Returns the entry's target with the placeholders, tags and mark of `text`, if its source differs in no more."""
    source, text, target = _spaced(entry.source), _spaced(text), entry.target
    if source == text:
        return target
    old, new = (find_accelerator(each, tokenizer) for each in (source, text))
    source, text = (mark.removed_from(each) if mark else each for each, mark in ((source, old), (text, new)))
    before, after = _variables(source), _variables(text)
    if _between(source, before) != _between(text, after):
        return None
    carried = _with_variables(target, before, after)
    return carried and _with_accelerator(carried, old, new)


def _variables(text: str) -> list[Span]:
    return [span for span in find_syntax(text) if span.kind in _CARRIED_KINDS]


def _between(text: str, spans: Sequence[Span]) -> list[str]:
    starts, ends = [0, *(span.end for span in spans)], [*(span.start for span in spans), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _with_variables(target: str, before: Sequence[Span], after: Sequence[Span]) -> str | None:
    """Puts each span of `after` in the place of its twin in `before`. The target must have just those."""
    if [span.text for span in before] == [span.text for span in after]:
        return target
    twins: defaultdict[str, list[Span]] = defaultdict(list)
    for old, new in zip(before, after, strict=True):
        twins[old.text].append(new)
    own = _variables(target)
    if sorted(span.text for span in own) != sorted(span.text for span in before):
        return None
    order = [twins[span.text].pop(0) for span in own]
    if not is_valid_order(after, order):
        return None
    return "".join(map("".join, zip(_between(target, own), [*(span.text for span in order), ""], strict=True)))


def _with_accelerator(target: str, old: Accelerator | None, new: Accelerator | None) -> str:
    """The key that the translator chose stays, unless the text has no mark."""
    if not new:
        return _without_mark(target, old.mark) if old else target
    if not (old and (own := _find_mark(target, old.mark))):
        return new.put_into(target)
    return target[: own.start()] + own[0].replace(old.mark, new.mark) + target[own.end() :]


def _find_mark(target: str, mark: str) -> re.Match[str] | None:
    spans = find_syntax(target)
    free = (each for each in _MARK.finditer(target) if not any(span.start <= each.start() < span.end for span in spans))
    return next((each for each in free if mark in each[0]), None)


def _without_mark(target: str, mark: str) -> str:
    own = _find_mark(target, mark)
    return target[: own.start()] + target[own.end() :] if own else target
