"""The `Document` interface, for files that are translated into their own format, and the `Passage`s of their text."""

import bisect
import itertools
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, AnyStr, NamedTuple, Protocol

import regex

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.sides import UNKNOWN, Languages
from sockeye_lite.tokenization.languages import closest_codes, language_name, language_of_title
from sockeye_lite.tokenization.masking import MASK, Code, mask

logger = logging.getLogger(__name__)

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_AFTER_UNSPACED = rf"(?<={_UNSPACED}|[\u3001\u3002\uff0c])"
_NEEDLESS_BREAK = regex.compile(rf"{_AFTER_UNSPACED}\n(?={_UNSPACED})")
_TAG_OR_GAP = regex.compile(rf"</?\w[^<>]*>|\{{[^{{}}]*\}}|(?P<gap>(?<=\S) +|{_AFTER_UNSPACED}(?={_UNSPACED}))")
_PAUSES = ",;:.!?\u3001\u3002\uff0c"
_PAUSE_BONUS = 8  # a cut after one of these is worth so many characters of imbalance

MAX_TEXT_CHARACTERS = 100_000  # of one cue, message, segment or paragraph

Translations = Mapping[str, str]  # by their sources, without those that the model failed at


class Provenance(NamedTuple):
    """Where a translation came from, and whether a person must read it."""

    origin: str = "model"
    match: float | None = None
    confidence: float | None = None
    is_doubtful: bool = False

    @classmethod
    def of_all(cls, parts: Sequence["Provenance"]) -> "Provenance":
        """An entry is as good as its weakest part."""
        origins = {part.origin for part in parts} or {"model"}
        confidences = [part.confidence for part in parts if part.confidence is not None]
        return cls(
            origins.pop() if len(origins) == 1 else "guided",
            min((part.match for part in parts if part.match is not None), default=None),
            min(confidences, default=None) if len(confidences) == len(parts) else None,
            any(part.is_doubtful for part in parts),
        )

    @property
    def says_more(self) -> bool:
        """Whether it tells anything but that a model has translated."""
        return self != Provenance()

    def __str__(self) -> str:
        facts = [f"Origin: {self.origin}"]
        facts += [] if self.match is None else [f"match {self.match:.0%}"]
        facts += [] if self.confidence is None else [f"confidence {self.confidence:.2f}"]
        return ", ".join(facts + ["doubtful"] * self.is_doubtful)


APPROVED = Provenance("memory", 1.0, 1.0)


class Memory(Protocol):
    """Approved translations, as `inference.memory.pairs.TranslationMemory` has them."""

    def exact(self, text: str, context: str | None = None) -> str | None: ...

    def exact_forms(self, singular: str, plural: str, context: str) -> list[str]: ...


