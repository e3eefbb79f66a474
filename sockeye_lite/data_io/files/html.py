"""HTML, in files and in the server's requests. The text between two block tags is one passage, with its inline tags."""

import html
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import regex

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.document import (
    MAX_TEXT_CHARACTERS,
    Document,
    Passage,
    Translations,
    edited,
    with_utf8_declared,
)
from sockeye_lite.tokenization.languages import language_tag
from sockeye_lite.tokenization.masking import Code, Role

MAX_DEPTH = 512  # as in browsers. The time of an HTML5 parser grows with the square of the depth.

# No parser gives markup back as it was written, so this finds where it stands. Whatever is left open reaches to the
# end, as in a browser, so no match fails late.
_ATTRIBUTES = r"""(?:=\s*+"[^"]*+"?|=\s*+'[^']*+'?|[^>])*+"""
_MARKUP = regex.compile(
    rf"""<!--(?:-?>|.*?(?:--!?>|\Z)) | <\?(?:php|=).*?(?:\?>|\Z)
    | <(?P<raw>script|style|textarea|xmp|iframe|noembed|noframes)(?=[\s/>]){_ATTRIBUTES}(?<!/)
      .*?(?:</(?P=raw)(?=[\s/>])[^>]*+>?|\Z)
    | <(?:(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)|[/!?]){_ATTRIBUTES}>?""",
    regex.VERBOSE | regex.DOTALL | regex.IGNORECASE,
)
_ATTRIBUTE = regex.compile(r"""([^\s/>=]++)(?:\s*+=\s*+(?|"([^"]*+)"?|'([^']*+)'?|([^\s>]*+)))?""")
_FORMATTING = re.compile("b|big|code|em|font|i|nobr|s|small|strike|strong|tt|u")
_INLINE = re.compile(
    f"{_FORMATTING.pattern}|a|abbr|acronym|bd[io]|cite|data|del|dfn|img|input|ins|kbd|label|mark|math|q|samp|span"
    "|su[bp]|svg|time|var|wbr"
)
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|param|source|track|wbr")
_ENDS_BY_ITSELF = re.compile(
    "a|body|caption|colgroup|d[dt]|head|html|li|optgroup|option|p|r[pt]|tbody|t[dhr]|tfoot|thead"
)
_NOT_PROSE = re.compile("code|kbd|math|pre|samp|svg|var")
_SPACES = " \t\r\n\f"


class _Tag(NamedTuple):
    start: int
    end: int
    name: str  # empty for a comment, a declaration or a whole script
    role: Role
    translate: str  # "yes" or "no", if the element says so


class Page:
    """HTML whose markup is copied as it is written. It may be a fragment."""

    def __init__(self, name: str, text: str) -> None:
        self._name, self._text = name, text
        self._blocks: list[tuple[int, int, Passage]] = []
        for start, end, parts in self._find_blocks():
            if sum(len(part) if isinstance(part, str) else 1 for part in parts) > MAX_TEXT_CHARACTERS:
                raise self._error(start, f"a paragraph exceeds the limit of {MAX_TEXT_CHARACTERS:,} characters")
            if any(isinstance(part, str) and part.strip() for part in parts):
                self._blocks.append((start, end, Passage(parts)))
        self.passages = [passage for _, _, passage in self._blocks]

    def render(self, translations: Translations) -> str:
        """Returns the HTML with these translations. A block without one stays as it is."""
        edits = []
        for start, end, passage in self._blocks:
            if passage.sources and passage.is_translated(translations):
                raw, text = self._text[start:end], passage.render(translations, _escape)
                edits.append((start, end, raw.replace(raw.strip(_SPACES), text.strip(_SPACES), 1)))
        return edited(self._text, edits)

    def _find_blocks(self) -> Iterator[tuple[int, int, list[str | Code]]]:
        """Yields the ranges between block tags, each with its text and inline markup."""
        text, tags = self._text, [_tag(each) for each in _MARKUP.finditer(self._text)]
        ends = [*(tag.start for tag in tags), len(text)]
        start, was_kept = 0, False
        pieces: list[tuple[bool, str | Code]] = [(False, text[: ends[0]])]  # each with whether it is to be kept
        for tag, end, is_kept in zip(tags, ends[1:], self._kept_after(tags, ends[1:]), strict=True):
            markup = text[tag.start : tag.end]
            if _INLINE.fullmatch(tag.name) or markup.startswith(("<!--", "<?")):
                pieces.append((was_kept or is_kept, Code(markup, tag.role)))
            elif (
                was_kept and not _ENDS_BY_ITSELF.fullmatch(tag.name) and is_kept
            ):  # such as the shapes of an inline <svg>
                pieces.append((True, Code(markup, "mark")))
            else:
                yield start, tag.start, _parts(pieces)
                start, pieces = tag.end, []
            pieces.append((is_kept, text[tag.end : end]))
            was_kept = is_kept
        yield start, len(text), _parts(pieces)

    def _kept_after(self, tags: list[_Tag], ends: list[int]) -> list[bool]:
        """Says for each tag whether the text after it, up to its place in `ends`, must stay as it is.

        An HTML5 parser decides where each element ends. It gets the bare tags, each followed by a numbered comment.
        """
        from selectolax.lexbor import LexborHTMLParser

        outline = [
            f"{bare}{'x' if self._text[tag.end : end].strip(_SPACES) else ''}<!--{number}-->"
            for number, (tag, end, bare) in enumerate(zip(tags, ends, self._bare(tags), strict=True))
        ]
        kept = [False] * len(tags)
        root = LexborHTMLParser("<!DOCTYPE html>" + "".join(outline)).root
        pending = [(root, False)] if root else []
        while pending:
            node, is_kept = pending.pop()
            if node.is_comment_node:
                kept[int(node.comment_content or 0)] = is_kept
            elif node.is_element_node:
                is_kept = {"no": True, "yes": False}.get(node.attributes.get("translate") or "", is_kept)
                pending += ((child, is_kept) for child in node.iter(include_text=True))
        return kept

    def _bare(self, tags: list[_Tag]) -> Iterator[str]:
        """Yields each tag with no attribute but `translate`, or nothing if it has no bearing on what is kept."""
        opened: defaultdict[str, list[int]] = defaultdict(list)  # by name, how much each open element adds to the depth
        depth = 0
        for tag in tags:
            name = f"x-{tag.name}" if tag.name in ("plaintext", "template", "title") else tag.name  # they hide comments
            is_needed = not _FORMATTING.fullmatch(name)
            if tag.role == "opens":
                # The parser copies an open formatting element into every later block, so only few may be open.
                cost = (
                    0 if _ENDS_BY_ITSELF.fullmatch(name) else 1 if is_needed else MAX_DEPTH // 16 * bool(tag.translate)
                )
                opened[name].append(cost)
                if (depth := depth + cost) > MAX_DEPTH:
                    raise self._error(tag.start, f"elements are nested too deeply (the limit is {MAX_DEPTH} levels)")
                attribute = f" translate={tag.translate}" if tag.translate else ""
                yield f"<{name}{attribute}>" if is_needed or cost else ""
            elif tag.role == "closes":
                cost = opened[name].pop() if opened[name] else 0
                depth -= cost
                yield f"</{name}>" if is_needed or cost else ""
            else:
                yield f"<{name}>" if _VOID.fullmatch(name) else ""

    def _error(self, position: int, problem: str) -> InputError:
        return InputError(f"{self._name}, line {self._text.count(chr(10), 0, position) + 1}: {problem}.")


