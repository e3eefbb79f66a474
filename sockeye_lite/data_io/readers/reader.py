"""The `CorpusReader` interface."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sockeye_lite.core.options import option
from sockeye_lite.core.registry import Registry
from sockeye_lite.data_io.text import TextFile, TextOptions

# The number of a line or entry, and its source, target and source factors.
Row = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class ParallelOptions(TextOptions):
    """Data"""

    parallel_columns: tuple[int, int] | None = option(
        None, "Source and target column of tab-separated files, from 1. Needed if they have more than two.", minimum=1
    )
    parallel_header: bool | None = option(
        None, "Whether tab-separated files begin with column titles. Default: only if they are well-known titles."
    )
    parallel_quotes: bool | None = option(
        None, "Whether cells are wrapped in quotes, as spreadsheets do. Needed if a file looks that way."
    )


class CorpusReader(ABC):
    """Reads sentence pairs from the files of one corpus: the file of --parallel, or those of --source and --target."""

    def __init__(self, files: Sequence[TextFile], options: ParallelOptions) -> None:
        self.files = files
        self.options = options

    @abstractmethod
    def recognizes(self) -> bool:
        """Says whether the files have this format, from their number and their `head`."""

    @abstractmethod
    def rows(self) -> Iterator[Row]:
        """Yields each pair with its line number, which messages cite."""


# The latest one that recognises a corpus reads it, so a plugin comes before the plain formats.
READERS: Registry[type[CorpusReader]] = Registry("corpus reader")
