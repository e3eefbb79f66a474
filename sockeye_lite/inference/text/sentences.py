"""Finds the sentences of a line. What lies between them is copied: spacing, bullets, and spans that stand apart."""

import itertools
from collections.abc import Iterator, Sequence

import regex
import sentencex

from sockeye_lite.inference.text.spans import MASK, Kind, Span, masked, pair_tags, tag_name

_BLOCK_TAGS = regex.compile("p|div|h[1-6r]|li|[uod]l|d[dt]|t[dhr]|table|blockquote|title|option")
_COLUMN_GAP = regex.compile(" {3,}")
_BLOCK = regex.compile(r"[^\t\n\v\f\r\x85\u2028\u2029]+")  # a paragraph, or a cell of a table
# Attention grows with the square of the length, so a text without any sentence end is cut too.
_BOUNDED = regex.compile(r"(?s).{1,2000}(?:\s|$)|.{2000}[^\s\ufffc]{0,100}\ufffc*")
_LEAD = regex.compile(rf"\s*(?:\P{{L}}*:\s+|(?:[-*#>\u2022]+|{MASK}+[.)])\s+)?")  # "%s: ", "- " or "1. "
_TAIL = regex.compile(rf"(?r)(?::\s+[^\p{{L}}{MASK}]*{MASK}\P{{L}}*)?\s*")  # ": %s"
_SPACES, _SPACES_BEFORE = regex.compile(" *"), regex.compile("(?r) *")
_LETTER = regex.compile(r"\p{L}")


def find_sentences(line: str, spans: Sequence[Span], language: str) -> list[tuple[int, int]]:
    """Returns the start and end of each part of the line that needs translating. None of them cuts a span."""
    outline = _COLUMN_GAP.sub(lambda gap: "\t" * len(gap[0]), masked(line, spans, MASK))
    apart = [span for span in spans if span.stands_apart]
    outline = masked(masked(outline, apart, " "), (tag for tag in apart if _BLOCK_TAGS.fullmatch(tag_name(tag))), "\n")
    sentences = []
    for start, end in _split(outline, _as_prose(line, outline, spans), language):
        start = _LEAD.match(outline, start, end).end()
        end = _TAIL.match(outline, start, end).start()
        if _LETTER.search(outline, start, end):
            sentences.append((start, end))
    return _with_partners(sentences, spans, outline) if apart else sentences


def _as_prose(line: str, outline: str, spans: Sequence[Span]) -> str:
    """Returns the line as the splitter should see it: with its numbers, and with a plain word for each other span."""
    characters = list(outline)
    for span in spans:
        if span.kind is Kind.NUMBER:
            characters[span.start : span.end] = line[span.start : span.end]
        elif span.kind in (Kind.WORD, Kind.TERM):
            characters[span.start : span.end] = "Q".ljust(span.end - span.start, "q")
    return "".join(characters)


def _split(outline: str, prose: str, language: str) -> Iterator[tuple[int, int]]:
    for block in _BLOCK.finditer(prose):
        starts = (block.start() + each["start_index"] for each in sentencex.get_sentence_boundaries(language, block[0]))
        # A full stop without a space is inside a word, as in setup.py.
        cuts = [cut for cut in starts if cut > block.start() and not "!" <= prose[cut - 1] <= "~"]
        for start, end in itertools.pairwise([block.start(), *cuts, block.end()]):
            yield from (part.span() for part in _BOUNDED.finditer(outline, start, end))


def _with_partners(sentences: list[tuple[int, int]], spans: Sequence[Span], outline: str) -> list[tuple[int, int]]:
    """Widens each sentence by the tags at its edges whose partners are inside it, as in <b>A</b> dog."""
    pairs = pair_tags(spans)
    widened: list[tuple[int, int]] = []
    for (start, end), (limit, _) in itertools.pairwise([*sentences, (len(outline), 0)]):
        previous = _SPACES_BEFORE.match(outline, widened[-1][1] if widened else 0, start).start()
        limit = _SPACES.match(outline, end, limit).end()  # a line break must stay outside, where it is copied
        starts = [first.start for first, last in pairs.items() if previous <= first.start < start <= last.start < end]
        ends = [last.end for first, last in pairs.items() if start <= first.start < end <= last.start < limit]
        widened.append((min(starts, default=start), max(ends, default=end)))
    return widened
