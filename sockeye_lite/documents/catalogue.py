"""Message catalogues of gettext (PO and POT), in which each entry without a translation gets one."""

import contextlib
import dataclasses
import logging
import re
from collections.abc import Iterator

from sockeye_lite.data_io.readers.po import (
    MACHINE_COMMENT,
    Entry,
    Header,
    Message,
    escape,
    machine_comment,
    read_entries,
    unescape,
)
from sockeye_lite.data_io.syntax.detection import extension_of
from sockeye_lite.documents.document import MAX_TEXT_CHARACTERS, Document, Translations
from sockeye_lite.documents.passage import Passage
from sockeye_lite.tokenization.languages import language_tag, same_language
from sockeye_lite.tokenization.masking import Code

logger = logging.getLogger(__name__)

# Layout is copied: control characters, columns and line breaks, but for those in the middle of a sentence.
_GAPS = re.compile(r"([\0-\t\v-\x1f\x7f]|(?<=[.!?:])\n|\n(?![a-z])| {2,})")
_TERMINAL_CODE = re.compile(r"(\x1b\[[\d;?]*[A-Za-z])")
_COUNT = re.compile(r"%(?:\d\$|\(\w+\))?'?[lzj]{0,2}[dius]|%L?[n1]|\{\w*\}")
_SAMPLE_COUNTS = (*range(2, 25), 100, 101, 102)
_SYNTAX = "%{}$"
_ESCAPED_BYTES = re.compile(r"\\\\|((?:\\[23][0-7]{2}|\\x[89a-fA-F][0-9a-fA-F])+)")
_TRANSLATOR_COMMENT = re.compile(r"\s*#(?![.:,|~])")
_EMPTY_HEADER = ['msgid ""', 'msgstr ""', ""]


