"""Cuts the text of a request into the lines that a model translates, and puts their translations together again."""

import html
import re
from collections.abc import Iterator, Sequence

import regex

from sockeye_lite.documents.passage import Code, Passage

_LINE_END = re.compile(r"(\r\n|\r|\n)")
# Whatever is left open reaches to the end, as in a browser, so no match fails late. The time of html.parser grows with
# the square of the length on such input, and it does not keep the markup as it was written.
_MARKUP = regex.compile(
    r"""<!--.*?(?:-->|\Z)
    | <(?P<raw>script|style|textarea)(?=[\s/>]).*?(?:</(?P=raw)\s*>|\Z)
    | <(?:(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)|[/!?])(?:=\s*+"[^"]*+"?|=\s*+'[^']*+'?|[^>])*+>?""",
    regex.VERBOSE | regex.DOTALL | regex.IGNORECASE,
)
_INLINE = regex.compile(
    "a|abbr|b|bd[io]|big|cite|code|data|del|dfn|em|font|i|img|input|ins|kbd|label|mark|q|s|samp|small|span|strong|su[bp]"
    "|time|tt|u|var|wbr"
)
_VOID = regex.compile("area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr")
_NOT_PROSE = regex.compile("code|kbd|math|pre|samp|svg|var")
_NO_TRANSLATE = regex.compile(r"""\stranslate\s*+=\s*+["']?no\b|[\s"'=]notranslate[\s"'>]""", regex.IGNORECASE)
_SPACES = " \t\r\n\f"
_NO_GAPS = re.compile("(?!)")


class PlainText:
    """Each line is translated as the command translates it. Line ends and blank lines are copied."""

    def __init__(self, text: str) -> None:
        self._pieces = _LINE_END.split(text)
        self.lines = [piece for piece in self._pieces if piece.strip()]

    def render(self, translations: Sequence[str]) -> str:
        """Returns the text with the translation of each of `lines` in its place."""
        remaining = iter(translations)
        return "".join(next(remaining) if piece.strip() else piece for piece in self._pieces)


class HtmlText:
    """The text between two block tags is one line, with its inline tags. All markup is copied as it is written."""

    def __init__(self, text: str) -> None:
        self._blocks = [(raw, Passage(parts, _NO_GAPS, wrap=False)) for raw, parts in _blocks(text)]
        self.lines = [source for _, passage in self._blocks for source in passage.sources]

    def render(self, translations: Sequence[str]) -> str:
        """Returns the HTML with the translations of `lines`. A block stays as it is if the model broke its tags."""
        translated, pieces = dict(zip(self.lines, translations, strict=True)), []
        for raw, passage in self._blocks:
            if (sources := passage.sources) and passage.accepts(sources[0], translated[sources[0]]):
                text = passage.render(translated, lambda text: html.escape(text, quote=False))
                raw = raw.replace(raw.strip(_SPACES), text.strip(_SPACES), 1)
            pieces.append(raw)
        return "".join(pieces)


def _blocks(text: str) -> Iterator[tuple[str, list[str | Code]]]:
    """Yields the pieces of the HTML, each with its text and inline markup. A block tag has neither."""
    parts: list[str | Code] = []
    start = done = 0
    while tag := _MARKUP.search(text, done):
        parts.append(_plain(text[done : tag.start()]))
        name, done = (tag["name"] or "").lower(), tag.end()
        opens = name and not (tag["slash"] or tag[0].endswith("/>") or _VOID.fullmatch(name))
        is_kept = opens and (_NOT_PROSE.fullmatch(name) or _NO_TRANSLATE.search(tag[0]))
        if is_kept:
            done = _end_of_element(text, done, name)
        markup = text[tag.start() : done]
        if _INLINE.fullmatch(name) or markup.startswith("<!--"):
            parts.append(
                Code(markup, "word" if is_kept else "opens" if opens else "closes" if tag["slash"] else "mark")
            )
        else:
            yield from ((text[start : tag.start()], parts), (markup, []))
            parts, start = [], done
    yield text[start:], [*parts, _plain(text[done:])]


def _end_of_element(text: str, start: int, name: str) -> int:
    depth = 1
    for tag in _MARKUP.finditer(text, start):
        if (tag["name"] or "").lower() == name and not tag[0].endswith("/>"):
            depth += -1 if tag["slash"] else 1
            if not depth:
                return tag.end()
    return len(text)


def _plain(text: str) -> str:
    """Returns text as a browser shows it."""
    text = re.sub(r"&#0*(\d{8})\d*", r"&#\1", text)  # no character has more digits, and int() refuses thousands
    return re.sub(f"[{_SPACES}]+", " ", html.unescape(text))


FORMATS: dict[str, type[PlainText | HtmlText]] = {"text": PlainText, "html": HtmlText}
