"""One tab-separated file, with a pair on each line."""

import re
from collections.abc import Iterator

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS, ChunkReader
from sockeye_lite.data_io.syntax.detection import FORMAT_NAMES
from sockeye_lite.data_io.table import Table, numbered
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks

JSON_ARRAY = re.compile(r'\ufeff?\s*\[(?![^\n]*\t)\s*\{\s*"')


@READERS.register("tsv")
class TsvReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) == 1

    def chunks(self) -> Iterator[TextChunk]:
        (file,) = self.files
        if (name := self.options.format_of(file)) in ("srt", "vtt"):
            raise InputError(f"{file.name} holds {FORMAT_NAMES[name]} subtitles in one language, not sentence pairs.")
        if name != "text" and JSON_ARRAY.match(file.head):
            raise InputError(f"{file.name} is one JSON array. Write one object on each line, as jq -c '.[]' does.")
        table = Table(file, self.options.parallel_columns, "--parallel-columns", self.options, self.options.languages)
        return table.chunks(numbered(in_chunks(file.lines(), len)))