class Catalogue(Document):
    """New translations get a comment and are not fuzzy, since msgfmt neither checks nor compiles fuzzy ones."""

    def parse(self) -> None:
        self.lead = self.lead.lstrip("\ufeff")  # msgfmt refuses a byte order mark
        self._entries = list(read_entries(self.name, (self.lines_before + self.text).split("\n")))
        del self._entries[0].lines[: len(self.lines_before)]
        self._stated = header = next((entry.header for entry in self._entries if entry.header), Header())
        if extension_of(self.name) == "pot" and same_language(header.language, "en"):  # that of its sources
            header = dataclasses.replace(header, language="", plural_forms="")
        self.require_languages(header.source_language, header.language)
        current = [(entry, entry.message) for entry in self._entries if entry.message and not entry.message.obsolete]
        self.kept = sum(any(message.translations) for _, message in current)
        header = dataclasses.replace(header, language=self.language)
        self._header = _completed(header, self.model_languages[1], is_template=not (self.language or self.kept))
        self._passages: dict[str, Passage] = {}
        for entry, message in current:
            if any(message.translations):
                continue
            if max(len(message.singular), len(message.plural)) > MAX_TEXT_CHARACTERS:
                raise self.too_long(entry.line)
            for form, source in enumerate(_sources(message, self._header)):
                self._passages |= {text: _passage(text) for text in (source, self._counted(message, form, source)[0])}
        self.passages = list(self._passages.values())

    def render(self, translations: Translations) -> str:
        has_plurals = any(entry.message and entry.message.plural for entry in self._entries)
        has_header = any(entry.header for entry in self._entries)
        lines = [] if has_header else _header_lines(_EMPTY_HEADER, Header(), self._header, has_plurals)
        for entry in self._entries:
            if entry.header:
                lines += _header_lines(self._in_utf8(entry), entry.header, self._header, has_plurals)
            elif (message := entry.message) and not (message.obsolete or any(message.translations)):
                lines += self._translated_lines(entry, message, translations)
            else:
                lines += self._in_utf8(entry)
        return "\n".join(lines)

    def merged_into(self, old: "Catalogue") -> str:
        """A model's translations that nobody has changed are made anew, or dropped if their message is gone."""
        new = {each.message.key: each for each in self._entries if each.message and not each.message.obsolete}
        entries = []
        for entry in old._entries:
            lines, message = old._in_utf8(entry), entry.message
            ours = new.pop(message.key, None) if message else None
            if message and ours and ours.message:
                if not _is_by_a_person(message):
                    comments = [line for line in lines if _TRANSLATOR_COMMENT.match(line) and line not in ours.lines]
                    lines = [line for line in comments if not MACHINE_COMMENT.fullmatch(line)] + self._in_utf8(ours)
                elif _is_by_a_person(ours.message) and ours.message.translations != message.translations:
                    raise self.merge_error(old, f"its line {entry.line} has another translation than line {ours.line}")
                elif message.obsolete:
                    lines = [re.sub(r"^\s*#~(\|)? *", lambda found: "#| " if found[1] else "", line) for line in lines]
            elif message and message.is_machine_made:
                continue
            entries.append(lines)
        if not any(entry.header for entry in old._entries):
            entries[:0] = [entry.lines for entry in self._entries if entry.header]
        entries += map(self._in_utf8, new.values())
        return "\n\n".join("\n".join(lines).rstrip("\n") for lines in entries) + "\n"

    def _in_utf8(self, entry: Entry) -> list[str]:
        """Returns an entry's lines, with characters for escaped bytes that would mean others in UTF-8."""
        if (charset := self._stated.charset).lower() == "utf-8":
            return entry.lines

        def characters(found: re.Match[str]) -> str:
            return unescape(found[0], charset) if found[1] else found[0]

        return [_ESCAPED_BYTES.sub(characters, line) for line in entry.lines]

    def _translated_lines(self, entry: Entry, message: Message, translations: Translations) -> list[str]:
        lines, sources = self._in_utf8(entry), _sources(message, self._header)
        if not all(self._passages[source].is_translated(translations) for source in sources):
            return lines
        texts = [self._translation(message, *each, translations) for each in enumerate(sources)]
        lines = [line for line in lines if not MACHINE_COMMENT.fullmatch(line)]
        start = next(index for index, line in enumerate(lines) if re.match(r"\s*(#[.:,|]|msg)", line))
        body = next(index for index, line in enumerate(lines) if line.lstrip().startswith("msgstr"))
        end = max(index for index, line in enumerate(lines) if line.strip()) + 1
        before = lines[start:body]
        if "fuzzy" not in message.flags and any(map(_breaks_format, [message] * len(texts), sources, texts)):
            logger.warning("%s: %r is marked fuzzy, as a placeholder may be damaged.", self.name, message.singular[:60])
            flags = max(index for index, line in enumerate(before) if line.lstrip().startswith("#,"))
            before[flags] = before[flags].replace("#,", "#, fuzzy,", 1)
        keywords = [f"msgstr[{form}]" for form in range(len(texts))] if message.plural else ["msgstr"]
        fields = [line for keyword, text in zip(keywords, texts, strict=True) for line in _field(keyword, text)]
        return [*lines[:start], machine_comment(texts), *before, *fields, *lines[end:]]

    def _translation(self, message: Message, form: int, source: str, translations: Translations) -> str:
        counted, number, placeholder = self._counted(message, form, source)
        if number and self._passages[counted].is_translated(translations):
            text = self._passages[counted].render(translations)
            text, found = re.subn(rf"(?<!\d){number}(?!\d)", placeholder, text)
            if found == 1:
                return text
        return self._passages[source].render(translations)

    def _counted(self, message: Message, form: int, source: str) -> tuple[str, int, str]:
        """Returns the source with a number that takes this plural form, that number, and the placeholder it stands for.

        Only so can a model tell the plurals of Polish or Russian apart. The number is 0 where that does not apply.
        """
        placeholders = _COUNT.findall(source)
        if message.plural and (self._header.form_count or 0) > 2 and len(placeholders) == 1:
            numbers = (each for each in _SAMPLE_COUNTS if self._header.form_for(each) == form)
            if number := next((each for each in numbers if str(each) not in source), 0):
                return source.replace(placeholders[0], str(number)), number, placeholders[0]
        return source, 0, ""