class Html(Document):
    """A file is a page that also says its language and its encoding."""

    def parse(self) -> None:
        self._page = Page(self.name, self.lines_before + self.text)
        self.passages = self._page.passages
        if language := next(_values(self.text, "html", ("lang", "xml:lang")), None):
            self.require_languages(language[2], "")

    def render(self, translations: Translations) -> str:
        text = self._page.render(translations)[len(self.lines_before) :]
        edits: list[tuple[int, int, str]] = []
        if language := self.model_languages[1]:
            edits += [
                (each.start(2), each.end(2), language_tag(language))
                for each in _values(text, "html", ("lang", "xml:lang"))
            ]
        charsets = [each.span(2) for each in _values(text, "meta", ("charset",))]
        for content in _values(text, "meta", ("content",)):
            found = re.compile(r"(?i)text/html;\s*charset=([\w.:-]+)").search(text, *content.span(2))
            charsets += [found.span(1)] if found else []
        edits += [(start, end, "UTF-8") for start, end in charsets if text[start:end].lower() != "utf-8"]
        text = with_utf8_declared(edited(text, edits))
        # Without a declaration, a browser would guess the encoding, and show umlauts wrongly.
        return text if charsets or not self.text.isascii() else text.encode("ascii", "xmlcharrefreplace").decode()


def _values(text: str, tag_name: str, names: tuple[str, ...]) -> Iterator[regex.Match[str]]:
    """Yields these attributes of all such tags. The value is the second group of each match."""
    for tag in _MARKUP.finditer(text):
        if (tag["name"] or "").lower() == tag_name:
            attributes = _ATTRIBUTE.finditer(text, tag.end("name"), tag.end())
            yield from (each for each in attributes if each[1].lower() in names and each[2])


def _tag(found: regex.Match[str]) -> _Tag:
    name = (found["name"] or "").lower()
    if not name or found["slash"] or _VOID.fullmatch(name) or found[0].endswith(('"/>', "'/>", " />", f"{name}/>")):
        return _Tag(found.start(), found.end(), name, "closes" if found["slash"] else "mark", "")
    pairs = _ATTRIBUTE.findall(found.string, found.end("name"), found.end())
    attributes = {key.lower(): value.lower() for key, value in reversed(pairs)}
    translate = attributes.get("translate")
    if translate not in ("yes", "no"):
        translate = "no" if _NOT_PROSE.fullmatch(name) or "notranslate" in attributes.get("class", "").split() else ""
    return _Tag(found.start(), found.end(), name, "opens", translate)


def _parts(pieces: list[tuple[bool, str | Code]]) -> list[str | Code]:
    """Returns text as a browser shows it, inline tags, and each run of what is kept as one word."""
    parts: list[str | Code] = []
    for is_kept, group in itertools.groupby(pieces, lambda piece: piece[0]):
        run = [part for _, part in group]
        if not is_kept:
            parts += [_plain(part) if isinstance(part, str) else part for part in run]
        elif markup := "".join(part if isinstance(part, str) else part.markup for part in run):
            parts.append(Code(markup, "word"))
    return parts


def _plain(text: str) -> str:
    text = re.sub(r"&#0*(\d{8})\d*", r"&#\1", text)  # no character has more digits, and int() refuses thousands
    return re.sub(f"[{_SPACES}]+", " ", html.unescape(text))


def _escape(text: str) -> str:
    return html.escape(text, quote=False)
