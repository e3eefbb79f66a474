"""Recognises and compares the codes and names of languages, by Unicode's CLDR lists as Babel ships them."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from sockeye_lite.core.errors import InputError, name_some

_CODE = re.compile(r"([a-z]{2,3})(?:[-_]([a-z]{4}))?(?:[-_]([a-z]{2}|\d{3}))?")
# Varieties that stand for their whole language in files and in NLLB, though CLDR does not say so.
_VARIETIES = {"nb": "no", "pbt": "ps", "quy": "qu", "fuv": "ff"}
# What follows a language in a file's name, and words in its place that happen to be codes too.
_FILE_SUFFIXES = re.compile(r"(?:\.(?:gz|xz|bz2|zstd?|txt|tok|bpe|spm?|lc|tc|raw|clean|norm))+\Z")
_NO_LANGUAGES = re.compile("src|trg|tgt|ref|hyp|in|out|sum|doc|pos|tag|lab|lem|ipa|phn|amr|sql|[ct]sv|dat|xml")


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
    written, script, region = parts.groups("")
    if region == "xx" or (written, region) == ("ar", "ar"):  # fillers, as in mBART's en_XX
        region = ""
    if alias := _table("language_aliases").get(written):  # it may say more: prs is fa_AF
        meant = parse_language(alias)
        return Language(meant.base, script or meant.script, region or meant.region)
    return Language(written, script, region)


def same_language(one: str, other: str) -> bool:
    """Says whether two codes name one language, in whatever script or region."""
    bases = (parse_language(code).base for code in (one, other))
    return bool(one and other) and len({_VARIETIES.get(base, base) for base in bases}) == 1


def matches(wanted: str, code: str) -> bool:
    """Says whether `code` is the `wanted` language: de and de-AT match, but not de-AT and de-CH, nor zh and zh-TW."""
    one, other = parse_language(wanted), parse_language(code)
    regions_differ = one.region and other.region and one.region != other.region
    return same_language(wanted, code) and not regions_differ and _script(one) == _script(other)


def covers(wanted: str, code: str) -> bool:
    """Like `matches`, but a bare language is taken in any script, as when it picks a file's texts: zh covers zh-TW."""
    is_bare = not all(any(parse_language(each)[1:]) for each in (wanted, code))
    return same_language(wanted, code) if is_bare else matches(wanted, code)


def find_language(wanted: str | None, codes: Collection[str], flag: str) -> str:
    """Returns the one of a model's `codes` that `wanted` names: de finds de_DE and deu_Latn. `flag` is for messages."""
    if not wanted:
        raise InputError(
            f"This model is multilingual and lacks {flag}. Give --source-lang and --target-lang from its codes: "
            f"{', '.join(sorted(codes))}."
        )
    found = closest_codes(wanted, codes)
    if len(found) > 1:
        raise InputError(f"{flag} {wanted} could be {name_some(found, 10)}. Give one of them.")
    if not found:
        raise InputError(f"{flag} {wanted} is no language of this model. Its codes are {', '.join(sorted(codes))}.")
    return found[0]


def closest_codes(wanted: str, codes: Collection[str]) -> list[str]:
    """Returns those of `codes` that come closest to `wanted`. A bare language finds its usual variety.

    A script that `wanted` names, or implies by its region, is never exchanged for another.
    """
    if wanted in codes:
        return [wanted]
    language = parse_language(wanted)
    related = [code for code in codes if same_language(wanted, code)]
    found = [code for code in related if _script(parse_language(code)) == _script(language)]
    if not (language.script or language.region):
        found = found or related
    preferences: list[Callable[[str], bool]] = [
        lambda code: parse_language(code).region == language.region,
        lambda code: not parse_language(code).region,
        lambda code: _written(code) == _written(wanted),  # CLDR takes some for one: twi and aka
        lambda code: _written(code).startswith(_written(wanted)),
        lambda code: parse_language(code).script == language.script,
    ]
    for is_preferred in preferences:
        found = list(filter(is_preferred, found)) or found
    return found


