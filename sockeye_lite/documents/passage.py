"""`Passage`: a text of a document, cut into the lines that a model translates and put together again."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping

from sockeye_lite.tokenization.masking import MASK, Code, mask

_SPACE = re.compile(r"<[^<>]*>|\{[^{}]*\}|( )")  # only one outside tags and placeholders may become a line break
_IDEOGRAPHS = re.compile("(?<=[\u3001-\u9fff\uff0c])(?=[\u3041-\u9fff])")


class Passage:
    """Each code is masked. Text handling puts each mask at its place in the output, once and properly nested."""

    def __init__(self, parts: Iterable[str | Code], gaps: re.Pattern[str], wrap: bool = True) -> None:
        """The text is cut at `gaps`, which are copied. Other line breaks are spaces, and return only with `wrap`."""
        self._wrap = wrap
        text, self._markups = mask(parts)
        self._pieces = gaps.split(text)  # text and gaps by turns

    @property
    def sources(self) -> list[str]:
        return [source for source in map(_source, self._pieces[::2]) if source]

    def accepts(self, source: str, translation: str) -> bool:
        """Says whether the translation of one of the `sources` has text, and its masks."""
        has_masks = sorted(MASK.findall(source)) == sorted(MASK.findall(translation))
        return has_masks and bool(MASK.sub("", translation).strip())

    def render(self, translations: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
        """Returns the translated passage with its codes. `escape` is applied to the text between them.

        A source that `translations` lacks stays as it is.
        """
        pieces = list(self._pieces)
        for index, piece in enumerate(pieces):
            if index % 2 == 0 and (source := _source(piece)) in translations:
                text = translations[source].strip()
                lines = piece.strip().count("\n") + 1 if self._wrap else 1
                pieces[index] = piece.replace(piece.strip(), _wrapped(text, lines), 1)
        parts = MASK.split("".join(pieces))
        return "".join(self._markups[part] if index % 2 else escape(part) for index, part in enumerate(parts))


def _source(piece: str) -> str:
    return " ".join(line.strip() for line in piece.strip().split("\n")) if any(map(str.isalpha, piece)) else ""


def _wrapped(text: str, count: int) -> str:
    """Returns the text on up to `count` lines of about equal length."""
    if count == 1:
        return text
    places = [space.start() for space in _SPACE.finditer(text) if space[1]]
    places = places or [place.start() for place in _IDEOGRAPHS.finditer(text)]
    ideal = (len(text) * line / count for line in range(1, count))
    cuts = sorted({min(places, key=lambda place: abs(place - each)) for each in ideal if places})
    lines = (text[start:end].strip(" ") for start, end in itertools.pairwise([0, *cuts, len(text)]))
    return "\n".join(filter(None, lines))
