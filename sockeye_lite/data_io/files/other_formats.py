"""Refuses files with a syntax that `translate` cannot write back, since translating their lines would damage them."""

import re
from typing import NamedTuple

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.detection import extension_of


class _Format(NamedTuple):
    name: str
    extensions: str
    remedy: str
    beginning: str = "(?!)"  # what gives it away under any name


def _through_po(there: str, back: str) -> str:
    return f"Convert it to PO with {there}, translate that, and convert it back with {back} (translate-toolkit)."


_TO_SRT = "Convert it to SRT, for example with ffmpeg."
_TO_XLIFF = "Convert it to XLIFF or PO, for example with Okapi's tikal or with po4a."
_PROLOG = r"(?:<[?!][^<>]*>\s*)*"
_FORMATS = (
    _Format("a Qt catalogue", "", _through_po("ts2po", "po2ts"), rf"{_PROLOG}<(?:TS\b|!DOCTYPE TS)"),
    _Format(
        "an Android resource file",
        "",
        "Convert it to XLIFF and back with Okapi's tikal -fc okf_xml@AndroidStrings. "
        "translate-toolkit's android2po converts it to PO, but not back.",
        rf"{_PROLOG}<resources\b",
    ),
    _Format("a .NET resource file", "resx resw", _through_po("resx2po", "po2resx")),
    _Format("JSON", "json json5 jsonc", _through_po("json2po", "po2json"), r"""(?:[{[]\s*)+\n\s*["{[]"""),
    _Format(
        "an Apple strings file",
        "strings",
        _through_po("prop2po --personality strings -P -t FILE FILE", "po2prop --personality strings"),
        r"""(?:/\*[^*]*\*/\s*|//.*\s*)*"[^"\n]*" *= *".*";""",
    ),
    _Format("a Java properties file", "properties", _through_po("prop2po", "po2prop")),
    _Format("Markdown", "md markdown", _through_po("md2po", "po2md")),
    _Format("YAML", "yaml yml", _through_po("yaml2po", "po2yaml")),
    _Format("TOML", "toml", _through_po("toml2po", "po2toml")),
    _Format("an INI file", "ini", _through_po("ini2po", "po2ini")),
    _Format("PHP", "php", _through_po("php2po", "po2php"), r"<\?php\s"),
    _Format("AsciiDoc", "adoc asciidoc", _through_po("asciidoc2po", "po2asciidoc")),
    _Format("JSON lines", "jsonl ndjson", "Give the texts themselves, one on each line, as jq -r writes them."),
    _Format("a subtitle format other than SRT, WebVTT and ASS", "sbv smi ttml dfxp lrc", _TO_SRT),
    _Format("LaTeX", "tex", _TO_XLIFF, r"(?:%.*\s*)*\\documentclass\b"),
    _Format("reStructuredText", "rst", "Extract its text to PO with Sphinx's gettext builder."),
    _Format("RTF or PDF", "rtf pdf", "Save it as HTML or plain text.", r"\{\\rtf1|%PDF-\d"),
    _Format("XML", "xml svg", _TO_XLIFF, r"<\?xml\s[^<>]*>\s*\n"),
)
# Corpora are named by language or by side. Their lines may hold anything, as software strings do.
_CORPUS_EXTENSION = re.compile(
    r"|[a-z]{2}(?:[-_]\w+)*|[a-z]{3}_[a-z]{4}|\d+|te?xt|src|source|tgt|trg|target|ref|hyp|out|input|output"
    r"|train|dev|val|valid|test|raw|tok|detok|bpe|spm|[ct]sv"
)
_SCRIPT_EXTENSIONS = ("cs", "js", "pl", "py", "rb", "rc", "sh", "ts")  # some also name languages
_SYNTAX = re.compile(
    r"""\s*(?: [\w.\[\]"'$-]+\s*=.* | [a-z_][\w.-]*:(?:\s.*)?  # a key and its value
    | (?:[{}\[\\\#@|] | /[/*] | \.\w | [-=*`]{3}).*  # a section, a comment or a command
    | <[^<>]*> | <([\w:]+).*</\1>  # an element
    | \d+:\d\d[\d:.,]*[-,;\t].*  # a time code
    | .*(?:[{\[] | [)"'];)  # a statement
    )\s*""",
    re.VERBOSE,
)


def require_no_syntax(name: str, head: str) -> None:
    """Refuses a file of a format that we know, and one of an unknown extension whose lines are not plainly text."""
    extension, text = extension_of(name), head.lstrip("\ufeff \t\r\n")
    fallback = "--input-format text translates its lines as they are."
    for each in _FORMATS:
        if extension in each.extensions.split() or re.match(each.beginning, text):
            raise InputError(f"{name} is {each.name}, which translate cannot write back. {each.remedy} {fallback}")
    if _CORPUS_EXTENSION.fullmatch(extension) and extension not in _SCRIPT_EXTENSIONS:
        return
    lines = [line[:300] for line in text.splitlines() if line.strip()]
    marked = list(filter(_SYNTAX.fullmatch, lines))
    if len(marked) > len(lines) * (0.3 if extension in _SCRIPT_EXTENSIONS else 0.05):
        raise InputError(
            f"{name} has the unknown extension .{extension} and lines such as {marked[0].strip()[:40]!r}, whose syntax "
            f"would be damaged. {_TO_XLIFF} If it is plain text, {fallback}"
        )
