"""One table with a pair in each row: tab-separated text, CSV, a workbook or a lexicon."""

from collections.abc import Iterator

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS, ChunkReader
from sockeye_lite.data_io.syntax.detection import FORMAT_NAMES, MONOLINGUAL_FORMATS
from sockeye_lite.data_io.table import Table
from sockeye_lite.data_io.text_chunk import TextChunk


@READERS.register("table")
class TableReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) == 1

    def chunks(self) -> Iterator[TextChunk]:
        (file,), options = self.files, self.options
        if (name := options.format_of(file)) in MONOLINGUAL_FORMATS:
            raise InputError(f"{file.name} is in the format {FORMAT_NAMES[name]}: one language, not sentence pairs.")
        table = Table(file, options.parallel_columns, "--parallel-columns", options, options.languages, self.languages)
        for chunk in table.read():
            self.languages = table.languages
            yield chunk
