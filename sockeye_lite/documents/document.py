"""The `Document` interface."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

from sockeye_lite.data_io.text import TextFile
from sockeye_lite.documents.passage import Passage
from sockeye_lite.tokenization.languages import matches

logger = logging.getLogger(__name__)

Edit = tuple[int, int, str]  # a range of the document's text, and what takes its place


class Document(ABC):
    """A file in which passages are replaced by their translations. All else is copied, never written anew."""

    def __init__(self, file: TextFile) -> None:
        self.name = file.name
        text = "".join(file.valid_text())
        body = text.lstrip("\ufeff \t\r\n")
        self.lead = text[: len(text) - len(body)]  # a byte order mark and blank lines
        self._line_end = next(iter(re.findall(r"\r*\n|\r", text[: 1 << 20])), "\n")
        self.text = re.sub(r"\r*\n|\r", "\n", body)
        self.language = ""  # the target language, if the file names one
        self.passages: list[Passage] = []
        self.kept = 0  # how many entries have a translation already, or must get none
        self.parse()

    @abstractmethod
    def parse(self) -> None:
        """Finds the `passages` to translate."""

    @abstractmethod
    def edits(self, translations: Mapping[str, str], language: str) -> Iterator[Edit]:
        """Yields the changes that put in the `translations` of the passages' sources, which are in this `language`."""

    @property
    def lines_before(self) -> str:
        """The blank lines that stand before `text` in the file."""
        return "\n" * self.lead.count("\n")

    def translate(self, translate: Callable[[Sequence[str]], Sequence[str]], language: str = "") -> str:
        """Returns the translated file. `translate` must keep the tags and placeholders of the lines that it gets."""
        if language and self.language and not matches(language, self.language):
            logger.warning("%s is meant for %s, but the model translates into %s.", self.name, self.language, language)
        sources = {source: passage for passage in self.passages for source in passage.sources}
        results = zip(sources, translate(list(sources)), strict=True)
        translations = {source: result for source, result in results if sources[source].accepts(source, result)}
        if failed := [source for source in sources if source not in translations]:
            logger.warning(
                "%s: %d of the texts stay untranslated, as the model gave nothing or broke their tags, first %r.",
                *(self.name, len(failed), failed[0][:60]),
            )
        parts, done = [], 0
        for start, end, text in sorted(self.edits(translations, self.language or language)):
            parts += [self.text[done:start], text]
            done = end
        return self.lead + "".join([*parts, self.text[done:]]).replace("\n", self._line_end)
