"""Cuts the text of a request into the lines that a model translates, and puts their translations together again."""

import re
from collections.abc import Sequence

from sockeye_lite.documents.document import accepted
from sockeye_lite.documents.html import Page

_LINE_END = re.compile(r"(\r\n|\r|\n)")


class PlainText:
    """Each line is translated as the command translates it. Line ends and blank lines are copied."""

    def __init__(self, text: str) -> None:
        self._pieces = _LINE_END.split(text)
        self.lines = [piece for piece in self._pieces if piece.strip()]

    def render(self, translations: Sequence[str]) -> str:
        """Returns the text with the translation of each of `lines` in its place."""
        remaining = iter(translations)
        return "".join(next(remaining) if piece.strip() else piece for piece in self._pieces)


class HtmlText:
    """Each paragraph is one line, with its inline tags, as in an HTML file."""

    def __init__(self, text: str) -> None:
        self._page = Page("The HTML", text)
        self.lines = [source for passage in self._page.passages for source in passage.sources]

    def render(self, translations: Sequence[str]) -> str:
        """Returns the HTML with the translations of `lines`. A paragraph stays as it is if the model broke its tags."""
        return self._page.render(accepted(self._page.passages, dict(zip(self.lines, translations, strict=True))))


FORMATS: dict[str, type[PlainText | HtmlText]] = {"text": PlainText, "html": HtmlText}