def _passage(text: str) -> Passage:
    parts = _TERMINAL_CODE.split(text)
    return Passage([Code(part, "mark") if index % 2 else part for index, part in enumerate(parts)], _GAPS, wrap=True)


def _is_by_a_person(message: Message) -> bool:
    return any(message.translations) and not message.is_machine_made


def _sources(message: Message, header: Header) -> list[str]:
    """Returns the text to translate for msgstr, or for each plural form."""
    if not message.plural:
        return [message.singular]
    count = header.form_count or max(2, len(message.translations))
    one = header.form_for(1)
    # Russian takes the singular for 21 too, so "one file" would lose the number.
    is_shared = any(header.form_for(number) == one for number in (2, 11, 21, 101))
    has_number = all(message.singular.count(each) == message.plural.count(each) for each in _SYNTAX)
    has_singular = count > 1 and (has_number or not is_shared)
    return [message.singular if form == one and has_singular else message.plural for form in range(count)]


def _breaks_format(message: Message, source: str, translation: str) -> bool:
    is_format = any(flag.endswith("-format") and not flag.startswith("no-") for flag in message.flags)
    return is_format and any(source.count(each) != translation.count(each) for each in _SYNTAX)


def _field(keyword: str, text: str) -> list[str]:
    strings = [f'"{escape(line)}"' for line in re.findall(r".*\n|.+", text) or [""]]
    return [f"{keyword} {strings[0]}"] if len(strings) == 1 else [f'{keyword} ""', *strings]


def _completed(header: Header, language: str, is_template: bool) -> Header:
    """Returns the header with the model's language and its plural rule, where the file leaves them open."""
    from babel import UnknownLocaleError
    from babel.messages.plurals import get_plural

    locale = header.language or (language and language_tag(language).replace("-", "_"))
    rule = header.plural_forms if header.form_count else "nplurals=2; plural=(n != 1);"  # as gettext assumes
    if locale and (is_template or not header.form_count):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            rule = get_plural(locale).plural_forms
    return dataclasses.replace(header, language=locale, plural_forms=rule)


def _header_lines(lines: list[str], stated: Header, header: Header, has_plurals: bool) -> list[str]:
    """Returns the header's lines with UTF-8 as the encoding, and with the fields that a template leaves open."""
    text = "\n".join(_without_fuzzy(lines))
    text = re.sub(r"(?i)(charset=)(?!utf-8)[\w.:-]+", r"\1UTF-8", text)
    if "charset=" not in text:
        text = _with_field(text, "Content-Type", "text/plain; charset=UTF-8")
    if header.language and header.language != stated.language:
        text = _with_field(text, "Language", header.language)
    if header.plural_forms != stated.plural_forms and (has_plurals or stated.plural_forms):
        text = _with_field(text, "Plural-Forms", header.plural_forms)
    return text.split("\n")


def _without_fuzzy(lines: list[str]) -> Iterator[str]:
    """Takes that flag from a template's header, because pybabel and other compilers would skip the whole file."""
    for line in lines:
        if not line.startswith("#,"):
            yield line
        elif flags := [flag.strip() for flag in line[2:].split(",") if flag.strip() not in ("fuzzy", "")]:
            yield "#, " + ", ".join(flags)


def _with_field(header: str, name: str, value: str) -> str:
    field = f"{name}: {escape(value)}\\n"
    text, found = re.subn(rf'(?s)(?:(?<=")|(?<=\\n)){name}:.*?(?:\\n|(?="\s*\Z))', lambda _: field, header, count=1)
    body = header.rstrip()
    return text if found else f'{body}\n"{field}"{header[len(body) :]}'
