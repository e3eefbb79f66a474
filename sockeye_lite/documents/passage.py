"""`Passage`: a text of a document, cut into the lines that a model translates and put together again."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

_SPACE = re.compile(r"<[^<>]*>|\{[^{}]*\}|( )")  # only one outside tags and placeholders may become a line break
_IDEOGRAPHS = re.compile("(?<=[\u3001-\u9fff\uff0c])(?=[\u3041-\u9fff])")


class Code(NamedTuple):
    """Markup inside a text, which is copied as it is."""

    markup: str
    role: Literal["opens", "closes", "mark", "word"]  # a word stands for text, such as a name that is filled in later


class Passage:
    """The model gets each code as a short tag or placeholder, which text handling puts at its place in the output."""

    def __init__(self, parts: Iterable[str | Code], gaps: re.Pattern[str], wrap: bool = True) -> None:
        """The text is cut at `gaps`, which are copied. Other line breaks are spaces, and return only with `wrap`."""
        self._wrap = wrap
        self._codes: dict[str, str] = {}
        self._pieces = gaps.split(self._with_markers(list(parts)))  # text and gaps by turns

    def _with_markers(self, parts: list[str | Code]) -> str:
        plain = "".join(part for part in parts if isinstance(part, str))
        taken = set(re.findall(r"[<{]/?(g+)\d", plain))
        stem = next(name for count in itertools.count(1) if (name := "g" * count) not in taken)
        self._marker = re.compile(rf"(</?{stem}\d+/?>|\{{{stem}\d+\}})")
        texts, opened = [], []
        for number, part in enumerate(parts):
            if isinstance(part, str):
                texts.append(part)
                continue
            if part.role == "opens":
                opened.append(number)
            if part.role == "closes" and opened:
                marker = f"</{stem}{opened.pop()}>"
            else:
                marker = {"opens": "<%s>", "word": "{%s}"}.get(part.role, "<%s/>") % f"{stem}{number}"
            self._codes[marker] = part.markup
            texts.append(marker)
        return "".join(texts)

    @property
    def sources(self) -> list[str]:
        return [source for source in map(self._source, self._pieces[::2]) if source]

    def _source(self, piece: str) -> str:
        has_words = any(map(str.isalpha, self._marker.sub("", piece)))
        return " ".join(line.strip() for line in piece.strip().split("\n")) if has_words else ""

    def accepts(self, source: str, translation: str) -> bool:
        """Says whether the translation of one of the `sources` has text, and each code once and properly nested."""
        wanted, found = self._marker.findall(source), self._marker.findall(translation)
        return bool(translation.strip()) and sorted(wanted) == sorted(found) and _is_nested(found) >= _is_nested(wanted)

    def render(self, translations: Mapping[str, str], escape: Callable[[str], str] = str) -> str:
        """Returns the translated passage with its codes. `escape` is applied to the text between them.

        A source that `translations` lacks stays as it is.
        """
        pieces = list(self._pieces)
        for index, piece in enumerate(pieces):
            if index % 2 == 0 and (source := self._source(piece)) in translations:
                text = translations[source].strip()
                lines = piece.strip().count("\n") + 1 if self._wrap else 1
                pieces[index] = piece.replace(piece.strip(), _wrapped(text, lines), 1)
        parts = self._marker.split("".join(pieces))
        return "".join(self._codes[part] if index % 2 else escape(part) for index, part in enumerate(parts))


def _is_nested(markers: list[str]) -> bool:
    """Says whether the pairs of tags among these markers close in the right order."""
    opened: list[str] = []
    present = set(markers)
    for marker in markers:
        name = marker.strip("</>")
        if not {f"<{name}>", f"</{name}>"} <= present:
            continue
        if not marker.startswith("</"):
            opened.append(name)
        elif not opened or opened.pop() != name:
            return False
    return True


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
