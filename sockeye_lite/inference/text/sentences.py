"""Finds the sentences of a line. What lies between them is copied: spacing, bullets, and spans that stand apart."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import regex
import sentencex

from sockeye_lite.inference.text.spans import MASK, Role, Span, masked, pair_tags
from sockeye_lite.tokenization.tokenizer import Tokenizer

Range = tuple[int, int]  # a start and an end

# What may close each opening mark. Languages turn their quotation marks either way.
_CLOSERS = {'"': '"', "'": "'", "(": ")", "[": "]", "\u201c": "\u201d", "\u201e": "\u201c\u201d", "\u2018": "\u2019"}
_CLOSERS |= {"\u00ab": "\u00bb", "\u00bb": "\u00ab", "\u300c": "\u300d", "\u300e": "\u300f", "\uff08": "\uff09"}
QUOTES = "".join([*_CLOSERS, *_CLOSERS.values()])
_QUOTE = regex.compile(rf"(?!(?<=\p{{L}})['\u2019]\p{{L}})[{regex.escape(QUOTES)}]")  # not an apostrophe
_MAX_NESTING = 8

_BLOCK_TAGS = regex.compile("</?(?:p|div|h[1-6r]|li|[uod]l|d[dt]|t[dhr]|table|blockquote|title|option)\\b", regex.I)
_COLUMN_GAP = regex.compile(" {3,}")
_LINE = regex.compile(r"[^\n\v\f\r\x85\u2028\u2029]+")
_BLOCK = regex.compile(r"[^\t\n\v\f\r\x85\u2028\u2029]+")  # a paragraph, or a cell of a table
_INNER_STOP = regex.compile(r"[\p{Sentence_Terminal}\u2026;:\u055c\u0f0d]\P{L}*\p{L}")
# An initial, an abbreviation such as a.m., or what may be an ordinal number.
_DOUBTFUL_END = regex.compile(r"(?r)(?<![\p{L}\d.,:/-])(?:\p{Lu}|(?:\p{L}\.)+\p{L}|\d\d?)\.\s+")
_NEXT_WORD = regex.compile(r"\P{L}{0,3}(\p{L}*)")
# Attention grows with the square of the length, so a text without any sentence end is cut too.
_BOUNDED = regex.compile(r"(?s).{1,2000}(?:\s|$)|.{2000}[^\s\ufffc]{0,100}\ufffc*")
_MAX_SPANS = 24  # in one sentence: placing them takes time by their square
_LEAD = regex.compile(rf"\s*(?:[^\p{{L}}\p{{N}}]*:\s+|(?:[-*#>\u2022]+|{MASK}+[.)])\s+)?")  # "%s: ", "- " or "1. "
_TAIL = regex.compile(rf"(?r)(?::\s+[^\p{{L}}\p{{N}}{MASK}]*{MASK}[^\p{{L}}\p{{N}}]*)?\s*")  # ": %s"
_WHITE, _WHITE_BEFORE = regex.compile(r"\s*"), regex.compile(r"(?r)\s*")
_SPACES, _SPACES_BEFORE = regex.compile(" *"), regex.compile("(?r) *")
_CONTENT = regex.compile(r"[\p{L}\p{N}]")
_UNSPACED_END = regex.compile(r"(?r)[\u3001\u3002\uff01\uff1a\uff1b\uff1f][\u201d\u2019\u300d\u300f\uff09]*")
_SPACED_END = regex.compile(r"(?r)[^\s\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]")
_TO_NEXT = regex.compile(r"(?s)((?:[\p{Pe}\p{Pf}]|</[^<>]*>)*)( ?)(.*)")


@dataclass(frozen=True)
class Splitter:
    language: str
    tokenizer: Tokenizer  # its vocabulary tells which words are names
    splits: bool = True  # or else only a line break ends a sentence
    copies_labels: bool = True
    copies_wordless: bool = True  # a text that has nothing but spans and punctuation

    def find(self, line: str, spans: Sequence[Span]) -> tuple[list[Range], list[Span]]:
        """Returns the parts of a line that need translating, none of which cuts a span.

        It also returns the spans, with those quotation marks and brackets that enclose several sentences.
        """
        outline = _outline(line, spans, self.splits)
        if self.splits and (quotes := self._long_quotes(line, _as_prose(line, outline, spans))):
            spans, outline = sorted([*spans, *quotes], key=lambda span: span.start), masked(outline, quotes, " ")
        lead, tail = (_LEAD, _TAIL) if self.copies_labels else (_WHITE, _WHITE_BEFORE)
        reads_wordless = not self.copies_wordless and (not spans or any(span.kind for span in spans))
        sentences = []
        for start, end in self._split(outline, _as_prose(line, outline, spans), [span.start for span in spans]):
            start = lead.match(outline, start, end).end()
            end = tail.match(outline, start, end).start()
            if _CONTENT.search(outline, start, end) or (start < end and reads_wordless):
                sentences.append((start, end))
        return (_with_partners(sentences, spans, outline) if spans else sentences), list(spans)

    def _split(self, outline: str, prose: str, span_starts: Sequence[int]) -> Iterator[Range]:
        for block in (_BLOCK if self.splits else _LINE).finditer(prose):
            cuts = self._cuts(prose, *block.span()) if self.splits else []
            for start, end in itertools.pairwise([block.start(), *cuts, block.end()]):
                first, last = bisect.bisect_left(span_starts, start), bisect.bisect_left(span_starts, end)
                for part in itertools.pairwise([start, *span_starts[first + _MAX_SPANS : last : _MAX_SPANS], end]):
                    yield from (each.span() for each in _BOUNDED.finditer(outline, *part))

    def _cuts(self, prose: str, start: int, end: int) -> list[int]:
        """Returns where the second and each further sentence of a block begins."""
        if not _INNER_STOP.search(prose, start, end):
            return []
        starts = (
            start + each["start_index"] for each in sentencex.get_sentence_boundaries(self.language, prose[start:end])
        )
        # A full stop without a space is inside a word, as in setup.py.
        cuts = (cut for cut in starts if cut > start and not "!" <= prose[cut - 1] <= "~")
        return [cut for cut in cuts if not _DOUBTFUL_END.match(prose, start, cut) or self._is_plain_word(prose, cut)]

    def _is_plain_word(self, prose: str, start: int) -> bool:
        """Says whether the model knows the word at this place in lower case, so that its capital begins a sentence."""
        word = _NEXT_WORD.match(prose, start)[1]
        return not word or is_one_token(word.lower(), self.tokenizer)

    def _long_quotes(self, line: str, prose: str) -> list[Span]:
        """Returns the marks around several sentences. sentencex would take all that they enclose for one."""
        pairs = list(_pair_quotes(prose)) if _INNER_STOP.search(prose) else []
        if not pairs:
            return []
        bare = _QUOTE.sub(" ", prose)
        cuts = [cut for block in _BLOCK.finditer(bare) for cut in self._cuts(bare, *block.span())]
        letters = [match.start() for match in _CONTENT.finditer(bare)]
        marks = []
        for start, end in pairs:
            first, last = bisect.bisect(letters, start), bisect.bisect(letters, end) - 1
            if first < last and bisect.bisect(cuts, letters[first]) < bisect.bisect(cuts, letters[last]):
                marks += [Span(place, place + 1, Role.MARK, line[place], shown_as="") for place in (start, end)]
        return marks


def is_one_token(text: str, tokenizer: Tokenizer) -> bool:
    """Says whether a vocabulary has an entry for just this text."""
    tokens = [token for token in tokenizer.tokenize(text) if tokenizer.detokenize([token]).strip()]
    return len(tokens) == 1 and tokenizer.special.unk not in tokenizer.vocab.encode(tokens)


def gap_between(previous: str, gap: str) -> str:
    """Returns what separates two sentences, with a space only if the script of the translation before it has one."""
    closers, space, rest = _TO_NEXT.fullmatch(gap).groups()
    if space and not rest[:1].isspace() and _UNSPACED_END.match(previous):
        return str(closers + rest)
    lacks_space = not any(map(str.isspace, gap)) and _SPACED_END.match(previous) and not _BLOCK_TAGS.search(gap)
    return f"{closers} {rest}" if lacks_space else gap


def _outline(line: str, spans: Sequence[Span], has_columns: bool) -> str:
    """Returns the line with MASK for a word's span, spaces for other spans, and a line break for a block tag."""
    outline = masked(line, spans, MASK)
    if has_columns:
        outline = _COLUMN_GAP.sub(lambda gap: "\t" * len(gap[0]), outline)
    apart = [span for span in spans if span.stands_apart]
    return masked(masked(outline, apart, " "), (tag for tag in apart if _BLOCK_TAGS.match(tag.text)), "\n")


