"""Finds the spans of a line that must reach the output as they are, and says which orders of them are valid."""

import dataclasses
import enum
import html
import itertools
import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import regex

from sockeye_lite.inference.text import syntax
from sockeye_lite.inference.text.alphabet import Alphabet
from sockeye_lite.inference.text.glossary import Glossary
from sockeye_lite.inference.text.numbers import Number, find_numbers
from sockeye_lite.tokenization import masking

MASK = "\ufffc"  # Unicode's stand-in for an object in a text

_TAG = regex.compile(
    r"""<(?!PRI\w+>)/?(?P<name>[A-Za-z][\w:.-]*+|\d++)(?:\s(?:"[^"<]*+"|'[^'<]*+'|[^<>])*+)?/?>
    | <!--.{0,1000}?--> | <[?!][A-Za-z][^<>]*+> | \{\\[^{}]*+\}  # the last is a subtitle's style""",
    regex.VERBOSE,
)
_OFTEN_UNCLOSED = regex.compile("[abipu]|[bh]r|d[dt]|em|img|li|t[dhr]|[ou]l")
_CONVERSION = (
    r"(?:\d++|\*(?:\d+\$)?)?(?:\.(?:\d++|\*(?:\d+\$)?)?)?(?:(?:hh?|ll?|[Ljztq])?[diouxXeEfFgGaAcspn]|<PRI\w+>)"
)
_PRINTF = rf"""%(?:\d+\$|\(\w+\))?[-+\#0'I]*{_CONVERSION} | %(?:\d+\$|\(\w+\))?[-+\#0_^]?\d*[A-Za-z@]
    | (?<!\d\s?)%[-+\#0]*\ [-+\#0]*{_CONVERSION}(?!\p{{L}})"""
