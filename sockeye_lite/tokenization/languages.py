"""Finds a multilingual model's code for the language that a user names."""

import re
from collections.abc import Collection

from sockeye_lite.core.errors import InputError, name_some

# ISO 639-1 and 639-3. Files name languages by the first, and NLLB and OPUS-MT by the second.
_THREE_LETTERS: dict[str, str] = dict(
    re.findall(
        r"(\w+):(\w+)",
        "af:afr am:amh ar:ara be:bel bg:bul bn:ben bs:bos ca:cat cs:ces cy:cym da:dan de:deu el:ell en:eng eo:epo "
        "es:spa et:est eu:eus fa:fas fi:fin fr:fra ga:gle gl:glg gu:guj ha:hau he:heb hi:hin hr:hrv hu:hun hy:hye "
        "id:ind ig:ibo is:isl it:ita ja:jpn ka:kat kk:kaz km:khm kn:kan ko:kor lb:ltz lo:lao lt:lit lv:lav mk:mkd "
        "ml:mal mr:mar mt:mlt my:mya nb:nob nl:nld nn:nno pa:pan pl:pol pt:por ro:ron ru:rus si:sin sk:slk sl:slv "
        "so:som sr:srp sv:swe ta:tam te:tel th:tha tl:tgl tr:tur uk:ukr ur:urd vi:vie xh:xho yo:yor zh:zho zu:zul",
    )
)


def subtags(code: str) -> list[str]:
    """Returns the parts of a code in lower case, the language in three letters: de-DE gives deu and de."""
    language, *rest = re.split("[-_]", code.lower())
    return [_THREE_LETTERS.get(language) or language, *rest]


def two_letters(code: str) -> str:
    """Returns a code's language in two letters, if it has such a name: deu_Latn gives de."""
    language = subtags(code)[0]
    return next((short for short, long in _THREE_LETTERS.items() if long == language), language)


def find_language(wanted: str | None, codes: Collection[str], flag: str) -> str:
    """Returns the one of `codes` that `wanted` names: de finds de_DE and deu_Latn. `flag` is for messages."""
    if not wanted:
        raise InputError(
            f"This model is multilingual and lacks {flag}. Give --source-lang and --target-lang from its codes: "
            f"{', '.join(sorted(codes))}."
        )
    if wanted in codes:
        return wanted
    parts = subtags(wanted)
    same_language = [code for code in codes if subtags(code)[0] == parts[0]]
    found = [code for code in same_language if subtags(code) == parts] or same_language
    if len(found) > 1:
        raise InputError(f"{flag} {wanted} could be {name_some(found, 10)}. Give one of them.")
    if not found:
        raise InputError(f"{flag} {wanted} is no language of this model. Its codes are {', '.join(sorted(codes))}.")
    return found[0]
