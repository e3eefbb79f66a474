"""Message catalogues of gettext (PO and POT), in which each entry without a translation gets one."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

import polib

from sockeye_lite.data_io.syntax.po import Entry, Header, read_entries
from sockeye_lite.documents.document import Document, Edit
from sockeye_lite.documents.passage import Passage
from sockeye_lite.tokenization.languages import language_tag

logger = logging.getLogger(__name__)

MARK = "# Machine translation"
# Layout is copied: tabs, columns and line breaks, but for those in the middle of a sentence.
_GAPS = re.compile(r"(\t|(?<=[.!?:])\n|\n(?![a-z])| {2,})")
_SYNTAX = "%{}$"


class Catalogue(Document):
    """New entries get a comment and are not fuzzy, since msgfmt neither checks nor compiles fuzzy ones."""

    def parse(self) -> None:
        self._entries = list(read_entries(self.name, (self.lines_before + self.text).split("\n")))
        self._header = next((entry.header for entry in self._entries if entry.header), Header())
        self.language = self._header.language
        messages = [entry.message for entry in self._entries if entry.message and not entry.message.obsolete]
        self.kept = sum(not _is_untranslated(each) for each in messages)
        texts = (text for each in filter(_is_untranslated, messages) for text in (each.msgid, each.msgid_plural))
        self._passages = {text: Passage([text], _GAPS) for text in texts if text}
        self.passages = list(self._passages.values())
        self.lead = self.lead.lstrip("\ufeff")  # msgfmt refuses a byte order mark

    def edits(self, translations: Mapping[str, str], language: str) -> Iterator[Edit]:
        header = _completed(self._header, language)
        has_plurals = any(entry.message and entry.message.msgid_plural for entry in self._entries)
        lines: list[str] = []
        for entry in self._entries:
            if entry.header:
                lines += _header_lines(entry, header, has_plurals)
            elif entry.message and _is_untranslated(entry.message):
                lines += self._translated_lines(entry, header, translations)
            else:
                lines += entry.lines
        text = "\n".join(lines)[len(self.lines_before) :]
        if not any(entry.header for entry in self._entries) and not text.isascii():
            text = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n' + text
        yield 0, len(self.text), text

    def _translated_lines(self, entry: Entry, header: Header, translations: Mapping[str, str]) -> list[str]:
        message, lines = entry.message, entry.lines
        sources = _sources_by_keyword(message, header)
        texts = {key: self._passages[text].render(translations) if text else "" for key, text in sources.items()}
        marks = [MARK] * (MARK not in lines)
        start = next(index for index, line in enumerate(lines) if re.match(r"\s*(#[.:,|]|msg)", line))
        body = next(index for index, line in enumerate(lines) if line.lstrip().startswith("msgstr"))
        end = max(index for index, line in enumerate(lines) if line.strip()) + 1
        before = lines[start:body]
        if not message.fuzzy and any(_breaks_format(message, sources[key], texts[key]) for key in texts):
            logger.warning("%s, line %d: marked fuzzy, as a placeholder may be damaged.", self.name, entry.line)
            flags = max(index for index, line in enumerate(before) if line.lstrip().startswith("#,"))
            before[flags] = before[flags].replace("#,", "#, fuzzy,", 1)
        fields = [line for keyword, text in texts.items() for line in _field(keyword, text)]
        return [*lines[:start], *marks, *before, *fields, *lines[end:]]


def _is_untranslated(message: Any) -> bool:
    return not (message.obsolete or message.msgstr or any(message.msgstr_plural.values()))


def _sources_by_keyword(message: Any, header: Header) -> dict[str, str]:
    """Returns the text to translate for msgstr, or for each plural form."""
    if not message.msgid_plural:
        return {"msgstr": message.msgid}
    count = header.form_count or max(2, len(message.msgstr_plural))
    one = header.form_for(1)
    # Russian takes the singular for 21 too, so "one file" would lose the number.
    is_shared = any(header.form_for(number) == one for number in (2, 11, 21, 101))
    has_number = all(message.msgid.count(each) == message.msgid_plural.count(each) for each in _SYNTAX)
    has_singular = count > 1 and (has_number or not is_shared)
    return {
        f"msgstr[{form}]": message.msgid if form == one and has_singular else message.msgid_plural
        for form in range(count)
    }


def _breaks_format(message: Any, source: str, translation: str) -> bool:
    is_format = any(flag.endswith("-format") and not flag.startswith("no-") for flag in message.flags)
    return is_format and any(source.count(each) != translation.count(each) for each in _SYNTAX)


def _field(keyword: str, text: str) -> list[str]:
    strings = [f'"{polib.escape(line)}"' for line in re.findall(r".*\n|.+", text) or [""]]
    return [f"{keyword} {strings[0]}"] if len(strings) == 1 else [f'{keyword} ""', *strings]


def _completed(header: Header, language: str) -> Header:
    """Returns a template's header with the language and its plural rule, where they are known."""
    from babel import UnknownLocaleError
    from babel.messages.plurals import get_plural

    locale = header.language or (language and language_tag(language).replace("-", "_"))
    rule = header.plural_forms
    if locale and not header.form_count:
        with contextlib.suppress(UnknownLocaleError, ValueError):
            rule = get_plural(locale).plural_forms
    return dataclasses.replace(header, language=locale, plural_forms=rule)


def _header_lines(entry: Entry, header: Header, has_plurals: bool) -> list[str]:
    """Returns the header's lines with UTF-8 as the encoding, and with the fields that a template leaves open."""
    text = re.sub(r"(?i)(charset=)(?!utf-8)[\w.:-]+", r"\1UTF-8", "\n".join(entry.lines))
    text = re.sub(r'"Language: *\\n"', lambda _: f'"Language: {polib.escape(header.language)}\\n"', text)
    if header.form_count:
        text = re.sub(r"nplurals=INTEGER; *plural=EXPRESSION;?", lambda _: header.plural_forms, text)
        if "Plural-Forms:" not in text and has_plurals:
            body = text.rstrip()
            text = f'{body}\n"Plural-Forms: {header.plural_forms}\\n"{text[len(body) :]}'
    return text.split("\n")
