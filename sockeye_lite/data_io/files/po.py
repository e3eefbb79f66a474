"""Message catalogues of gettext. It reads the pairs of PO files, and fills in their empty entries."""

import contextlib
import dataclasses
import functools
import gettext
import logging
import re
import zlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.detection import extension_of
from sockeye_lite.data_io.files.document import APPROVED, MAX_TEXT_CHARACTERS, Document, Memory, Passage, Translations
from sockeye_lite.data_io.files.reader import FORM_SEPARATOR, READERS, UNREVIEWED, Unit, UnitReader
from sockeye_lite.tokenization.languages import language_tag, same_language
from sockeye_lite.tokenization.masking import Code
from sockeye_lite.tokenization.sentences import normalize

logger = logging.getLogger(__name__)

MAX_ENTRY_LINES = 100_000
MACHINE_COMMENT = re.compile(r"# Machine translation(?: \(checksum \w+\))?\s*")
_OUR_COMMENT = re.compile(rf"{MACHINE_COMMENT.pattern}|# Origin: (?:memory|guided|model)(?:, .*)?")
_MAX_PLURAL_FORMS = 20
_MANY = 5  # a count that takes the ordinary plural, also in languages with a dual

_TRANSLATION = re.compile(r"\s*(?:#~\s*)?msgstr")
_CONTINUATION = re.compile(r'\s*(?:(?:#~\s*)?(?:msgstr|")|$)')
_STRING = re.compile(r'(?:(msg\w+(?:\[\d\d?\])?)\s*)?"([^"\\]*(?:\\.[^"\\]*)*)"')
_KEYWORDS = re.compile(r"(?:msgctxt )?msgid(?: msgid_plural)?(?: msgstr|(?: msgstr\[\d+\])+)")
_ESCAPE = re.compile(r"((?:\\[0-7]{1,3}|\\x[0-9a-fA-F]{1,2})+)|\\(.)")
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
_ESCAPES = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {ord(c): f"\\{key}" for key, c in _ESCAPED.items()}
_plural_rule = functools.lru_cache(16)(gettext.c2py)  # it accepts nothing but arithmetic

# Layout is copied: control characters, columns and line breaks, but for those in the middle of a sentence.
_GAPS = re.compile(r"([\0-\t\v-\x1f\x7f]|(?<=[.!?:])\n|\n(?![a-z])| {2,})")
_TERMINAL_CODE = re.compile(r"(\x1b\[[\d;?]*[A-Za-z])")
_COUNT = re.compile(r"%(?:\d\$|\(\w+\))?'?[lzj]{0,2}[dius]|%L?[n1]|\{\w*\}")
_SAMPLE_COUNTS = (*range(2, 25), 100, 101, 102)
_SYNTAX = "%{}$"
_ESCAPED_BYTES = re.compile(r"\\\\|((?:\\[23][0-7]{2}|\\x[89a-fA-F][0-9a-fA-F])+)")
_TRANSLATOR_COMMENT = re.compile(r"\s*#(?![.:,|~])")
_EMPTY_HEADER = ['msgid ""', 'msgstr ""', ""]


@dataclass(frozen=True)
class Header:
    language: str = ""
    source_language: str = ""
    plural_forms: str = ""
    charset: str = "utf-8"

    @classmethod
    def parse(cls, text: str) -> "Header":
        fields = {name.lower(): value.strip() for name, value in re.findall(r"(?m)^[ \t]*([\w-]+):(.*)", text)}
        charset = fields.get("content-type", "").partition("charset=")[2]
        try:
            b"text".decode(charset)
        except (LookupError, ValueError):  # a template says CHARSET
            charset = cls.charset
        language, source, rule = (fields.get(name, "") for name in ("language", "x-source-language", "plural-forms"))
        return cls(language, source, rule, charset)

    def form_for(self, count: int) -> int:
        """Returns the index of the plural form for a count. Without a valid rule, that of English applies."""
        rule = re.search(r"\bplural\s*=([^;]+)", self.plural_forms)
        try:
            return _plural_rule(rule[1])(count) if rule else int(count != 1)
        except (ValueError, ArithmeticError, SyntaxError):
            return int(count != 1)

    @property
    def form_count(self) -> int | None:
        count = re.search(r"nplurals\s*=\s*([1-9]\d?)\b", self.plural_forms)
        return min(int(count[1]), _MAX_PLURAL_FORMS) if count else None


