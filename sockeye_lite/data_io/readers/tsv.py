"""One tab-separated file, with a pair on each line."""

from collections.abc import Iterator

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS, ChunkReader
from sockeye_lite.data_io.syntax.detection import FORMAT_NAMES
from sockeye_lite.data_io.table import Table, numbered
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks


@READERS.register("tsv")
class TsvReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) == 1

    def chunks(self) -> Iterator[TextChunk]:
        (file,) = self.files
        if (name := self.options.format_of(file)) in ("srt", "vtt"):
            raise InputError(f"{file.name} holds {FORMAT_NAMES[name]} subtitles in one language, not sentence pairs.")
        table = Table(file, self.options.parallel_columns, "--parallel-columns", self.options, self.options.languages)
        return table.chunks(numbered(in_chunks(file.lines(), len)))
