"""One file per side, in which line N of each file belongs to pair N."""

import itertools
from collections.abc import Iterator, Sequence

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.reader import READERS, CorpusReader, Row


@READERS.register("line-aligned")
class LineAlignedReader(CorpusReader):
    def recognizes(self) -> bool:
        return len(self.files) > 1

    def rows(self) -> Iterator[Row]:
        rows = enumerate(itertools.zip_longest(*(file.lines() for file in self.files)), 1)
        for row in rows:
            if None in row[1]:
                self._require_blank_ends(row[0] - 1, itertools.chain([row], rows))
                return
            yield row

    def _require_blank_ends(self, paired: int, rest: Iterator[tuple[int, Sequence[str | None]]]) -> None:
        """Refuses any line but a blank one, once the shortest file has ended after `paired` lines."""
        counts = [paired] * len(self.files)
        for number, lines in rest:
            counts = [number if line and line.strip() else count for line, count in zip(lines, counts, strict=True)]
        if len(set(counts)) > 1:
            sizes = (f"{file.name} has {count} lines" for file, count in zip(self.files, counts, strict=True))
            raise InputError(f"The files are not parallel: {', but '.join(sizes)}.")