@dataclass(frozen=True)
class Message:
    context: str | None
    singular: str
    plural: str
    translations: Sequence[str]  # one for each plural form
    flags: Sequence[str] = ()
    obsolete: bool = False
    mark: str = ""  # the comment that says that a model translated it

    @property
    def key(self) -> tuple[str | None, str]:
        return self.context, self.singular

    @property
    def is_machine_made(self) -> bool:
        """True if a model wrote the translations, and nobody has changed them since."""
        return self.mark == machine_comment(self.translations)

    @property
    def is_unreviewed(self) -> bool:
        """Like `is_machine_made`, but also true if a mark without a checksum leaves that open."""
        return self.is_machine_made or (bool(self.mark) and "checksum" not in self.mark)


@dataclass(frozen=True)
class Entry:
    line: int
    lines: list[str]  # as the file has them, with the blank ones that follow
    message: Message | None = None  # unless the lines are the header or only comments
    header: Header | None = None


def machine_comment(translations: Iterable[str]) -> str:
    """Returns the mark of a model's translations. Editors keep comments, so only the checksum shows a correction."""
    return f"# Machine translation (checksum {zlib.crc32(normalize(chr(0).join(translations)).encode()):08x})"


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def unescape(text: str, charset: str) -> str:
    """Reads the escapes of C. Those with numbers stand for bytes in the file's `charset`."""

    def characters(found: re.Match[str]) -> str:
        if not found[1]:
            return _ESCAPED.get(found[2], found[0])
        numbers = (int(each[1:], 16) if each[0] == "x" else int(each, 8) for each in found[1].split("\\")[1:])
        return bytes(number & 0xFF for number in numbers).decode(charset, "replace")

    return _ESCAPE.sub(characters, text)


def read_entries(file_name: str, lines: Iterable[str]) -> Iterator[Entry]:
    """Yields entries that together hold all `lines` of a PO file."""
    header = Header()
    for first, group in _grouped(file_name, lines):
        entry = entry_of(first, group, _message(file_name, first, group, header.charset))
        header = entry.header or header
        yield entry


