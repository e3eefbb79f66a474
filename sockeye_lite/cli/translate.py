"""sockeye-lite-translate"""

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, log_to_stderr, results_stream
from sockeye_lite.cli.output_types import (
    ALIGNED_TYPES,
    OUTPUT_TYPES,
    TEXT_ONLY_TYPES,
    WORD_ALIGNED_TYPE,
    line_format,
    with_word_alignments,
)
from sockeye_lite.cli.progress_bar import progress_bar
from sockeye_lite.cli.translate_document import translate_document
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option, options_by_name, warn_of_idle_options
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.columns import Column
from sockeye_lite.data_io.pipes import STDIN, display_name, is_pipe
from sockeye_lite.data_io.readers.line_aligned import require_plain_text
from sockeye_lite.data_io.table import read_column
from sockeye_lite.data_io.table_formats import TableOptions
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.data_io.text_chunk import in_chunks
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.documents import DOCUMENTS
from sockeye_lite.documents.other_formats import require_no_syntax
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import SearchOptions, loading_groups
from sockeye_lite.inference.translator import FACTOR_SEPARATOR
from sockeye_lite.tokenization.normalization import normalize
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors
from sockeye_lite.tokenization.words import WordTokenizer

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = (
    "Translates line by line, or whole subtitle, PO, XLIFF and HTML files. "
    "A model may bring its own beam size and length penalty, which come before the defaults below."
)


@dataclass(frozen=True)
class ModelChoice(TableOptions):
    """Models and files"""

    models: tuple[str, ...] = option(
        (),
        "Model folders (ours, Sockeye's, Hugging Face's or Marian's), params files in them, OPUS-MT zips, or "
        "hf:ORG/NAME. Several make an ensemble.",
        aliases=("-m", "--model"),
        path=True,
        common=True,
    )
    checkpoints: tuple[int, ...] = option(
        (), "One number per model. Default: the best.", aliases=("-c", "--checkpoint"), minimum=0, maximum=10**9
    )
    output: str | None = option(None, "Default: standard output.", aliases=("-o",), path=True, common=True)
    quiet: bool = option(False, "Show only warnings and errors.", aliases=("-q",))

    def load(self, options: dict[str, object]) -> Translator:
        log_to_stderr(logging.WARNING if self.quiet else logging.INFO)
        warn_of_idle_options(options, [DeviceOptions.pick(options)], options_by_name([DeviceOptions]))
        known = options_by_name(loading_groups())
        return Translator.load(
            self.models, checkpoints=self.checkpoints, **{name: options[name] for name in options.keys() & known}
        )


@dataclass(frozen=True)
class TranslateOptions(ModelChoice):
    """Models and files"""

    input: str | None = option(None, "Default: standard input.", aliases=("-i",), path=True, common=True)
    input_column: Column | None = option(None, "The column to read of a table, from 1. 1+3 adds features.")
    input_factors: tuple[str, ...] = option(
        (), "Files with one feature per input word, unless words come as word|factor.", aliases=("-if",), path=True
    )
    output_type: str = option("translation", "What to write for each line.", choices=OUTPUT_TYPES, common=True)
    chunk_size: int = option(2000, "The most lines that are sorted by length together.", minimum=1)


def groups() -> list[type[Options]]:
    return [TranslateOptions, *loading_groups(), PluginOptions]


def _chunks(options: TranslateOptions, file: TextFile, from_file: bool) -> Iterator[list[str]]:
    """Yields the input in chunks. A file fills each one, and any other input is passed on as it comes."""
    format_name = options.format_of(file)
    if format_name != "csv" and not (format_name == "xlsx" and options.input_column):
        require_plain_text(file, format_name, "Give plain text, or a subtitle, PO, XLIFF or HTML file.")
    if not (options.input_format or options.input_column):
        require_no_syntax(file.name, file.head)
    pending: list[str] = []
    arriving = in_chunks(file.lines(), len) if from_file else file.line_groups()
    for chunk in read_column(file, arriving, options.input_column, "--input-column", options):
        pending += chunk.columns[0]
        while len(pending) >= (options.chunk_size if from_file else 1):
            yield pending[: options.chunk_size]
            del pending[: options.chunk_size]
    if pending:
        yield pending


def _factored_chunks(options: TranslateOptions, file: TextFile, from_file: bool) -> Iterator[list[list[str]]]:
    """Yields each chunk of the input, followed by the same lines of each file of factors."""
    files, done = [TextFile(path, options.encoding).lines() for path in options.input_factors], 0
    for lines in _chunks(options, file, from_file):
        # Lines that a file lacks count as blank, so the message names the first one that has words.
        columns = [lines, *([next(each, "") for _ in lines] for each in files)]
        if files:
            require_factors_fit(columns, range(done + 1, done + 1 + len(lines)))
        done += len(lines)
        yield columns
    for path, rest in zip(options.input_factors, files, strict=True):
        if any(map(str.strip, rest)):
            raise InputError(f"The files are not parallel: {path} has more than the input's {done} lines.")