def language_tag(code: str) -> str:
    """Returns a code as files write it (BCP 47): deu_Latn gives de, and pt_br gives pt-BR."""
    language = parse_language(code)
    is_usual = _script(language) == _script(language._replace(script=""))
    return "-".join(filter(None, (language.base, "" if is_usual else language.script.title(), language.region.upper())))


def usual_script(code: str) -> str:
    """Returns the script that a code names, or else the one in which its language is usually written, such as Latn."""
    return _script(parse_language(code)).title()


def is_known(code: str) -> bool:
    """Says whether CLDR lists the language of a code."""
    return parse_language(code).base in _table("likely_subtags")


def _written(code: str) -> str:
    return re.split("[-_]", code.lower())[0]


def _script(language: Language) -> str:
    likely = _table("likely_subtags")
    full = likely.get(f"{language.base}_{language.region.upper()}") or likely.get(language.base, "")
    script = language.script or "".join(full.lower().split("_")[1:2])
    return "kore" if script == "hang" else script  # NLLB's kor_Hang is ordinary Korean


def language_name(code: str) -> str:
    """Returns a language's English name, with its script and region if the code has them, or else the code."""
    english, (base, script, region) = _english(), parse_language(code)
    details = ", ".join(filter(None, (english.scripts.get(script.title()), english.territories.get(region.upper()))))
    return english.languages.get(base, code) + (f" ({details})" if details else "")


def common_languages() -> list[str]:
    """Returns the codes of the written languages that have one of two letters."""
    return sorted(code for code in _written_languages() if len(code) == 2)


def is_language_code(text: str) -> bool:
    """Says whether a text is the code of any of the 7,000 languages. So are many short words."""
    return bool(_CODE.fullmatch(text.lower())) and parse_language(text).base in _table("likely_subtags")


@functools.lru_cache(1024)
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


def languages_of_files(source: str, target: str) -> tuple[str, str]:
    """Returns the languages in two names such as train.en and train.de.gz, or two blanks if either leaves doubt.

    Almost any three letters are the code of a rare language, so one of the two must be a common one.
    """
    codes = _language_of_file(source), _language_of_file(target)
    if all(codes) and any(len(parse_language(code).base) == 2 for code in codes):
        return codes
    return "", ""


def _language_of_file(name: str) -> str:
    stem, _, last = _FILE_SUFFIXES.sub("", name).rpartition(".")
    # A region is in capitals, as train.en-de names a pair.
    if re.fullmatch(r"[a-z]{2,3}([-_][A-Z]\w+)*|(zh|pt)[-_]\w+", last) and not _NO_LANGUAGES.fullmatch(last):
        is_rare = bool(stem) and len(last) == 3 and is_language_code(last)
        return last if language_of_title(last) or is_rare else ""
    if re.fullmatch(r"[^\W\d_]{4,}", last):
        return language_of_title(last) or ""
    ending = re.fullmatch(r"\w{3,}[-_]([a-z]{2})", last)
    return _language_of_file(ending[1]) if ending else ""


def with_script(code: str, lines: Sequence[str]) -> str:
    """Returns a bare code with the script of these lines, if that is another of the language's: sr may give sr-Latn."""
    language = parse_language(code)
    if not code or language.script or language.region:
        return code
    import regex
    from babel.localedata import exists

    text = "".join(lines)[:20_000]
    counts = {
        "hans": len(text.encode("gb2312", "ignore")),
        "hant": len(text.encode("big5", "ignore")),
        **{script: len(regex.findall(rf"\p{{{script}}}", text)) for script in ("latn", "cyrl", "arab", "deva")},
    }
    usual = _script(language)
    for script, count in counts.items():
        margin = 1 if script.startswith("han") else 4  # names and codes are in Latin letters in any text
        if count > margin * counts.get(usual, len(text)) and exists(f"{language.base}_{script.title()}"):
            return f"{language.base}-{script.title()}"
    return code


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
