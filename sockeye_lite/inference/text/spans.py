"""Finds the spans of a line that must reach the output as they are, and says which orders of them are valid."""

import enum
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import regex

from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.text.glossary import Glossary

MASK = "\ufffc"  # Unicode's stand-in for an object in a text

_TAG = regex.compile(
    r"""<(?!PRI\w+>)/?(?P<name>[A-Za-z][\w:.-]*+|\d++)(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?/?>
    | <!--.{0,1000}?--> | <[?!][A-Za-z][^<>]*+> | \{\\[^{}]*+\}  # the last is a subtitle's style""",
    regex.VERBOSE,
)
_CONVERSION = (
    r"(?:\d++|\*(?:\d+\$)?)?(?:\.(?:\d++|\*(?:\d+\$)?)?)?(?:(?:hh?|ll?|[Ljztq])?[diouxXeEfFgGaAcspn]|<PRI\w+>)"
)
_PRINTF = rf"""%(?:\d+\$|\(\w+\))?[-+\#0'I]*{_CONVERSION} | %(?:\d+\$|\(\w+\))?[-+\#0_^]?\d*[A-Za-z@]
    | (?<!\d\s?)%[-+\#0]*\ [-+\#0]*{_CONVERSION}(?!\p{{L}})"""
_PLACEHOLDER = regex.compile(
    rf"""%% | (?!(?<=\d)%\p{{L}}{{3}})(?:{_PRINTF})(?:[a-zA-Z]{{1,2}}\b)? | %L?\d+  # not 50%ig, but %dms
    | \{{\{{\{{?[^{{}}]*+\}}\}}\}}? | \{{%[^{{}}]*\}} | [$%\#]?\{{(?:[^\s{{}}]|(?<=[,:])\ |\{{\w*\}})*+\}}
    | \$[A-Za-z_][A-Za-z0-9_]*""",
    regex.VERBOSE,
)
_NUMBERED = regex.compile(r"%%|%\d+\$|%\(|%L?\d++(?![.A-Za-z])|%\{|\{%|%\}")
_UNNUMBERED = regex.compile(r"%(?!$)|\{(?:[:!][^{}]*)?\}")
_URL_CHARACTER = r"[^\s<>\"()\u2018-\u201f\u00ab\u00bb\u3000-\u303f\uff00-\uffef]"
_ADDRESS = regex.compile(
    rf"""(?<![A-Za-z0-9])(?:[A-Za-z][A-Za-z0-9+]{{1,15}}://|www\.|mailto:)
        (?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\))+(?<![.,;:!?'\]])
    | (?<![\p{{LC}}\d_.+-])[\p{{LC}}\d_.+-]++@[\p{{LC}}\d-]++(?:\.[\p{{LC}}\d-]++)+""",
    regex.VERBOSE,
)
_ESCAPE = regex.compile(r"&(?:[A-Za-z][A-Za-z0-9]*|#[0-9]+|#[xX][0-9A-Fa-f]+);|\\[nrt]")
_CODE = regex.compile(
    r"""(?<![\p{LC}\d_])(?!\d+(?i:st|nd|rd|th)\b)(?:
        (?:[A-Z]++-)?(?=[A-Za-z0-9]*?(?:[A-Za-z][0-9]|[0-9][A-Za-z]))[A-Za-z0-9_]++  # B12, 4x4
      | [A-Z]++-[0-9][A-Za-z0-9]*+ | _*+[A-Za-z0-9]++_[A-Za-z0-9_]++ | (?<!-)--[a-z][a-z0-9-]*+  # F-16, a_b, --all
    )(?:[-./](?:[A-Z]++|[A-Za-z]*+[0-9][A-Za-z0-9]*+)\b)*+(?!\p{LC})""",
    regex.VERBOSE,
)
NUMBER = regex.compile(r"\d++(?:[.,:/]\d++)*+")
_EMOJI = regex.compile(r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[\d#*]\ufe0f?\u20e3)\X)+")
_JOINER = regex.compile(r"[!-/:-@\[-`{-~]{1,3}")  # ASCII punctuation, as in %s:%d
_MAY_HAVE_SPANS = regex.compile(r"[^\p{L} .,;!?'\"()-]|--|www\.|\u2139")


class Kind(enum.Enum):
    NUMBER = enum.auto()
    WORD = enum.auto()  # it takes a word's place in the sentence: a placeholder, address, code or foreign word
    MARK = enum.auto()  # an emoji or an unknown symbol
    TAG = enum.auto()
    TERM = enum.auto()  # from the glossary


@dataclass(frozen=True, eq=False)
class Span:
    start: int
    end: int
    kind: Kind
    text: str  # what the output must hold

    @property
    def stands_apart(self) -> bool:
        """Whether the sentence is whole without it."""
        return self.kind in (Kind.TAG, Kind.MARK)


def find_spans(line: str, alphabet: Alphabet, patterns: Sequence[str], glossary: Glossary | None) -> list[Span]:
    """Returns the spans of a line, in order and without overlaps. `patterns` are the user's own."""
    spans: list[Span] = []
    rest = line  # with MASK for all that was found

    def add(kind: Kind, ranges: Iterable[tuple[int, int]]) -> None:
        keep(Span(start, end, kind, line[start:end]) for start, end in ranges if start < end)

    def keep(found: Iterable[Span]) -> None:
        nonlocal rest
        if new := list(found):
            spans.extend(new)
            rest = masked(rest, new, MASK)

    def search(*searches: tuple[Kind, regex.Pattern]) -> None:
        for kind, pattern in searches if _MAY_HAVE_SPANS.search(line) else ():
            add(kind, (match.span() for match in pattern.finditer(rest)))

    search((Kind.TAG, _TAG))
    rest = masked(rest, spans, " ")  # an address ends at a tag
    search((Kind.WORD, _ADDRESS), (Kind.WORD, _PLACEHOLDER), (Kind.MARK, _ESCAPE))
    add(Kind.WORD, [match.span() for pattern in patterns for match in re.finditer(pattern, line)])
    if glossary:
        terms = glossary.find(masked(rest, spans, MASK))
        keep(Span(start, end, Kind.TERM, target) for start, end, target in terms)
    search((Kind.MARK, _EMOJI), (Kind.WORD, _CODE), (Kind.NUMBER, NUMBER))
    unknown = list(alphabet.unknown_ranges(masked(line, spans, " ")))
    add(Kind.MARK, (each for each in unknown if not line[each[0]].isalpha()))
    add(Kind.WORD, _phrases(line, [each for each in unknown if line[each[0]].isalpha()]))
    return _merged(line, sorted(spans, key=lambda span: span.start))


def masked(text: str, spans: Iterable[Span], filler: str) -> str:
    """Returns the text with the character `filler` in place of each character of these spans."""
    characters = list(text)
    for span in spans:
        characters[span.start : span.end] = filler * (span.end - span.start)
    return "".join(characters)


def _phrases(line: str, words: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins the ranges of words that follow each other."""
    phrases: list[tuple[int, int]] = []
    for start, end in words:
        follows = phrases and line[phrases[-1][1] : start] == " "
        phrases.append((phrases.pop()[0] if follows else start, end))
    return phrases


def _merged(line: str, spans: Sequence[Span]) -> list[Span]:
    """Makes one span of those that overlap, and of those that are written as one word."""
    merged = list(spans[:1])
    for span in spans[1:]:
        last = merged[-1]
        kinds = {last.kind, span.kind}
        touches = span.start == last.end and not kinds & {Kind.TAG, Kind.TERM}
        joined = kinds <= {Kind.WORD, Kind.NUMBER} and _JOINER.fullmatch(line, last.end, span.start)
        if span.start < last.end or touches or joined:
            end = max(last.end, span.end)
            merged[-1] = Span(last.start, end, Kind.MARK if kinds == {Kind.MARK} else Kind.WORD, line[last.start : end])
        else:
            merged.append(span)
    return merged


def tag_name(span: Span) -> str:
    tag = _TAG.fullmatch(span.text) if span.kind is Kind.TAG else None
    return ((tag and tag["name"]) or "").lower()


def pair_tags(spans: Sequence[Span]) -> dict[Span, Span]:
    """Returns the closing tag of each opening tag that has one. The pairs are properly nested."""
    pairs: dict[Span, Span] = {}
    opened: list[Span] = []
    for span in filter(tag_name, spans):
        if not span.text.startswith("</"):
            opened += [span] * (not span.text.endswith("/>"))
            continue
        for depth in reversed(range(max(0, len(opened) - 100), len(opened))):
            if tag_name(opened[depth]) == tag_name(span):
                pairs[opened[depth]] = span
                del opened[depth:]  # such as <br>, which is never closed
                break
    return pairs


def fixed_in_order(spans: Sequence[Span]) -> list[Span]:
    """Returns the spans that must keep their order: placeholders without a position, and tags without a partner."""
    pairs = pair_tags(spans)
    paired = {*pairs, *pairs.values()}
    syntax = [span for span in spans if span.kind is not Kind.TERM]
    unnumbered = {span for span in syntax if _UNNUMBERED.search(_NUMBERED.sub("", span.text))}
    markup = {span for span in syntax if _TAG.search(span.text)}
    if unnumbered & paired or any(span.kind is not Kind.TAG for span in markup):
        paired = set()
    return [span for span in spans if span in unnumbered or (span in markup and span not in paired)]


def is_valid_order(spans: Sequence[Span], order: Sequence[Span]) -> bool:
    """Says whether `order`, which has some of a sentence's `spans`, keeps the fixed order and the nesting of tags."""
    fixed, present, pairs = fixed_in_order(spans), set(order), pair_tags(spans)
    if [span for span in order if span in fixed] != [span for span in fixed if span in present]:
        return False

    def parents(sequence: Sequence[Span]) -> dict[Span, list[Span]]:
        found: dict[Span, list[Span]] = {}
        opened: list[Span] = []
        for tag in (span for span in sequence if span.kind is Kind.TAG and span in present):
            found[tag] = opened
            still_open = [each for each in opened if pairs.get(each) is not tag]
            opened = still_open if still_open != opened else [*opened, tag]  # nothing may pass a lone tag
        return found

    return parents(order) == parents(spans)
