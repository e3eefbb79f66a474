"""Tells from the beginning of a file which format it has, and which encoding it declares."""

import codecs
import re

FORMAT_NAMES = {
    "csv": "CSV",
    "jsonl": "JSON lines",
    "po": "PO",
    "srt": "SRT",
    "tmx": "TMX",
    "vtt": "WebVTT",
    "xliff": "XLIFF",
}

_TIME = r"(?:\d+:)?\d\d?:\d\d?[,.]\d{1,3}"
TIMING = rf"[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}"

_XML_PROLOG = re.compile(r"\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>", re.DOTALL)
_XML_ROOT = re.compile(
    r"<(?:\w+:)?(tmx|xliff)(?:\s[^<>]*?\b(?:version|xmlns)\s*=|(?:\s[^<>]*)?>\s*<(?:\w+:)?(?:header|body|file)\b)"
    r"|<!DOCTYPE\s+(tmx|xliff)\s*\["
)
_PO_COMMENTS = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_PO_STRINGS = r'(?:"(?:[^"\\\n]|\\.)*"[ \t]*\n\s*)+'
# Each pattern asks for more than one line of prose could hold by chance.
_BEGINNINGS = {
    "srt": re.compile(rf"(?:\d+[ \t]*\n)?{TIMING}(?: +X1:.*)?[ \t]*\n|\d+[ \t]*\n{TIMING}"),
    "vtt": re.compile(rf"WEBVTT(?:[ \t].*)?\n(?:(?:.*\n)*?{TIMING}|\s*\n(?:NOTE|STYLE|REGION)\b)"),
    "jsonl": re.compile(r'\{ *"[^"\n\t]*" *:[^\t\n]*(?:\n|\Z)'),
}
_PO_ENTRY = re.compile(rf"\s*(?:msgctxt\s*{_PO_STRINGS})?msgid\s*{_PO_STRINGS}(?:msgstr|msgid_plural)")
_DECLARATIONS = {
    "tmx": (_XML_ENCODING := r"""\A\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.:-]+)"""),
    "xliff": _XML_ENCODING,
    "po": r'(?im)^(?:msgstr )?"Content-Type:[^"]*charset=([\w.:-]+)',
}


def detect_format(head: str) -> str | None:
    """Returns the key in `FORMAT_NAMES` of a file that begins so. CSV has no mark of its own, and is never returned."""
    head = re.sub(r"\r\n?", "\n", head).lstrip("\ufeff").lstrip()
    position = 0
    while not (root := _XML_ROOT.match(head, position)) and (skipped := _XML_PROLOG.match(head, position)):
        position = skipped.end()
    if root:
        return root[1] or root[2]
    if _PO_ENTRY.match(_PO_COMMENTS.sub("", head).lstrip()):
        return "po"
    return next((name for name, pattern in _BEGINNINGS.items() if pattern.match(head)), None)


def declared_encoding(head: bytes) -> str | None:
    """Returns the encoding that a file without a BOM declares, unless that is UTF-8, unknown or plainly untrue."""
    for wide in ("utf-16-le", "utf-16-be"):
        if head.startswith("<".encode(wide)) and detect_format(head.decode(wide, "ignore")):
            return wide
    text = head.decode("latin-1")
    pattern = _DECLARATIONS.get(detect_format(text) or "")
    if not (declared := pattern and re.search(pattern, text)):
        return None
    try:
        name = codecs.lookup(declared[1]).name
        return name if name not in ("utf-8", "ascii") and b"<?xml".decode(name) == "<?xml" else None
    except (LookupError, UnicodeError):
        return None