def _grouped(file_name: str, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yields the lines of each entry, after the number of the first."""
    pending: list[str] = []
    first, translated = 1, False
    for number, line in enumerate(lines, 1):
        if translated and not _CONTINUATION.match(line):
            yield first, pending
            pending, first, translated = [], number, False
        pending.append(line)
        translated = translated or bool(_TRANSLATION.match(line))
        if len(pending) > MAX_ENTRY_LINES:
            raise InputError(f"{file_name}, line {first}: an entry exceeds the limit of {MAX_ENTRY_LINES:,} lines.")
    if not translated and any(line.lstrip().startswith("msg") for line in pending):
        raise InputError(f"{file_name}, line {first}: the last entry has no msgstr. Is the file cut off?")
    if pending:
        yield first, pending


def _message(file_name: str, first: int, lines: list[str], charset: str) -> Message | None:
    """Parses the lines of one entry. polib and Babel would misread escaped bytes, and a string without its end."""
    lines = [line.strip() for line in lines]
    obsolete = all(line.startswith("#") for line in lines if line)
    fields: list[tuple[str, list[str]]] = []
    for number, line in enumerate(lines, first):
        if string := _STRING.fullmatch(line.removeprefix("#~").lstrip() if obsolete else line):
            if string[1] or not fields:
                fields.append((string[1] or "", []))
            fields[-1][1].append(string[2])
        elif line and not line.startswith("#"):
            raise InputError(f"{file_name}, line {number}: {line[:40]!r} is not valid in a PO file.")
    if not _KEYWORDS.fullmatch(" ".join(keyword for keyword, _ in fields)):
        if obsolete:
            return None
        raise InputError(f"{file_name}, line {first}: this is no valid PO entry.")
    texts = {keyword: unescape("".join(strings), charset) for keyword, strings in fields}
    forms = {int(keyword[7:-1] or 0): text for keyword, text in texts.items() if keyword.startswith("msgstr")}
    flags = [flag.strip() for line in lines if line.startswith("#,") for flag in line[2:].split(",")]
    # Whoever clears the flag of a doubtful translation has read it.
    is_approved = "fuzzy" not in flags and any(
        line.endswith(", doubtful") for line in filter(_OUR_COMMENT.fullmatch, lines)
    )
    return Message(
        texts.get("msgctxt"),
        texts["msgid"],
        texts.get("msgid_plural", ""),
        [forms.get(form, "") for form in range(max(forms) + 1)],
        flags,
        obsolete,
        "" if is_approved else next(filter(MACHINE_COMMENT.fullmatch, lines), ""),
    )


def entry_of(line: int, lines: list[str], message: Message | None) -> Entry:
    if message and message.key == (None, ""):
        return Entry(line, lines, header=None if message.obsolete else Header.parse(message.translations[0]))
    return Entry(line, lines, message)


class CatalogueReader(UnitReader):
    @abstractmethod
    def entries(self) -> Iterator[Entry]: ...

    def units(self) -> Iterator[Unit]:
        singular, plural = 0, 1
        for entry in self.entries():
            if header := entry.header:
                self.declared = header.source_language, header.language
                singular, plural = header.form_for(1), header.form_for(_MANY)
            if (message := entry.message) is None:
                continue
            forms, unfit = dict(enumerate(message.translations)), self._flaw(message)
            first = forms.get(singular if len(forms) > 1 else 0, "")
            context = message.context or ""
            plurals = FORM_SEPARATOR.join([message.plural, *message.translations]) if message.plural else ""
            yield Unit(entry.line, self.declared, (message.singular, first), unfit, context, plurals)
            if message.plural:
                yield Unit(entry.line, self.declared, (message.plural, forms.get(plural, "")), unfit, context)

    def _flaw(self, message: Message) -> str:
        if message.obsolete or "fuzzy" in message.flags:
            return "obsolete" if message.obsolete else "fuzzy"
        return UNREVIEWED if message.is_unreviewed and not self.options.legacy else ""


@READERS.register("po")
class PoReader(CatalogueReader):
    format = "po"

    def entries(self) -> Iterator[Entry]:
        lines = self.files[0].lines()
        if self.options.legacy:  # all but the simplest escapes were text
            lines = (
                re.sub(r'\\([\\ntrvbf"])?', lambda found: found[0] if found[1] else "\\\\", line) for line in lines
            )
        return read_entries(self.name, lines)


class Catalogue(Document):
    """New translations get a comment. Only the doubtful ones are fuzzy, which msgfmt neither checks nor compiles."""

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
        self._open = [(entry, message) for entry, message in current if not any(message.translations)]
        self._approved: dict[int, list[str]] = {}  # the texts from a memory, by the line of their entry
        self._find_passages()

    def recall(self, memory: Memory) -> None:
        for entry, message in self._open:
            if message.plural:
                forms = memory.exact_forms(message.singular, message.plural, message.context or "")
            else:
                forms = list(filter(None, [memory.exact(message.singular, message.context or "")]))
            if len(forms) == len(_sources(message, self._header)):
                self._approved[entry.line] = forms
        self.recalled = len(self._approved)
        self._find_passages()

    def _find_passages(self) -> None:
        self._passages: dict[str, Passage] = {}
        for entry, message in self._open:
            if entry.line in self._approved:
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
                    lines = [line for line in comments if not _OUR_COMMENT.fullmatch(line)] + self._in_utf8(ours)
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
        if texts := self._approved.get(entry.line, []):
            provenance = APPROVED
        elif all(self._passages[source].is_translated(translations) for source in sources):
            texts = [self._translation(message, *each, translations) for each in enumerate(sources)]
            counted = (self._counted(message, *each)[0] for each in enumerate(sources))
            provenance = self.provenance_of(self._passages[source] for source in counted)
            if "fuzzy" not in message.flags and any(map(_breaks_format, [message] * len(texts), sources, texts)):
                logger.warning(
                    "%s: %r is marked fuzzy, as a placeholder may be damaged.", self.name, message.singular[:60]
                )
                provenance = provenance._replace(is_doubtful=True)
        else:
            return lines
        lines = [line for line in lines if not _OUR_COMMENT.fullmatch(line)]
        start = next(index for index, line in enumerate(lines) if re.match(r"\s*(#[.:,|]|msg)", line))
        body = next(index for index, line in enumerate(lines) if line.lstrip().startswith("msgstr"))
        end = max(index for index, line in enumerate(lines) if line.strip()) + 1
        before = (
            _with_fuzzy(lines[start:body])
            if provenance.is_doubtful and "fuzzy" not in message.flags
            else lines[start:body]
        )
        keywords = [f"msgstr[{form}]" for form in range(len(texts))] if message.plural else ["msgstr"]
        fields = [line for keyword, text in zip(keywords, texts, strict=True) for line in _field(keyword, text)]
        origin = [f"# {provenance}"] * provenance.says_more
        return [*lines[:start], *origin, machine_comment(texts), *before, *fields, *lines[end:]]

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


def _with_fuzzy(lines: list[str]) -> list[str]:
    """Takes an entry's lines up to its msgstr."""
    place = next(index for index, line in enumerate(lines) if re.match(r"\s*(#[,|]|msg)", line))
    if lines[place].lstrip().startswith("#,"):
        return [*lines[:place], lines[place].replace("#,", "#, fuzzy,", 1), *lines[place + 1 :]]
    return [*lines[:place], "#, fuzzy", *lines[place:]]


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
