"""One file per side, in which line N of each file belongs to pair N."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.readers.json_lines import holds_pairs
from sockeye_lite.data_io.readers.reader import READERS, ChunkReader
from sockeye_lite.data_io.syntax.detection import FORMAT_NAMES, detect_format
from sockeye_lite.data_io.table import read_column
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.data_io.text_chunk import TextChunk, in_chunks


@READERS.register("line-aligned")
class LineAlignedReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) > 1

    def chunks(self) -> Iterator[TextChunk]:
        (source, target, *factors), options = self.files, self.options
        for file in (source, target):
            name = "text" if options.input_format == "text" else detect_format(file.head)
            require_plain_text(file, name, "Give a file that holds both sides as --parallel.")
        if options.source_column == options.target_column and source.is_same_file(target):
            source.warn(
                f"{source.name} is both source and target, which is right only for a copy task. "
                "If the file holds both sides, give it as --parallel."
            )
        sources = read_column(source, in_chunks(source.lines(), len), options.source_column, "--source-column", options)
        targets = read_column(target, in_chunks(target.lines(), len), options.target_column, "--target-column", options)
        others = [_lines(targets), *(file.lines() for file in factors)]
        paired, rests = 0, [_lines(sources), *others]
        for chunk in sources:
            size = len(chunk.line_numbers)
            columns = [*chunk.columns, *(list(itertools.islice(lines, size)) for lines in others)]
            if shared := min(map(len, columns)):
                yield TextChunk(self.name, chunk.line_numbers[:shared], [column[:shared] for column in columns])
            paired += shared
            if shared < size:
                rests = [itertools.chain(column[shared:], rest) for column, rest in zip(columns, rests, strict=True)]
                break
        require_blank_ends([file.name for file in self.files], paired, rests)


def require_plain_text(file: TextFile, name: str | None, advice: str) -> None:
    """Refuses a file whose format has this `name`, unless it is text. JSON without pairs is text to a model."""
    if name and name != "text" and (name != "jsonl" or holds_pairs(file.head)):
        raise InputError(
            f"{file.name} is in the format {FORMAT_NAMES[name]}, not plain text. {advice} "
            "--input-format text reads its lines as they are."
        )


def _lines(chunks: Iterable[TextChunk]) -> Iterator[str]:
    return itertools.chain.from_iterable(chunk.columns[0] for chunk in chunks)


def require_blank_ends(names: Sequence[str], paired: int, rests: Sequence[Iterable[str]]) -> None:
    """Refuses any line but a blank one in the `rests` of files, of which the shortest ended after `paired` lines."""
    counts = [paired + max((n for n, line in enumerate(rest, 1) if line.strip()), default=0) for rest in rests]
    if len(set(counts)) > 1:
        sizes = (f"{name} has {count} lines" for name, count in zip(names, counts, strict=True))
        raise InputError(f"The files are not parallel: {', but '.join(sizes)}.")
