"""`Passage`: a text of a document, cut into the lines that a model translates and put together again."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

import regex

from sockeye_lite.tokenization.masking import MASK, Code, mask

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_AFTER_UNSPACED = rf"(?<={_UNSPACED}|[\u3001\u3002\uff0c])"
_NEEDLESS_BREAK = regex.compile(rf"{_AFTER_UNSPACED}\n(?={_UNSPACED})")
_TAG_OR_GAP = regex.compile(rf"</?\w[^<>]*>|\{{[^{{}}]*\}}|(?P<gap>(?<=\S) +|{_AFTER_UNSPACED}(?={_UNSPACED}))")
_PAUSES = ",;:.!?\u3001\u3002\uff0c"
_PAUSE_BONUS = 8  # a cut after one of these is worth so many characters of imbalance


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
