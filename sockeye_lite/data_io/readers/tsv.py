"""One tab-separated file, with a pair on each line."""

from collections.abc import Iterator

from sockeye_lite.data_io.readers.reader import READERS, ChunkReader
from sockeye_lite.data_io.table import Table
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks


@READERS.register("tsv")
class TsvReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) == 1

    def chunks(self) -> Iterator[TextChunk]:
        (file,) = self.files
        table = Table(file, self.options.parallel_columns, "--parallel-columns", self.options)
        return table.chunks(in_chunks(file.lines(), len))
