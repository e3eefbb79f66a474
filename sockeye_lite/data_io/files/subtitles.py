"""Subtitles in SRT, WebVTT and ASS. A sentence that spans cues is translated whole, and spread over them."""

import html
import itertools
import re
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import regex

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.detection import TIME, TIMING
from sockeye_lite.data_io.files.document import (
    MAX_TEXT_CHARACTERS,
    Document,
    Passage,
    Translations,
    cut,
    edited,
    joined,
)
from sockeye_lite.tokenization.languages import parse_language
from sockeye_lite.tokenization.masking import Code

_MAX_PAUSE = 5.0  # seconds between two cues of one sentence
_MAX_SENTENCE = 500  # characters; more is a transcript without full stops
_SENTENCE_END = regex.compile(r"""(?r)(?<!\.)\p{Sentence_Terminal}(?:["'\p{Pi}\p{Pf}\p{Pe}]|<[^<>]*>)*""")
_TRAILING_DOTS, _LEADING_DOTS = regex.compile(r"(?r)(?: ?(?:\.{3}|…))?"), regex.compile(r"(?:(?:\.{3}|…) ?)?")
_WORD = re.compile(r"\w+")


class Cue(NamedTuple):
    start: int  # the range of its text in the file
    end: int
    appears: float
    vanishes: float
    voice: str = ""


@dataclass
class Turn:
    """What one speaker says in one cue, without the dash and the tags around it."""

    cue: Cue
    start: int
    end: int
    voice: str
    has_dash: bool
    is_movable: bool  # it has no tag that belongs to this very cue, such as a time for karaoke
    continues: bool = False  # the sentence of the turn before