def require_factors_fit(columns: Sequence[Sequence[str]], line_numbers: Sequence[int]) -> None:
    """Refuses a factor that lacks one value per word. `columns` are the lines of the words and of each factor."""
    require_parallel_factors([[len(normalize(line).split()) for line in each] for each in columns], line_numbers)


def require_factor_count(translator: Translator, paths: Sequence[str], flag: str) -> None:
    """Refuses files for another number of factors than the model's."""
    if paths and len(paths) != translator.num_source_factors:
        raise InputError(f"The model takes {translator.num_source_factors} {flag}, but {len(paths)} are given.")


def source_words(translator: Translator, lines: Sequence[str], factors: Sequence[Sequence[str]]) -> Sequence[str]:
    """Returns source lines without the factors that are written into them as word|factor."""
    if factors or not (count := translator.num_source_factors):
        return lines
    return [" ".join(word.rsplit(FACTOR_SEPARATOR, count)[0] for word in line.split()) for line in lines]


def _warn_of_unseen_effects(given: Mapping[str, object], options: TranslateOptions, search: SearchOptions) -> None:
    """Warns of each flag that changes only what the output type leaves out."""
    for name in ("parallel_header", "parallel_quotes"):
        if name in given and not options.input_column:
            logger.warning("%s has no effect without --input-column.", flag_of(name))
    unseen = {"score": ["strip_unknown_words"], "benchmark": ["nbest_size"]}.get(options.output_type, [])
    for name in given.keys() & unseen:
        logger.warning("%s has no effect with --output-type %s.", flag_of(name), options.output_type)
    if search.beam_size == 1 and options.output_type in TEXT_ONLY_TYPES:
        only_in_scores = ["length_penalty_alpha", "length_penalty_beta"]
        if search.sample in (None, 1) and len(options.models) == 1:
            only_in_scores.append("softmax_temperature")
        for name in filter(given.__contains__, only_in_scores):
            logger.warning("%s has no effect with --beam-size 1, unless scores are written.", flag_of(name))


def _translate(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("translate", DESCRIPTION, groups()).read(arguments)
    flags.require(values, "models")
    exit_on_signals()
    options = TranslateOptions.pick(values)
    paths = [options.input or STDIN, *options.input_factors]
    if paths.count(STDIN) > 1:
        raise InputError("Only one of --input and --input-factors can be standard input.")
    from_file = not is_pipe(paths[0])
    open_input = functools.partial(TextFile, paths[0], options.encoding, warnings=set())
    file = open_input()  # a pipe is not looked at until the model is loaded
    # Counting also finds a missing, unreadable or unfitting file before the output is touched.
    countable = not any(map(is_pipe, paths)) and options.format_of(file) not in DOCUMENTS
    total = sum(len(chunk[0]) for chunk in _factored_chunks(options, open_input(), from_file)) if countable else 0
    translator = options.load(values)
    format_line = line_format(options.output_type, translator.options.nbest_size)
    require_factor_count(translator, options.input_factors, "--input-factors")
    _warn_of_unseen_effects(values, options, translator.options)
    if options.output_type == WORD_ALIGNED_TYPE:
        translator.align([], [])  # a model that cannot align is refused before the output is touched
    shows_bar = sys.stderr.isatty() and not options.quiet and bool(options.output or not sys.stdout.isatty())
    if (format_name := options.format_of(file) or "") in DOCUMENTS:
        translate_document(file, format_name, translator, values, options.chunk_size, shows_bar)
        return
    file.verbatim = translator.tokenizers.verbatim
    unknown_tokens = UnknownTokenCheck(display_name(paths[0]), translator.tokenizers.source)
    spells_words = translator.translates_words and not isinstance(translator.tokenizers.source, WordTokenizer)
    done, started = 0, time.perf_counter()
    with (
        results_stream(options.output) as output,
        progress_bar() if shows_bar and total else contextlib.nullcontext() as show,
    ):
        for lines, *factors in _factored_chunks(options, file, from_file):
            if not spells_words:  # a word that such a model cannot read gets a message of its own
                unknown_tokens.add(source_words(translator, lines, factors))
            began = time.perf_counter()
            results = translator.translate_nbest(
                lines, factors=factors, attention=options.output_type in ALIGNED_TYPES, first_line=done + 1
            )
            if options.output_type == WORD_ALIGNED_TYPE:
                results = with_word_alignments(translator, [lines, *factors], results, done + 1)
            seconds = (time.perf_counter() - began) / len(lines)
            for line, translations in zip(lines, results, strict=True):
                done += 1
                output.write(format_line(done, line, translations, seconds) + "\n")
            output.flush()
            if show:
                show(done / total, f"{done:,} of {total:,} lines")
    unknown_tokens.finish()
    seconds = time.perf_counter() - started
    logger.info("Translated %d line(s) in %.2f s (%.1f per second).", done, seconds, done / seconds)


def main(arguments: Arguments = None) -> int:
    return execute("translate", lambda: _translate(arguments))


if __name__ == "__main__":
    sys.exit(main())