class Passage:
    """Each code is masked. Text handling puts each mask at its place in the output, once and properly nested."""

    def __init__(self, parts: Iterable[str | Code], gaps: re.Pattern[str] | None = None, wrap: bool = False) -> None:
        """The text is cut at `gaps`, which are copied. Other line breaks are spaces, and return only with `wrap`."""
        self._wrap = wrap
        text, self._markups = mask(parts)
        self._pieces = gaps.split(text) if gaps else [text]  # text and gaps by turns

    @property
    def sources(self) -> list[str]:
        return [source for source in map(_source, self._pieces[::2]) if source]

    def accepts(self, source: str, translation: str) -> bool:
        """Says whether the translation of one of the `sources` has text, and its masks."""
        has_masks = sorted(MASK.findall(source)) == sorted(MASK.findall(translation))
        return has_masks and bool(MASK.sub("", translation).strip())

    def is_translated(self, translations: Mapping[str, str]) -> bool:
        return all(source in translations for source in self.sources)

    def render(self, translations: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
        """Returns the translated passage with its codes. `escape` is applied to the text between them.

        A source that `translations` lacks stays as it is.
        """
        pieces = list(self._pieces)
        for index, piece in enumerate(pieces):
            if index % 2 == 0 and (source := _source(piece)) in translations:
                text = translations[source].strip()
                lines = piece.strip().count("\n") + 1 if self._wrap else 1
                pieces[index] = piece.replace(piece.strip(), "\n".join(cut(text, [1] * lines)), 1)
        parts = MASK.split("".join(pieces))
        return "".join(self._markups[part] if index % 2 else escape(part) for index, part in enumerate(parts))


def _source(piece: str) -> str:
    return joined(map(str.strip, piece.strip().split("\n"))) if any(map(str.isalpha, piece)) else ""


def joined(lines: Iterable[str]) -> str:
    """Returns lines as one. Chinese and Japanese get no space between them."""
    return _NEEDLESS_BREAK.sub("", "\n".join(lines)).replace("\n", " ")


def cut(text: str, shares: Sequence[int], *, splits_elements: bool = True) -> list[str]:
    """Cuts a text between words, into up to one piece for each share and of about that size."""
    places, depth = [], 0
    for found in _TAG_OR_GAP.finditer(text):
        if found["gap"] is not None and (splits_elements or depth <= 0):
            places.append(found.start())
        elif found[0].startswith("<"):
            depth += -1 if found[0].startswith("</") else 1
    count, total = min(len(shares) - 1, len(places)), sum(shares)
    cuts, first = [0], 0
    for number, share in enumerate(itertools.accumulate(shares[:count]), 1):
        ideal, last = len(text) * share / total, len(places) - count + number  # each later cut needs a place too
        near = bisect.bisect(places, ideal, first, last)
        best = min(
            range(max(first, near - 2), min(last, near + 2)),
            key=lambda index: abs(places[index] - ideal) - _PAUSE_BONUS * (text[places[index] - 1] in _PAUSES),
        )
        cuts.append(places[best])
        first = best + 1
    return [text[start:end].strip(" ") for start, end in itertools.pairwise([*cuts, len(text)])]


class Document(ABC):
    """A file in which passages are replaced by their translations. All else is copied, never written anew."""

    def __init__(self, name: str, text: str, model_languages: Languages = UNKNOWN) -> None:
        self.name, self.model_languages = name, model_languages
        body = text.lstrip("\ufeff \t\r\n")
        self.lead = text[: len(text) - len(body)]  # a byte order mark and blank lines
        self._line_end = next(iter(re.findall(r"\r{0,2}\n|\r", text[: 1 << 20])), "\n")
        self.text = re.sub(r"\r{0,2}\n|\r", "\n", body)
        self.language = ""  # the target language, if the file names one
        self.passages: list[Passage] = []
        self.kept = 0  # how many entries have a translation already, or must get none
        self.provenances: dict[str, Provenance] = {}  # by source, as far as whoever translates has told them
        self.recalled = 0  # how many entries the memory has filled as a whole
        self.parse()

    @abstractmethod
    def parse(self) -> None:
        """Finds the `passages` to translate."""

    @abstractmethod
    def render(self, translations: Translations) -> str:
        """Returns `text` with the translations of the passages in it."""

    def recall(self, memory: Memory) -> None:
        """Takes from the memory the entries that are more than their passages, as those with a context are."""
        return

    def provenance_of(self, passages: Iterable[Passage]) -> Provenance:
        sources = (source for passage in passages for source in passage.sources)
        return Provenance.of_all([self.provenances.get(source, Provenance()) for source in sources])

    def merged_into(self, old: Any) -> str:
        """Returns the text of `old` with the entries that only this file has. Only bilingual formats can do that."""
        raise NotImplementedError

    def continuing(self, old: "Document") -> "Document":
        """Returns the document whose translation takes the place of `old`, and keeps all that people wrote there."""
        if self.language and old.language and not _fits(self.language, old.language):
            raise self.merge_error(old, f"it is in {_named(old.language)}, not in {_named(self.language)}")
        text = old.lead + self.merged_into(old).replace("\n", old._line_end)
        return type(self)(old.name, text, self.model_languages)

    def merge_error(self, old: "Document", problem: str) -> InputError:
        return InputError(
            f"{old.name} holds translations that must not be lost, and cannot be merged with {self.name}: {problem}. "
            "Choose another --output, or delete the file."
        )

    def translate(self, translate: Callable[[Sequence[str]], Sequence[str]]) -> str:
        """Returns the translated file. `translate` must keep the tags and placeholders of the lines that it gets."""
        sources = list(dict.fromkeys(source for passage in self.passages for source in passage.sources))
        translations = accepted(self.passages, dict(zip(sources, translate(sources), strict=True)))
        if failed := [source for source in sources if source not in translations]:
            logger.warning(
                "%s: %d of the texts stay untranslated, as the model gave nothing or broke their tags, first %r.",
                *(self.name, len(failed), failed[0][:60]),
            )
        return self.lead + self.render(translations).replace("\n", self._line_end)

    @property
    def lines_before(self) -> str:
        """The blank lines that stand before `text` in the file."""
        return "\n" * self.lead.count("\n")

    def line_at(self, position: int) -> int:
        return len(self.lines_before) + self.text.count("\n", 0, position) + 1

    def too_long(self, line: int) -> InputError:
        return InputError(f"{self.name}, line {line}: a text exceeds the limit of {MAX_TEXT_CHARACTERS:,} characters.")

    def require_languages(self, source: str, target: str) -> None:
        """Notes the languages that the file, or a part of it, names. They must be the model's."""
        source, target = _code(source), _code(target)
        for word, named, own in zip(("from", "into"), (source, target), self.model_languages, strict=True):
            if named and own and not _fits(named, own):
                raise InputError(
                    f"{self.name} is to be translated {word} {_named(named)}, but the model translates {word} "
                    f"{_named(own)}. Choose a model for that language, or correct the language in the file."
                )
        if target and self.language and not _fits(target, self.language):
            raise InputError(
                f"{self.name} has parts for {_named(self.language)} and for {_named(target)}, but a model translates "
                "into one language. Split the file."
            )
        self.language = self.language or target


def _fits(named: str, other: str) -> bool:
    """Says whether a model for the `other` language serves the `named` one, as one for de-DE does for de-AT."""
    return bool(closest_codes(named, [other]))


def _code(named: str) -> str:
    """Returns the code of a language that a file names, or nothing for a blank such as LANGUAGE or und."""
    is_code = re.match(r"(?i)(?!und|mul|zxx|ll\b|xx\b)[a-z]{2,3}(?![a-z])", named)
    return named if is_code else language_of_title(named) or ""


def _named(code: str) -> str:
    return code if (name := language_name(code)) == code else f"{name} ({code})"


def accepted(passages: Iterable[Passage], results: Translations) -> Translations:
    """Returns those of a model's results that have text, and all tags of their sources."""
    return {
        source: results[source]
        for passage in passages
        for source in passage.sources
        if passage.accepts(source, results[source])
    }


def with_utf8_declared(xml: str) -> str:
    return re.sub(r"""\A(<\?xml[^>]*encoding\s*=\s*["'])(?!(?i:utf-8))[^"']*""", r"\1UTF-8", xml)


def edited(text: AnyStr, edits: Iterable[tuple[int, int, AnyStr]]) -> AnyStr:
    """Returns the text with each of these ranges replaced. Insertions at one place keep their order."""
    parts: list[AnyStr] = []
    done = 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[done:start], new]
        done = end
    parts.append(text[done:])
    return text[:0].join(parts)