class Subtitles(Document):
    _tag = re.compile(r"(</?[A-Za-z0-9][^<>\n]*>|\{\\[^{}\n]*\})")
    _break: ClassVar[str] = "\n"

    @abstractmethod
    def _cues(self) -> list[Cue]: ...

    def parse(self) -> None:
        if not (cues := self._cues()):
            raise InputError(f"{self.name} has no subtitles.")
        for cue in cues:
            if cue.end - cue.start > MAX_TEXT_CHARACTERS:
                raise self.too_long(self.line_at(cue.start))
        self._turns = [turn for cue in cues for turn in self._turns_of(cue)]
        self._link_turns()
        self._sentences = self._find_sentences()
        texts = (joined([text for _, text in sentence]) for sentence in self._sentences)
        self.passages = [Passage(self._parts(text)) for text in texts]

    def render(self, translations: Translations) -> str:
        texts: defaultdict[int, list[str]] = defaultdict(list)
        changed: set[int] = set()
        for sentence, passage in zip(self._sentences, self.passages, strict=True):
            numbers, pieces = [number for number, _ in sentence], [text for _, text in sentence]
            if passage.sources and passage.is_translated(translations):
                spread = cut(passage.render(translations, self._escape), list(map(len, pieces)), splits_elements=False)
                pieces = [spread[index * len(spread) // len(pieces)] for index in range(len(pieces))]  # no cue is empty
                changed.update(numbers)
            for number, piece in zip(numbers, pieces, strict=True):
                texts[number].append(piece)
        edits = []
        for number in changed:
            turn = self._turns[number]
            lines = cut(joined(texts[number]), [1] * len(self._lines(turn)))
            edits.append((turn.start, turn.end, self._break.join(lines)))
        return edited(self.text, edits)

    def _turns_of(self, cue: Cue) -> Iterator[Turn]:
        """A line is part of the sentence above it, unless a dash or a voice tag shows that another speaker begins."""
        text, line_break = self.text[cue.start : cue.end], re.escape(self._break)
        dash = rf"(?:\A|{line_break})(?:{self._tag.pattern})*(?:[-\u2013\u2014]|>>|&gt;&gt;) *"
        gaps = list(re.finditer(rf"(?P<dash>{dash})|{line_break}(?=<v[ .])", text))
        for gap, end in zip([None, *gaps], [*(gap.start() for gap in gaps), len(text)], strict=True):
            start = gap.end() if gap else 0
            parts = self._tag.split(text[start:end])
            spoken = [index for index in range(0, len(parts), 2) if parts[index].replace(self._break, "").strip()]
            if not spoken:
                continue
            first, last = spoken[0], spoken[-1] + 1
            balance: Counter[str] = Counter()
            for tag in parts[first + 1 : last : 2]:
                balance[_name(tag) or "mark"] += -1 if tag.startswith("</") else 1
            if any(balance[name] for name in _closed(parts)):  # as in <i>A</i> dog, where both tags must move
                first, last = 0, len(parts)
            voice = re.search(r"<v[ .][^<>]*>", text[gap.start() if gap else 0 : end])
            start += cue.start + sum(map(len, parts[:first]))
            inner = "".join(parts[first:last]).replace(self._break, " " * len(self._break))
            start += len(inner) - len(inner.lstrip())
            has_dash, is_movable = bool(gap and gap["dash"]), not any(balance.values())
            yield Turn(cue, start, start + len(inner.strip()), voice[0] if voice else cue.voice, has_dash, is_movable)

    def _link_turns(self) -> None:
        """Finds the turns that continue a sentence, and leaves out the dots by which subtitlers show that."""
        texts = [self._tag.sub("", joined(self._lines(turn))) for turn in self._turns]
        ends = [bool(_SENTENCE_END.match(text)) for text in texts]
        stops = sum(text[-1] not in "!?\uff01\uff1f" for text in itertools.compress(texts, ends))
        has_full_stops = stops >= len(texts) / 5  # captions and lyrics often have none
        # A capital begins a sentence if the file shows that the word is no name.
        openers = {word.capitalize() for text in texts for word in _WORD.findall(text) if word.islower()}
        openers |= {_first_word(text) for text, end in zip(texts, [True, *ends], strict=False) if end}
        for index, (before, turn) in enumerate(itertools.pairwise(self._turns)):
            if ends[index] or not _may_join(before, turn):
                continue
            said, text = texts[index], texts[index + 1]
            dots = _LEADING_DOTS.match(self.text, turn.start, turn.end)[0]
            if dots or text[0].islower():
                turn.continues = has_full_stops or texts[0][0].isupper()
            elif text[0].isalnum() and has_full_stops and not re.match(r"[A-Z ]+:", text):
                is_open = said[-1].isalnum() and not said.split()[-1][0].isupper()
                turn.continues = said[-1] in ",\u3001\uff0c" or (
                    is_open and not (text[0].isupper() and _first_word(text) in openers)
                )
            if turn.continues:
                turn.start += len(dots)
                before.end = _TRAILING_DOTS.match(self.text, before.start, before.end).start()

    def _find_sentences(self) -> list[list[tuple[int, str]]]:
        """Returns the texts to translate, each in its pieces with the numbers of their turns."""
        import sentencex

        language = parse_language(self.model_languages[0] or "en").base
        sentences: list[list[tuple[int, str]]] = []
        for number, turn in enumerate(self._turns):
            pieces = [text := joined(self._lines(turn))]
            is_linked = any(each.continues for each in self._turns[number : number + 2])
            if is_linked and not self._tag.search(text):  # its other sentences stay in their cue
                pieces = [each.strip() for each in sentencex.segment(language, text) if each.strip()] or pieces
            if turn.continues and sum(len(piece) for _, piece in sentences[-1]) < _MAX_SENTENCE:
                sentences[-1].append((number, pieces.pop(0)))
            sentences += [[(number, piece)] for piece in pieces]
        return sentences

    def _lines(self, turn: Turn) -> list[str]:
        return [line.strip() for line in self.text[turn.start : turn.end].split(self._break) if line.strip()]

    def _parts(self, text: str) -> Iterator[str | Code]:
        parts = self._tag.split(text)
        closed = _closed(parts)
        for index, part in enumerate(parts):
            if index % 2 == 0:
                yield self._unescape(part)
            else:
                yield Code(part, "closes" if part.startswith("</") else "opens" if _name(part) in closed else "mark")

    def _escape(self, text: str) -> str:
        return text

    def _unescape(self, text: str) -> str:
        return text


class Srt(Subtitles):
    # A cue's text may begin with a line of spaces. It ends at a blank line, or where the next cue begins without one.
    _next_cue = rf"(?:\d+[ \t]*\n)?{TIMING}"
    _cue = re.compile(rf"(?m)^({TIMING}).*((?:\n[ \t]+$)?(?:\n(?![ \t]*$|{_next_cue}).+)*)")
    _stray = re.compile(r"(?m)^(?![\d \t\ufeff\x1a]*$).+")  # only their numbers may stand between cues
    _damaged_timing = re.compile(
        rf"(?m)^[ \t]*(?:{TIME}\W+{TIME}|\d+:\d[\d:,. ]*(?:[-=\u2013\u2014]+ ?>|\u2192) *\d+:).*"
    )

    def _cues(self) -> list[Cue]:
        found = list(self._cue.finditer(self.text))
        for before, after in itertools.pairwise([None, *found, None]):  # lest any text stay untranslated
            start, end = before.end() if before else 0, after.end(1) if after else len(self.text)
            stray = (before and self._damaged_timing.search(self.text, *before.span(2))) or self._stray.search(
                self.text, start, end
            )
            if stray and not (after and stray.start() == after.start()):
                raise InputError(
                    f"{self.name}, line {self.line_at(stray.start())}: {stray[0][:40]!r} belongs to no cue. A cue is "
                    "a line such as 00:00:01,000 --> 00:00:03,500 and the text below it, up to a blank line."
                )
        cues = []
        for each in found:
            appears, vanishes = map(_seconds, re.findall(TIME, each[1]))
            cues.append(Cue(min(each.start(2) + 1, each.end()), each.end(), appears, vanishes))
        return cues


class WebVtt(Srt):
    # Only an empty line ends a cue, or one of spaces before a note or the name of the next cue.
    _cue = re.compile(rf"(?m)^({TIMING}).*((?:\n(?!{Srt._next_cue}|[ \t]+\n(?:NOTE\b|.+\n{TIMING})).+)*)")
    # Notes, styles and the names of cues may stand between them.
    _stray = re.compile(rf"(?m)^.*-->.*|(?<=\n\n)(?!NOTE\b|STYLE\b|REGION\b|[ \t]*$|.*\n{TIMING}).+")

    def _escape(self, text: str) -> str:
        return html.escape(text, quote=False)

    def _unescape(self, text: str) -> str:
        return html.unescape(text)


class Ass(Subtitles):
    """Advanced SubStation Alpha, and the older SSA. Drawings and comments are copied."""

    _tag = re.compile(r"(\{[^{}]*\}|\\[hn])")
    _break = "\\N"

    def _cues(self) -> list[Cue]:
        names = ["layer", "start", "end", "style", "name", "marginl", "marginr", "marginv", "effect", "text"]
        cues = []
        for line in re.finditer(r"(?mi)^[ \t]*(Format|Dialogue):(.*)", self.text):
            if line[1].lower() == "format":  # that of the styles has no text
                listed = [name.strip().lower() for name in line[2].split(",")]
                names = listed if listed[-1] == "text" else names
                continue
            fields = dict(zip(names, line[2].split(",", len(names) - 1), strict=False))
            times = [fields.get(name, "").strip() for name in ("start", "end")]
            if "text" not in fields or not all(re.fullmatch(TIME, time) for time in times):
                raise InputError(f"{self.name}, line {self.line_at(line.start())}: it lacks the fields of its Format.")
            is_drawing = re.search(r"\\p[1-9]", fields["text"])
            start, voice = (
                line.end() - (0 if is_drawing else len(fields["text"])),
                (fields.get("style"), fields.get("name")),
            )
            cues.append(Cue(start, line.end(), _seconds(times[0]), _seconds(times[1]), str(voice)))
        return cues

    def _escape(self, text: str) -> str:
        return text.replace("{", "(").replace("}", ")")  # the format has no escape for them


def _may_join(before: Turn, turn: Turn) -> bool:
    is_same_speaker = not turn.has_dash and turn.voice in ("", before.voice)
    pause = turn.cue.appears - before.cue.vanishes
    follows = turn.cue.appears > before.cue.appears and pause <= _MAX_PAUSE
    return is_same_speaker and follows and before.is_movable and turn.is_movable


def _first_word(text: str) -> str:
    return next(iter(_WORD.findall(text)), "")


def _seconds(time: str) -> float:
    return sum(float(part) * 60**power for power, part in enumerate(reversed(time.replace(",", ".").split(":"))))


def _closed(parts: Sequence[str]) -> set[str]:
    """Returns the names of the end tags among text and tags by turns."""
    return {_name(tag) for tag in parts[1::2] if tag.startswith("</")}


def _name(tag: str) -> str:
    name = re.match(r"</?([A-Za-z]*)", tag)
    return name[1].lower() if name else ""