_PLACEHOLDER = regex.compile(
    rf"""%% | %[A-Z][A-Z_]{{3,}}+%?
    | (?!(?<=\d)%\p{{L}}{{3}})(?:{_PRINTF})(?:[a-zA-Z]{{1,2}}\b)? | %L?\d+  # not 50%ig, but %dms
    | \{{\{{\{{?[^{{}}]*+\}}\}}\}}? | \{{%[^{{}}]*\}} | [$%\#]?\{{(?:[^\s{{}}]|(?<=[,:])\ |\{{\w*\}})*+\}}
    | \{{\ *+\w++\ *+(?:,\ *+(?:number|date|time|spellout|ordinal|duration)\b[^{{}}]*+)?\}}
    | \$t?\((?:[^()]|\([^()]*+\)){{1,200}}+\) | \$[A-Za-z_][A-Za-z0-9_]*+(?:\$(?!\w))? | \$\d(?![.,]?\d)
    | (?<![^\s("'\u201c\u201e\u00ab])(?:@:[\w.]*\w|:[a-z_]\w++) | \[X\d++X\]  # the last is Weblate's""",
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
_PATH = regex.compile(
    r"""(?<![\p{L}\d_.\\/<-])(?:
        (?:[A-Za-z]:|\\\\[\w.$-]++)\\  # C:\Program Files\a, or with two words in lower case
        (?:[\w.$()-]++(?:(?:\ [A-Z(][\w.$()-]*+){0,3}|\ \w++(?:\ \(\w++\))?)\\)*+[\w.$*-]*
      | (?:~|\.\.?)?/(?:[\w.*-]++/)*+[\w.*-]+ | (?:[\w.*-]++/)*+[\w.*-]+\.(?P<extension>[A-Za-z]\w{0,4})\b
    )(?<!\.)""",
    regex.VERBOSE,
)
_EXTENSIONS = {each[1:] for each in mimetypes.types_map} | {"md", "ini", "cfg", "conf", "log", "yml", "yaml", "gz"}
_ENTITY = regex.compile(r"&(?:[A-Za-z][A-Za-z0-9]*|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
_ESCAPE = regex.compile(r"\\[nrt]|(?<=\w )&&(?= \w)")
_CODE = regex.compile(
    r"""(?<![\p{LC}\d_])(?!\d++(?:[a-z]{1,3}|ST|ND|RD|TH|[AP]M|h\d\d)\b)(?:  # not 3rd, 5km or 1980s
        (?:[A-Z]++-)?(?=[A-Za-z0-9]*?(?:[A-Za-z][0-9]|[0-9][A-Za-z]))[A-Za-z0-9_]++  # B12, 4x4
      | [A-Z]++-[0-9][A-Za-z0-9]*+ | _*+[A-Za-z0-9]++_[A-Za-z0-9_]++ | (?<!-)--[a-z][a-z0-9-]*+  # F-16, a_b, --all
    )(?:[-./](?:[A-Z]++|[A-Za-z]*+[0-9][A-Za-z0-9]*+)\b)*+(?!\p{LC})""",
    regex.VERBOSE,
)
_EMOJI = regex.compile(r"(?:(?=[\p{Extended_Pictographic}\p{Regional_Indicator}]|[\d#*]\ufe0f?\u20e3)\X)+")
_JOINER = regex.compile(r"[!-/:-@\[-`{-~]{1,3}")  # ASCII punctuation, as in %s:%d
_SEPARATOR = regex.compile(r"[,;]? ?")
_MAY_HAVE_SPANS = regex.compile(r"[^\p{L} .,;!?'\"()-]|--|\.\w|\u2139")
_LONG_LIST = 8  # of spans, which a model is spared


class Role(enum.Enum):
    """What a span is to its sentence."""

    NUMBER = enum.auto()
    WORD = enum.auto()  # it takes a word's place: a placeholder, address, code or foreign word
    MARK = enum.auto()  # an emoji or an unknown symbol
    TAG = enum.auto()
    TERM = enum.auto()  # from the glossary


@dataclass(frozen=True, eq=False)
class Span:
    start: int
    end: int
    role: Role
    text: str  # what the output must hold
    kind: str = ""  # by which a model learns whether to keep it. One without a kind is always kept
    shown_as: str | None = None  # what the model reads in its place, if not its text. Empty if it never sees it
    name: str = ""  # of a tag that may have a partner
    closes: bool = False
    number: Number | None = None

    @property
    def stands_apart(self) -> bool:
        """Whether the sentence is whole without it."""
        return self.role in (Role.TAG, Role.MARK)


class _Finder:
    """Collects the spans of a line. What one search has found is masked for the next."""

    def __init__(self, line: str) -> None:
        self.line = self.rest = line
        self.spans: list[Span] = []

    def add(self, spans: Iterable[Span], filler: str = MASK) -> None:
        if new := list(spans):
            self.spans += new
            self.rest = masked(self.rest, new, filler)

    def add_ranges(self, role: Role, ranges: Iterable[tuple[int, int]], kind: str = "") -> None:
        self.add(Span(start, end, role, self.line[start:end], kind) for start, end in ranges if start < end)

    def search(self, pattern: regex.Pattern, role: Role, kind: str) -> None:
        self.add_ranges(role, (match.span() for match in pattern.finditer(self.rest)), kind)

    def add_syntax(self) -> None:
        """Finds what a program will read. Tags leave a space behind, so that an address ends at one."""
        line = self.line
        self.add(
            Span(each.start, each.end, Role.WORD, line[each.start : each.end], "messages", "")
            for each in syntax.find_arguments(line)
        )
        self.add(map(_of_mask, masking.MASK.finditer(self.rest)), " ")
        self.add_ranges(Role.WORD, syntax.find_code(self.rest), "code")
        self.add(_tags(self.rest, line), " ")
        self.add(_markdown_tags(self.rest, line), " ")
        self.search(_ADDRESS, Role.WORD, "addresses")
        self.search(_PLACEHOLDER, Role.WORD, "placeholders")
        paths = (each for each in _PATH.finditer(self.rest) if _is_path(each))
        self.add_ranges(Role.WORD, (each.span() for each in paths), "paths")
        self.add(map(_of_entity, _ENTITY.finditer(self.rest)))
        self.add(
            Span(each.start(), each.end(), Role.MARK, each[0], "escapes", "&" if each[0] == "&&" else None)
            for each in _ESCAPE.finditer(self.rest)
        )

    def add_values(self) -> None:
        self.search(_EMOJI, Role.MARK, "emoji")
        self.search(_CODE, Role.WORD, "codes")
        self.add(_of_number(each, self.line) for each in find_numbers(self.rest))


def find_syntax(line: str) -> list[Span]:
    """Returns the tags, placeholders, addresses, paths and escapes of a line, in order."""
    finder = _Finder(line)
    if _MAY_HAVE_SPANS.search(line):
        finder.add_syntax()
    return sorted(finder.spans, key=lambda span: span.start)


def find_spans(line: str, patterns: Sequence[str] = (), glossary: Glossary | None = None) -> list[Span]:
    """Returns the spans of a line, in order and without overlaps. `patterns` are the user's own."""
    finder, may_have_spans = _Finder(line), _MAY_HAVE_SPANS.search(line)
    if may_have_spans:
        finder.add_syntax()
    finder.add_ranges(Role.WORD, [match.span() for pattern in patterns for match in re.finditer(pattern, line)])
    if glossary:
        terms = glossary.find(masked(finder.rest, finder.spans, MASK))
        finder.add(Span(start, end, Role.TERM, target) for start, end, target in terms)
    if may_have_spans:
        finder.add_values()
    return _merged(line, finder.spans)


def protected_spans(
    line: str, spans: Iterable[Span], is_protected: Callable[[Span], bool], alphabet: Alphabet | None
) -> list[Span]:
    """Returns those of a line's spans that are protected, and the words and symbols that `alphabet` cannot spell."""
    finder = _Finder(line)
    finder.add(filter(is_protected, spans), " ")
    if unknown := list(alphabet.unknown_ranges(finder.rest)) if alphabet else []:
        finder.add_ranges(Role.MARK, (each for each in unknown if not line[each[0]].isalpha()))
        finder.add_ranges(Role.WORD, _phrases(line, [each for each in unknown if line[each[0]].isalpha()]))
    return _with_lists(line, _merged(line, finder.spans))


def masked(text: str, spans: Iterable[Span], filler: str) -> str:
    """Returns the text with the character `filler` in place of each character of these spans."""
    if not (spans := list(spans)):
        return text
    characters = list(text)
    for span in spans:
        characters[span.start : span.end] = filler * (span.end - span.start)
    return "".join(characters)


def _of_mask(match: re.Match[str]) -> Span:
    number, role = masking.read_mask(match[0])
    name = str(-1 - number) if role in ("opens", "closes") else ""
    return Span(*match.span(), Role.WORD if role == "word" else Role.TAG, match[0], "", "", name, role == "closes")


def _tags(rest: str, line: str) -> Iterator[Span]:
    """Yields the tags. One that is never closed may be no markup, but a feature or a text such as <empty>."""
    matches = list(_TAG.finditer(rest))
    closed = {(match["name"] or "").lower() for match in matches if match[0].startswith("</")}
    for match in matches:
        name, text = "" if match[0].endswith("/>") else (match["name"] or "").lower(), line[slice(*match.span())]
        is_markup = not name or name in closed or '="' in text or _OFTEN_UNCLOSED.fullmatch(match["name"])
        kind = "tags" if is_markup else "lone-tags"
        yield Span(match.start(), match.end(), Role.TAG, text, kind, name=name, closes=text.startswith("</"))


def _markdown_tags(rest: str, line: str) -> Iterator[Span]:
    for opening, closing in syntax.find_pairs(rest):
        for start, end in (opening, closing):
            name, closes = f"*{opening[0]}", start > opening[0]
            yield Span(start, end, Role.TAG, line[start:end], "markdown", name=name, closes=closes)


def _is_path(match: regex.Match) -> bool:
    """Tells a file's name from two words that lack the space after a full stop, and a path from `this /that`."""
    if match["extension"]:
        return bool(match["extension"] in _EXTENSIONS or "/" in match[0]) and len(match[0].rpartition(".")[0]) > 1
    return match[0][0] != "/" or "/" in match[0][1:] or match[0][1:].islower()


def _of_entity(match: regex.Match) -> Span:
    """An entity only spells a character, unless that is a space or would be syntax by itself."""
    character = html.unescape(match[0])
    is_spelling = len(character) == 1 and character.isprintable() and character not in " &<>{}%$\\*_`[]~#|"
    shown_as = "&" if character == "&" else None
    return Span(match.start(), match.end(), Role.MARK, match[0], "entities" if is_spelling else "escapes", shown_as)


def _of_number(number: Number, line: str) -> Span:
    kind = "small-numbers" if number.is_small else "numbers"
    return Span(number.start, number.end, Role.NUMBER, line[number.start : number.end], kind, number=number)


def _phrases(line: str, words: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins the ranges of words that follow each other."""
    phrases: list[tuple[int, int]] = []
    for start, end in words:
        follows = phrases and line[phrases[-1][1] : start] == " "
        phrases.append((phrases.pop()[0] if follows else start, end))
    return phrases


def _merged(line: str, spans: Iterable[Span]) -> list[Span]:
    """Makes one span of those that overlap, and of those that are written as one word."""
    groups: list[list[Span]] = []
    end = 0
    for span in sorted(spans, key=lambda span: span.start):
        roles = {span.role, groups[-1][-1].role} if groups else {Role.TAG}
        touches = span.start == end and not roles & {Role.TAG, Role.TERM}
        joined = roles <= {Role.WORD, Role.NUMBER} and _JOINER.fullmatch(line, end, max(end, span.start))
        if not (span.start < end or touches or joined):
            groups.append([])
        groups[-1].append(span)
        end = max(end, span.end)
    return [_union(line, group) for group in groups]


def _with_lists(line: str, spans: Sequence[Span]) -> list[Span]:
    """Makes one span of each long list of numbers, codes and the like."""
    runs = [[span] for span in spans[:1]]
    for previous, span in itertools.pairwise(spans):
        are_words = {previous.role, span.role} <= {Role.WORD, Role.NUMBER}
        if not (are_words and _SEPARATOR.fullmatch(line, previous.end, span.start)):
            runs.append([])
        runs[-1].append(span)
    hidden = ([dataclasses.replace(_union(line, run), shown_as="")] if len(run) >= _LONG_LIST else run for run in runs)
    return list(itertools.chain.from_iterable(hidden))


def _union(line: str, spans: Sequence[Span]) -> Span:
    if len(spans) == 1:
        return spans[0]
    start, end = spans[0].start, max(span.end for span in spans)
    role = Role.MARK if all(span.role is Role.MARK for span in spans) else Role.WORD
    kind = next((span.kind for span in spans if not span.number), "codes") * all(span.kind for span in spans)
    return Span(start, end, role, line[start:end], kind, "" if any(span.shown_as == "" for span in spans) else None)


def pair_tags(spans: Sequence[Span]) -> dict[Span, Span]:
    """Returns the closing tag of each opening tag that has one. The pairs are properly nested."""
    pairs: dict[Span, Span] = {}
    opened: list[Span] = []
    for span in (span for span in spans if span.name):
        if not span.closes:
            opened.append(span)
            continue
        for depth in reversed(range(max(0, len(opened) - 100), len(opened))):
            if opened[depth].name == span.name:
                pairs[opened[depth]] = span
                del opened[depth:]  # such as <br>, which is never closed
                break
    return pairs


def fixed_in_order(spans: Sequence[Span]) -> list[Span]:
    """Returns the spans that must keep their order: placeholders without a position, and tags without a partner."""
    pairs = pair_tags(spans)
    paired = {*pairs, *pairs.values()}
    syntax = [span for span in spans if span.role is not Role.TERM]
    unnumbered = {span for span in syntax if _UNNUMBERED.search(_NUMBERED.sub("", span.text))}
    markup = {span for span in syntax if span.role is Role.TAG or _TAG.search(span.text)}
    if unnumbered & paired or any(span.role is not Role.TAG for span in markup):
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
        for tag in (span for span in sequence if span.role is Role.TAG and span in present):
            found[tag] = opened
            still_open = [each for each in opened if pairs.get(each) is not tag]
            opened = still_open if still_open != opened else [*opened, tag]  # nothing may pass a lone tag
        return found

    return parents(order) == parents(spans)
