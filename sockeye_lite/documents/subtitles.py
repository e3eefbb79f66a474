"""Subtitles in SRT and WebVTT."""

import html
import re
from collections.abc import Iterator, Mapping

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.syntax.detection import TIMING
from sockeye_lite.documents.document import Document, Edit
from sockeye_lite.documents.passage import Code, Passage

# A cue's text ends at a blank line, or where the next cue begins without one.
_CUE = re.compile(rf"^{TIMING}.*((?:\n(?![ \t]*$|(?:\d+[ \t]*\n)?{TIMING}).+)*)", re.MULTILINE)
_TAG = re.compile(r"(</?[A-Za-z0-9][^<>\n]*>|\{\\[^{}\n]*\})")
_TAG_NAME = re.compile(r"</?([A-Za-z]*)")
# A line is part of the sentence above it, unless another speaker begins there.
_SPEAKERS = re.compile(r"((?:\A|\n)(?:<[^<>]*>)*(?:[-\u2013\u2014]|>>) *)")


class Srt(Document):
    _stray = re.compile(r"^(?![\d \t\ufeff\x1a]*$).+", re.MULTILINE)  # only their numbers may stand between cues

    def parse(self) -> None:
        cues = list(_CUE.finditer(self.text))
        self._refuse_lost_text(cues)
        if not cues:
            raise InputError(f"{self.name} has no subtitles.")
        self._ranges = [each for cue in cues if cue[1] for each in self._voices(cue.start(1) + 1, cue.end(1))]
        self.passages = [Passage(self._parts(self.text[start:end]), _SPEAKERS) for start, end in self._ranges]

    def edits(self, translations: Mapping[str, str], language: str) -> Iterator[Edit]:
        for (start, end), passage in zip(self._ranges, self.passages, strict=True):
            yield start, end, passage.render(translations, self._escape)

    def _refuse_lost_text(self, cues: list[re.Match[str]]) -> None:
        """Refuses what stands between the cues but belongs to none, since it would stay untranslated."""
        starts, ends = [0, *(cue.end() for cue in cues)], [*(cue.start() for cue in cues), len(self.text)]
        for start, end in zip(starts, ends, strict=True):
            if stray := self._stray.search(self.text, start, end):
                line = (self.lines_before + self.text[: stray.start()]).count("\n") + 1
                raise InputError(
                    f"{self.name}, line {line}: {stray[0][:40]!r} belongs to no cue. A cue is a line such as "
                    "00:00:01,000 --> 00:00:03,500 and the text below it, up to a blank line."
                )

    def _voices(self, start: int, end: int) -> list[tuple[int, int]]:
        """Returns the ranges of a cue's text. A line that begins with a voice tag begins a new one."""
        cuts = [start + voice.start() for voice in re.finditer(r"\n<v[ .]", self.text[start:end])]
        return list(zip([start, *(cut + 1 for cut in cuts)], [*cuts, end], strict=True))

    def _parts(self, text: str) -> Iterator[str | Code]:
        parts = _TAG.split(text)
        closed = {_name(tag) for tag in parts[1::2] if tag.startswith("</")}
        for index, part in enumerate(parts):
            if index % 2 == 0:
                yield self._unescape(part)
            else:
                yield Code(part, "closes" if part.startswith("</") else "opens" if _name(part) in closed else "mark")

    def _escape(self, text: str) -> str:
        return text

    def _unescape(self, text: str) -> str:
        return text


class WebVtt(Srt):
    _stray = re.compile(r"^.*-->.*", re.MULTILINE)  # notes, styles and the names of cues may stand between them

    def _escape(self, text: str) -> str:
        return html.escape(text, quote=False)

    def _unescape(self, text: str) -> str:
        return html.unescape(text)


def _name(tag: str) -> str:
    name = _TAG_NAME.match(tag)
    return name[1].lower() if name else ""
