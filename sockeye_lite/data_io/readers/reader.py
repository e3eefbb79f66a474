"""The `CorpusReader` interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.options import option
from sockeye_lite.core.registry import Registry
from sockeye_lite.data_io.columns import Column
from sockeye_lite.data_io.sides import UNKNOWN, Languages
from sockeye_lite.data_io.table_formats import TableOptions
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks
from sockeye_lite.tokenization.normalization import normalize

# The number of a line or entry, and its source, target and source factors.
Row = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class ParallelOptions(TableOptions):
    """Data"""

    parallel_columns: tuple[Column, Column] | None = option(
        None,
        "Source and target column of --parallel files, from 1. 1+3:2 adds the features in column 3 to the source. "
        "Default: by their titles, or 1:2.",
    )
    source_column: Column | None = option(None, "The column to read of tab-separated source files, from 1.")
    target_column: Column | None = option(None, "The same for target files.")
    # The flags are those of `PromptOptions`, which gives the model the same languages.
    source_lang: str | None = option(None, "The language of the source side.", flag=False)
    target_lang: str | None = option(None, "The language of the target side.", flag=False)

    @property
    def languages(self) -> Languages:
        return self.source_lang or "", self.target_lang or ""


class CorpusReader(ABC):
    """Reads sentence pairs from the files of one corpus: the file of --parallel, or those of --source and --target."""

    # Before reading, the languages that a model or an earlier corpus has. Afterwards, those that were read.
    languages: Languages = UNKNOWN

    def __init__(self, files: Sequence[TextFile], options: ParallelOptions) -> None:
        self.files = files
        self.options = options
        self.name = " and ".join(file.name for file in files)

    @abstractmethod
    def recognizes(self) -> bool:
        """Says whether the files have this format, from their number and their `head`."""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Yields each pair with its line number, which messages cite."""

    def chunks(self) -> Iterator[TextChunk]:
        """Yields the rows in chunks, with their text normalised."""
        verbatim = self.files[0].verbatim
        for rows in in_chunks(self.rows(), lambda row: sum(map(len, row[1]))):
            line_numbers, texts = zip(*rows, strict=True)
            columns = [[normalize(text, verbatim) for text in column] for column in zip(*texts, strict=True)]
            yield TextChunk(self.name, line_numbers, columns)


class ChunkReader(CorpusReader):
    """A reader that makes whole chunks itself, which saves a quarter of the time that preparing a corpus takes."""

    @abstractmethod
    def chunks(self) -> Iterator[TextChunk]: ...

    def rows(self) -> Iterator[Row]:
        for chunk in self.chunks():
            yield from zip(chunk.line_numbers, zip(*chunk.columns, strict=True), strict=True)


# The latest one that recognises a corpus reads it, so a plugin comes before the plain formats.
READERS: Registry[type[CorpusReader]] = Registry("corpus reader")
