"""Recognises and compares the codes and names of languages, by Unicode's CLDR lists as Babel ships them."""

import functools
import re
from typing import Any, NamedTuple

_CODE = re.compile(r"([a-z]{2,3})(?:[-_]([a-z]{4}))?(?:[-_]([a-z]{2}|\d{3}))?")


class Language(NamedTuple):
    base: str  # in two letters, where it has such a code
    script: str
    region: str


@functools.lru_cache(1024)
def parse_language(code: str) -> Language:
    """Returns the parts of a code such as DE-de, deu_Latn or sr@latin. Any other text is a language of its own."""
    code = code.strip().lower().partition(".")[0].replace("@latin", "-latn")
    parts = _CODE.match(code + "-")
    if not parts or (code + "-")[parts.end()] not in "-_@":
        return Language(code, "", "")
    base, script, region = parts.groups("")
    is_filler = region == "xx" or (base, region) == ("ar", "ar")  # as in mBART's en_XX
    return Language(_table("language_aliases").get(base, base).partition("_")[0], script, "" if is_filler else region)


def matches(wanted: str, code: str) -> bool:
    """Says whether a file's `code` is the `wanted` language: de matches de-AT, de-AT matches de, but not de-CH."""
    one, other = parse_language(wanted), parse_language(code)
    if not (wanted and code) or one.base != other.base or (one.region and other.region and one.region != other.region):
        return False
    return not (any(one[1:]) and any(other[1:])) or _script(one) == _script(other)


def language_tag(code: str) -> str:
    """Returns a code as files write it (BCP 47): deu_Latn gives de, and pt_br gives pt-BR."""
    base, script, region = parse_language(code)
    is_usual = script == _script(Language(base, "", region))
    return "-".join(filter(None, (base, "" if is_usual else script.title(), region.upper())))


def _script(language: Language) -> str:
    likely = _table("likely_subtags")
    full = likely.get(f"{language.base}_{language.region.upper()}") or likely.get(language.base, "")
    return language.script or parse_language(full).script


def language_name(code: str) -> str:
    """Returns a language's English name, with its script and region if the code has them, or else the code."""
    english, (base, script, region) = _english(), parse_language(code)
    details = ", ".join(filter(None, (english.scripts.get(script.title()), english.territories.get(region.upper()))))
    return english.languages.get(base, code) + (f" ({details})" if details else "")


def common_languages() -> list[str]:
    """Returns the codes of the written languages that have one of two letters."""
    return sorted(code for code in _written_languages() if len(code) == 2)


def language_of_title(title: str) -> str | None:
    """Returns the code of the language that a column's title or a JSON key names, by its code or its name."""
    title = title.strip().lower()
    if (code := _CODE.fullmatch(title)) and parse_language(title).base in _written_languages():
        english = _english()
        known_script = not code[2] or code[2].title() in english.scripts
        known_region = not code[3] or code[3].upper() in (*english.territories, "XX")
        return title if known_script and known_region else None
    name, _, remark = (part.strip(" )") for part in title.partition("("))
    found = _codes_by_name().get(name)
    region = remark and next((key for key, each in _english().territories.items() if each.lower() == remark), "")
    return f"{found}-{region}" if found and region else found


@functools.cache
def _codes_by_name() -> dict[str, str]:
    """Returns codes by their English names, and for the most translated languages also by their own."""
    from babel import Locale

    own = {Locale(code).language_name or "": code for code in ("de", "es", "fr", "it", "nl", "pt", "ru")}
    english = {name: code for code, name in _english().languages.items()}
    return {name.lower(): code for name, code in (own | english).items()}


@functools.cache
def _written_languages() -> frozenset[str]:
    """Returns the languages that have a locale. The codes of the thousands of others would match ordinary words."""
    from babel.localedata import locale_identifiers

    return frozenset(name.partition("_")[0] for name in locale_identifiers())


@functools.cache
def _english() -> Any:
    from babel import Locale

    return Locale("en")


def _table(name: Any) -> Any:
    from babel.core import get_global

    return get_global(name)
