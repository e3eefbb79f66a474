"""Writes sentence pairs in each format that --parallel reads."""

import csv
import io
import json
from xml.sax.saxutils import escape


def tsv(pairs):
    return "".join(f"{source}\t{target}\n" for source, target in pairs)


def comma_separated(pairs):
    text = io.StringIO()
    csv.writer(text).writerows([("en", "de"), *pairs])
    return text.getvalue()


def json_lines(pairs):
    return "".join(json.dumps({"translation": {"en": source, "de": target}}) + "\n" for source, target in pairs)


def tmx_of(units, source_language="en"):
    """`units` map language codes to the markup of their segments."""
    variants = (
        "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items()) for unit in units
    )
    body = "".join(f"<tu>{each}</tu>\n" for each in variants)
    return f'<tmx version="1.4"><header srclang="{source_language}"/><body>\n{body}</body></tmx>\n'


def tmx(pairs):
    return tmx_of({"DE-de": escape(target), "en": escape(source)} for source, target in pairs)


def xliff_1_of(body, languages='source-language="en" target-language="de"'):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f"<file {languages}><body>\n{body}</body></file></xliff>\n"
    )


def xliff_2_of(body, languages='srcLang="en" trgLang="de"'):
    return (
        f'<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" {languages}>'
        f'<file id="f">\n{body}</file></xliff>\n'
    )


def segmented(sources, targets=None, marks="", after=""):
    """A unit of XLIFF 1.2 with marked segments. A target of None is left out."""

    def marked(texts):
        return " ".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(texts) if text is not None)

    target = f"<target{marks}>{marked(targets)}</target>" if targets else ""
    source = f"<source>{' '.join(sources)}</source><seg-source>{marked(sources)}</seg-source>"
    return f'<trans-unit id="1">{source}{target}{after}</trans-unit>'


def trados(*attributes):
    segments = (f'<sdl:seg id="{n}"{each and " " + each}/>' for n, each in enumerate(attributes))
    return f"<sdl:seg-defs>{''.join(segments)}</sdl:seg-defs>"


def _sides(pairs):
    return enumerate(f"<source>{escape(source)}</source><target>{escape(target)}</target>" for source, target in pairs)


def xliff_1(pairs):
    return xliff_1_of("".join(f'<trans-unit id="{n}">{sides}</trans-unit>\n' for n, sides in _sides(pairs)))


def xliff_2(pairs):
    units = (f'<unit id="{n}"><segment state="translated">{sides}</segment></unit>\n' for n, sides in _sides(pairs))
    return xliff_2_of("".join(units))


def po_header(language="de", plural_forms="nplurals=2; plural=(n != 1);", charset="UTF-8"):
    return (
        f'msgid ""\nmsgstr ""\n"Language: {language}\\n"\n"Content-Type: text/plain; charset={charset}\\n"\n'
        f'"Plural-Forms: {plural_forms}\\n"\n'
    )


def po(pairs):
    quoted = ([json.dumps(text, ensure_ascii=False) for text in pair] for pair in pairs)
    return po_header() + "".join(f"\nmsgid {source}\nmsgstr {target}\n" for source, target in quoted)


WRITERS = {
    "tsv": tsv,
    "csv": comma_separated,
    "jsonl": json_lines,
    "tmx": tmx,
    "xliff-1": xliff_1,
    "xliff-2": xliff_2,
    "po": po,
}
