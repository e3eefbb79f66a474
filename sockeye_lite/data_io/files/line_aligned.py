"""One file per side, in which line N of each file belongs to pair N."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from sockeye_lite.core.errors import InputError
from sockeye_lite.data_io.files.detection import FORMAT_NAMES
from sockeye_lite.data_io.files.json_lines import holds_pairs
from sockeye_lite.data_io.files.reader import READERS, ChunkReader
from sockeye_lite.data_io.files.sides import UNKNOWN
from sockeye_lite.data_io.files.table import read_column
from sockeye_lite.data_io.files.table_formats import is_csv
from sockeye_lite.data_io.files.text import TextChunk, TextFile, in_chunks
from sockeye_lite.tokenization.languages import languages_of_files


@READERS.register("line-aligned")
class LineAlignedReader(ChunkReader):
    def recognizes(self) -> bool:
        return len(self.files) > 1

    def chunks(self) -> Iterator[TextChunk]:
        source, target, *factors = self.files
        # Any other --input-format is that of the --parallel files.
        options = self.options if self.options.input_format == "text" else replace(self.options, input_format=None)
        for file, column in ((source, options.source_column), (target, options.target_column)):
            name = options.format_of(file)
            if not (name == "xlsx" and column) and not (name == "html" and options.legacy):
                require_plain_text(file, name, "Give a file that holds both sides as --parallel.")
        is_one_file = source.is_same_file(target)
        has_two_columns = is_one_file and options.source_column != options.target_column
        if is_one_file and not has_two_columns:
            self._check_copy_task(source)
        has_names = not (options.legacy or options.source_column or options.target_column)
        self.languages = (
            languages_of_files(*map(os.path.basename, (source.name, target.name))) if has_names else UNKNOWN
        )
        sources = read_column(source, in_chunks(source.lines(), len), options.source_column, "--source-column", options)
        targets = read_column(target, in_chunks(target.lines(), len), options.target_column, "--target-column", options)
        others = [_lines(targets), *(file.lines() for file in factors)]
        paired, rests = 0, [_lines(sources), *others]
        for chunk in sources:
            size = len(chunk.line_numbers)
            columns = [*chunk.columns, *(list(itertools.islice(lines, size)) for lines in others)]
            if has_two_columns and not (paired or options.legacy) and columns[0] == columns[1]:
                raise InputError(f"{source.name} has no columns that differ. Separate source and target by a tab.")
            if shared := min(map(len, columns)):
                texts = [column[:shared] for column in columns]
                yield TextChunk(self.name, chunk.line_numbers[:shared], texts, is_line_aligned=True)
            paired += shared
            if shared < size:
                rests = [itertools.chain(column[shared:], rest) for column, rest in zip(columns, rests, strict=True)]
                break
        require_blank_ends([file.name for file in self.files], paired, rests)

    def _check_copy_task(self, file: TextFile) -> None:
        options, problem = self.options, f"{file.name} is both source and target"
        is_table = "\t" in file.head.partition("\n")[0] or is_csv(file, options)
        if is_table and not (options.legacy or options.source_column or options.input_format == "text"):
            raise InputError(
                f"{problem}, so the model would learn to copy. If the file holds both sides, give it as --parallel. "
                "For a copy task, pass --input-format text."
            )
        file.warn(f"{problem}, which is right only for a copy task.")


def require_plain_text(file: TextFile, name: str | None, advice: str) -> None:
    """Refuses a file whose format has this `name`, unless it is text. JSON without pairs is text to a model."""
    if name == "xlsx":
        raise InputError(f"{file.name} is a zip file or an Excel workbook, not plain text. {advice}")
    if name in FORMAT_NAMES and (name != "jsonl" or holds_pairs(file.head)):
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
