"""XLIFF 1.2 and 2, in which each segment without a translation gets a target."""

import logging
import re
from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape, quoteattr

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.syntax.xliff import Segment, read_segments
from sockeye_lite.data_io.syntax.xml import CODES, PLACEHOLDERS, Element
from sockeye_lite.documents.document import Document, Edit
from sockeye_lite.documents.passage import Code, Passage
from sockeye_lite.tokenization.languages import language_tag

logger = logging.getLogger(__name__)

_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_GAPS = re.compile(r"(\n\s*\n|\t)")
_LINE_GAPS = re.compile(r"([\n\t])")  # where white space is preserved
_NOT_XML = re.compile("[\0-\b\v\f\x0e-\x1f\ufffe\uffff]")
_STATES = {
    1: {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    2: {"state": "translated", "subState": "sockeye-lite:mt"},
}


class Xliff(Document):
    """The parser counts bytes, so the edits are made in the text's UTF-8 and come out as one."""

    def parse(self) -> None:
        self._data = self.text.encode()
        segments = list(read_segments(self.name, [self.lines_before, self.text]))
        if not segments:
            raise InputError(f"{self.name} has no XLIFF segments.")
        self._segments = [each for each in segments if each.is_translatable and each.is_untranslated]
        self.kept = len(segments) - len(self._segments)
        self.language = next((each.languages[1] for each in self._segments), "")
        for segment in self._segments:
            gaps = _LINE_GAPS if segment.source.inherited("xml:space") == "preserve" else _GAPS
            self.passages.append(Passage(self._parts(_segmented_source(segment)), gaps, wrap=False))

    def edits(self, translations: Mapping[str, str], language: str) -> Iterator[Edit]:
        parts, done = [], 0
        for start, end, text in sorted(self._byte_edits(translations, language)):
            parts += [self._data[done:start].decode(), text]
            done = end
        text = "".join([*parts, self._data[done:].decode()])
        yield 0, len(self.text), re.sub(r"""\A(<\?xml[^>]*encoding\s*=\s*["'])(?!(?i:utf-8))[^"']*""", r"\1UTF-8", text)

    def _byte_edits(self, translations: Mapping[str, str], language: str) -> Iterator[Edit]:
        unnamed: dict[Element, str] = {}  # the elements that should name the target language, and their attribute
        for segment, passage in zip(self._segments, self.passages, strict=True):
            yield self._target(segment, passage.render(translations, lambda text: escape(_NOT_XML.sub("", text))))
            if segment.is_version_2:
                yield self._retagged(segment.element, _STATES[2])
            holder, attribute = ("xliff", "trgLang") if segment.is_version_2 else ("file", "target-language")
            if not segment.element.inherited(attribute):
                unnamed |= {each: attribute for each in segment.element.lineage() if each.name == holder}
        if language:
            yield from (
                self._retagged(each, {attribute: language_tag(language)}) for each, attribute in unnamed.items()
            )
        elif unnamed:
            logger.warning("Neither %s nor the model names the target language. --target-lang adds it.", self.name)

    def _target(self, segment: Segment, markup: str) -> Edit:
        source, target = _segmented_source(segment), segment.target
        name = re.split(r"[\s/>]", self._start_tag(segment.source))[0][1:].removesuffix("source") + "target"
        tag = self._start_tag(target).rstrip("/>") + ">" if target else f"<{name}>"
        element = f"{tag if segment.is_version_2 else _with_attributes(tag, _STATES[1])}{markup}</{name}>"
        if target:
            return target.start, self._end(target), element
        indent = re.search(rb"\n[ \t]*\Z", self._data[max(0, source.start - 200) : source.start])
        return self._end(source), self._end(source), (indent[0].decode() if indent else "") + element

    def _retagged(self, element: Element, attributes: Mapping[str, str]) -> Edit:
        return element.start, self._tag_end(element.start), _with_attributes(self._start_tag(element), attributes)

    def _parts(self, element: Element) -> Iterator[str | Code]:
        for each in element.content:
            if isinstance(each, str):
                yield each
                continue
            is_protected = each.attributes.get("translate") == "no" or each.attributes.get("mtype") == "protected"
            if each.name in CODES or is_protected or not each.content:
                is_word = is_protected or (each.name in PLACEHOLDERS and each.attributes.get("ctype") != "lb")
                yield Code(self._data[each.start : self._end(each)].decode(), "word" if is_word else "mark")
            else:
                yield Code(self._start_tag(each), "opens")
                yield from self._parts(each)
                yield Code(self._data[each.closing : self._end(each)].decode(), "closes")

    def _start_tag(self, element: Element) -> str:
        return self._data[element.start : self._tag_end(element.start)].decode()

    def _end(self, element: Element) -> int:
        return self._tag_end(element.start if self._start_tag(element).endswith("/>") else element.closing)

    def _tag_end(self, start: int) -> int:
        tag = _TAG.match(self._data, start)
        assert tag
        return tag.end()


def _segmented_source(segment: Segment) -> Element:
    """Returns the source that a target mirrors. In version 1.2 that is the one with marked sentences, if any."""
    return segment.element.child("seg-source") or segment.source


def _with_attributes(tag: str, attributes: Mapping[str, str]) -> str:
    attribute = re.compile(r"""\s+([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""")
    others = attribute.sub(lambda found: "" if found[1] in attributes else found[0], tag[:-1])
    return others + "".join(f" {name}={quoteattr(value)}" for name, value in attributes.items()) + ">"
