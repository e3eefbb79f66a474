"""sockeye-lite-clean"""

import contextlib
import csv
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sockeye_lite.cleaning.cleaner import REASONS, Cleaner, HeldOutText, has_entity
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.cli.models import ModelChoice, require_factor_count
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import writing
from sockeye_lite.core.named_files import inputs_of, require_not_read
from sockeye_lite.core.options import Options, flag_of, option, options_by_name
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.pipes import STDIN, Pipes, is_pipe
from sockeye_lite.data_io.files.reader import ParallelOptions, UnitReader
from sockeye_lite.data_io.files.sides import UNKNOWN
from sockeye_lite.data_io.files.table_formats import converted_table
from sockeye_lite.data_io.files.text import TextFile, one_line
from sockeye_lite.data_io.parallel_text import ParallelText, corpus_paths, warn_of_idle_table_flags
from sockeye_lite.tokenization.sentences import normalize
from sockeye_lite.tokenization.tokenizer_set import PromptOptions

logger = logging.getLogger("sockeye_lite.cli")

REJECTS_SUFFIX = ".rejects.tsv"


@dataclass(frozen=True)
class CleanOptions(ModelChoice, ParallelOptions):
    """Models and files"""

    source: tuple[str, ...] = option((), "Source text. Several files add up.", aliases=("-s",), path=True)
    target: tuple[str, ...] = option((), "Target text.", aliases=("-t",), path=True)
    parallel: tuple[str, ...] = option((), "Files with both sides, such as TSV or TMX.", path=True)
    source_factors: tuple[str, ...] = option((), "Files with one feature per source word.", aliases=("-sf",), path=True)
    output: tuple[str, ...] = option(  # type: ignore[assignment]
        (),
        "For the good pairs: one tab-separated file, or one file each for source, target and any factors. "
        "Default: standard output.",
        aliases=("-o",),
        path=True,
    )
    rejects_output: str | None = option(
        None,
        f"For the dropped pairs and their reasons. Default: the first --output with {REJECTS_SUFFIX} added.",
        aliases=("--rejects",),
        path=True,
    )
    test_sets: tuple[str, ...] = option(
        (), "Drop the pairs that share a sentence with these test or validation files.", path=True
    )
    keep: tuple[str, ...] = option((), "Drop no pair for these reasons.", choices=REASONS[:-1])

    @property
    def rejects(self) -> str | None:
        first = self.output[0] if self.output else STDIN
        return self.rejects_output or (None if is_pipe(first) else first + REJECTS_SUFFIX)


def groups() -> list[type[Options]]:
    return [CleanOptions, PromptOptions, DeviceOptions, PluginOptions]


def _check_outputs(options: CleanOptions, values: Mapping[str, Any], columns: int) -> None:
    if len(options.output) not in (0, 1, columns):
        raise InputError(f"--output takes one tab-separated file, or {columns} files, not {len(options.output)}.")
    paths = [*(options.output or [STDIN]), *filter(None, [options.rejects])]
    for path, count in Counter(map(os.path.realpath, paths)).items():
        if count > 1 and path != os.devnull:
            name = "Standard output" if path == os.path.realpath(STDIN) else path
            raise InputError(f"{name} would get two of the outputs. Give each a file of its own.")
    written = [sys.stdout if path == STDIN else path for path in paths]
    require_not_read(written, [sys.stdin, *inputs_of(values, options_by_name(groups()))])
    for path in paths:  # before the work
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            raise InputError(f"Cannot write {path}: {'it is a' if os.path.isdir(path) else 'there is no such'} folder.")


def _test_sentences(options: CleanOptions, pipes: Pipes) -> Iterator[str]:
    """Yields all texts of a file in a corpus format, and of any other file each line and each of its cells."""
    for path in options.test_sets:
        file, reading = TextFile(path, options.encoding, pipes=pipes), ParallelOptions(encoding=options.encoding)
        if isinstance(reader := ParallelText([path], reading, pipes).reader_of(path), UnitReader):
            texts = [text for unit in reader.units() for text in unit.texts]
        else:
            is_csv = options.input_format == "csv" and "\t" not in file.head
            table = converted_table(file, options if is_csv else reading, UNKNOWN, 2, may_be_text=True)
            lines = (line for _, group in table.groups for line in group) if table else file.lines()
            texts = [text for line in lines for text in (line, *line.split("\t"))]
        if not any(map(str.strip, texts)):
            raise InputError(f"The test set {file.name} is empty.")
        yield from map(normalize, texts)