def _as_prose(line: str, outline: str, spans: Sequence[Span]) -> str:
    """Returns the line as the splitter should see it: with its numbers, and with a plain word for each other span."""
    if not spans:
        return outline
    characters = list(outline)
    for span in spans:
        if span.role is Role.NUMBER:
            characters[span.start : span.end] = line[span.start : span.end]
        elif span.role in (Role.WORD, Role.TERM):
            characters[span.start : span.end] = "Q".ljust(span.end - span.start, "q")
    return "".join(characters)


def _pair_quotes(prose: str) -> Iterator[Range]:
    """Yields the places of each opening mark and of the one that closes it."""
    opened: list[int] = []
    for match in _QUOTE.finditer(prose):
        depths = range(len(opened) - 1, max(-1, len(opened) - 1 - _MAX_NESTING), -1)
        depth = next((each for each in depths if match[0] in _CLOSERS[prose[opened[each]]]), None)
        if depth is not None:
            yield opened[depth], match.start()
            del opened[depth:]
        elif match[0] in _CLOSERS and not (match[0] == "'" and prose[match.start() - 1 : match.start()].isalnum()):
            opened.append(match.start())


def _with_partners(sentences: list[Range], spans: Sequence[Span], outline: str) -> list[Range]:
    """Widens each sentence by the tags at its edges whose partners are inside it, as in <b>A</b> dog."""
    pairs, starts = pair_tags(spans), [span.start for span in spans]
    partners = pairs | {last: first for first, last in pairs.items()}
    widened: list[Range] = []
    for (start, end), (limit, _) in itertools.pairwise([*sentences, (len(outline), 0)]):
        previous = _SPACES_BEFORE.match(outline, widened[-1][1] if widened else 0, start).start()
        limit = _SPACES.match(outline, end, limit).end()  # a line break must stay outside, where it is copied
        inside = spans[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
        near = [partners[span] for span in inside if span in partners and previous <= partners[span].start < limit]
        widened.append((min([start, *(span.start for span in near)]), max([end, *(span.end for span in near)])))
    return widened
