"""Tells from the name and the beginning of a file which format it has, and which encoding it declares."""

import codecs
import os
import re

FORMAT_NAMES = {
    "ass": "ASS",
    "csv": "CSV",
    "html": "HTML",
    "jsonl": "JSON lines",
    "mo": "MO",
    "po": "PO",
    "srt": "SRT",
    "tmx": "TMX",
    "vtt": "WebVTT",
    "xliff": "XLIFF",
}
MONOLINGUAL_FORMATS = ("ass", "html", "srt", "vtt")
BILINGUAL_FORMATS = ("mo", "po", "tmx", "xliff")
MO_MAGIC = (b"\xde\x12\x04\x95", b"\x95\x04\x12\xde")

TIME = r"(?:\d{1,9}:)?\d\d?:\d\d?[,.]\d{1,3}"
TIMING = rf"[ \t]*{TIME}[ \t]*-->[ \t]*{TIME}"

_EXTENSIONS = {
    **{name: name for name in ("ass", "html", "po", "srt", "tmx", "vtt")},
    **dict.fromkeys(("xliff", "xlf", "sdlxliff", "mqxliff", "mxliff"), "xliff"),
    **{"ssa": "ass", "htm": "html", "xhtml": "html", "pot": "po"},
}
_COMPRESSED = re.compile(r"\.(?:gz|xz|bz2|zstd?)\Z")

_XML_PROLOG = re.compile(r"\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>", re.DOTALL)
_XML_ROOT = re.compile(
    r"<(?:\w+:)?(tmx|xliff)(?:\s[^<>]*?\b(?:version|xmlns)\s*=|(?:\s[^<>]*)?>\s*<(?:\w+:)?(?:header|body|file)\b)"
    r"|<!DOCTYPE\s+(tmx|xliff)\s*\["
)
_HTML = re.compile(r"(?i)<!DOCTYPE\s+html\b|<html(?:\s[^<>]*)?>\s*<(?:head|body|!--)")
_PO_COMMENTS = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_COMMENTS = re.compile(r"(?m)^#.*|<!--(?s:.*?)(?:-->|\Z)")
_PO_LINE = re.compile(r"^[ \t]*(?:#|msg)", re.MULTILINE)
_PO_STRINGS = r'(?:"(?:[^"\\\n]|\\.)*"[ \t]*\n\s*)+'
# Each pattern asks for more than one line of prose could hold by chance.
_BEGINNINGS = {
    "srt": re.compile(rf"(?:\d+[ \t]*\n)?{TIMING}(?: +X1:.*)?[ \t]*\n|\d+[ \t]*\n{TIMING}"),
    "vtt": re.compile(rf"WEBVTT(?:[ \t].*)?\n(?:(?:.*\n)*?{TIMING}|\s*\n(?:NOTE|STYLE|REGION)\b)"),
    "ass": re.compile(r"(?i)\[Script Info\][ \t]*\n"),
    "jsonl": re.compile(r'\{ *"[^"\n\t]*" *:[^\t\n]*(?:\n|\Z)'),
}
_PO_ENTRY = re.compile(rf"\s*(?:msgctxt\s*{_PO_STRINGS})?msgid\s*{_PO_STRINGS}(?:msgstr|msgid_plural)")
_DECLARATIONS = {
    "tmx": (_XML_ENCODING := r"""\A\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)"""),
    "xliff": _XML_ENCODING,
    "html": r"""(?i)<meta\s[^<>]*?charset\s*=\s*["']?([\w.:-]+)""",
    "po": r'(?im)^(?:msgstr )?"Content-Type:[^"]*charset=([\w.:-]+)',
}


def extension_of(name: str) -> str:
    """Returns a file name's extension in lower case, without its dot. That of de.po.gz is po."""
    return os.path.splitext(_COMPRESSED.sub("", name.lower()))[1][1:]


def detect_format(head: str, name: str = "") -> str | None:
    """Returns the key in `FORMAT_NAMES` of a text file by its extension, or else by its beginning.

    CSV has no mark of its own, and is never returned.
    """
    head = re.sub(r"\r\n?", "\n", head).lstrip("\ufeff").lstrip()
    named = _EXTENSIONS.get(extension_of(name))
    if named and (named != "po" or _PO_LINE.search(head)):  # train.po may also be Polish or Portuguese text
        return named
    position = 0
    while not _HTML.match(head, position):
        if root := _XML_ROOT.match(head, position):
            return root[1] or root[2]
        if not (skipped := _XML_PROLOG.match(head, position)):
            break
        position = skipped.end()
    else:
        return "html"
    if _PO_ENTRY.match(_PO_COMMENTS.sub("", head).lstrip()):
        return "po"
    return next((key for key, pattern in _BEGINNINGS.items() if pattern.match(head)), None)


def is_only_preamble(head: bytes) -> bool:
    """Says whether a file begins with so long a run of comments that its format shows only further on."""
    text = head.decode("latin-1").removeprefix("\xef\xbb\xbf")
    if not 1 << 10 < len(text) < 1 << 20:  # less may be a line that someone has typed, and awaits the answer to
        return False
    rest = "".join(_COMMENTS.sub("", text).split())
    return len(rest) < min(len(text) / 2, 1 << 10)


def declared_encoding(head: bytes) -> str | None:
    """Returns the encoding that a file without a BOM declares, unless that is UTF-8, unknown or plainly untrue."""
    text = head.decode("latin-1")
    pattern = _DECLARATIONS.get(detect_format(text) or "")
    if not (declared := pattern and re.search(pattern, text)):
        return None
    try:
        name = codecs.lookup(declared[1]).name
        return name if name not in ("utf-8", "ascii") and b"<?xml".decode(name) == "<?xml" else None
    except (LookupError, UnicodeError):
        return None