def _warn_of_idle_flags(options: CleanOptions, values: Mapping[str, Any], text: ParallelText) -> None:
    warn_of_idle_table_flags(options, [text])
    if not options.models:
        for name in sorted(values.keys() & {"checkpoints", "source_prefix", *options_by_name([DeviceOptions])}):
            logger.warning("%s has no effect without --models.", flag_of(name))
        for name in sorted(values.keys() & {"source_lang", "target_lang"}) if not options.parallel else ():
            logger.warning("%s has no effect without --parallel or --models.", flag_of(name))
    if "test-set" in options.keep and options.test_sets:
        logger.warning("--test-sets has no effect with --keep test-set.")


def _table_row(cells: Sequence[str]) -> str:
    return "\t".join(map(one_line, cells)) + "\n"


def _as_text(cell: str) -> str:
    """Returns a cell that a spreadsheet does not run as a formula."""
    return "'" * cell.startswith(("=", "+", "-", "@")) + cell


def _write(cleaner: Cleaner, options: CleanOptions) -> Counter[str]:
    """Writes the good pairs and the rejects, and returns how many pairs had each reason."""
    counts: Counter[str] = Counter()
    with_entities, first_entity = 0, ""
    with contextlib.ExitStack() as stack:
        rejects = stack.enter_context(results_stream(options.rejects or os.devnull))
        paths = options.output or (STDIN,)
        outputs = [stack.enter_context(results_stream(path)) for path in paths]
        listing = csv.writer(rejects, "excel-tab", lineterminator="\n")
        listing.writerow(["reason", "file", "line", "source", "target"])
        for chunk, reasons in cleaner:
            rows = list(zip(reasons, chunk.line_numbers, zip(*chunk.columns, strict=True), strict=True))
            good = [row for reason, _, row in rows if not reason]
            for column, (path, output) in enumerate(zip(paths, outputs, strict=True)):
                with writing(path):
                    output.writelines(_table_row(row) if len(outputs) == 1 else row[column] + "\n" for row in good)
            with writing(options.rejects or os.devnull):
                listing.writerows(
                    [_as_text(one_line(cell)) for cell in (reason, chunk.origin, str(number), *row[:2])]
                    for reason, number, row in rows
                    if reason
                )
            counts.update(reasons)
            if numbers := [number for reason, number, row in rows if not reason and any(map(has_entity, row[:2]))]:
                with_entities += len(numbers)
                first_entity = first_entity or f"{chunk.origin}, line {numbers[0]}"
    if with_entities:
        logger.warning(
            "%s of the kept pairs have HTML entities such as &auml; for ordinary characters, first in %s. A model "
            "learns to write them, so decode them unless you want that.",
            *(f"{with_entities:,}", first_entity),
        )
    return counts


def _log_counts(counts: Counter[str], rejects: str | None) -> None:
    total = counts.total()
    for reason in filter(counts.__contains__, REASONS):
        logger.info("Dropped as %s: %s (%.1f%%).", reason, f"{counts[reason]:,}", 100 * counts[reason] / total)
    where = f" {rejects} lists the others." if rejects else " --rejects FILE lists the others."
    logger.info("Kept %s of %s pairs.%s", f"{counts['']:,}", f"{total:,}", where * (counts[""] < total))
    if 2 * counts[""] < total - counts["duplicate"] - counts["blank"]:
        logger.warning("Most pairs were dropped, so the rules may have taken noise for the norm. Read the rejects.")


def _clean(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("clean", groups()).read(arguments)
    options, pipes = CleanOptions.pick(values), Pipes(rereadable=True)
    if not (options.source or options.target or options.parallel):
        raise InputError("A corpus is required: --source and --target, or --parallel.")
    exit_on_signals()
    corpora = corpus_paths(options.source, options.target, options.source_factors, options.parallel)
    text = ParallelText(corpora, options, pipes)
    _check_outputs(options, values, 2 + text.factors)
    for path in (*text.paths, *options.test_sets):  # a mistyped name must not wait for the model
        pipes.add(path)
        pipes.require_readable(path)
    _warn_of_idle_flags(options, values, text)
    translator = options.load(values) if options.models else None
    if translator:
        require_factor_count(translator, options.source_factors[: text.factors], "--source-factors")
        text = text.for_model(translator.tokenizers)
    held_out = HeldOutText(_test_sentences(options, pipes))
    cleaner = Cleaner(text.verbatim_if(True), held_out, translator, options.keep)
    _log_counts(_write(cleaner, options), options.rejects)


def main(arguments: Arguments = None) -> int:
    return execute("clean", lambda: _clean(arguments))


if __name__ == "__main__":
    sys.exit(main())
