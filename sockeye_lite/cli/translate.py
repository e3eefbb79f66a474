"""sockeye-lite-translate"""

import contextlib
import dataclasses
import functools
import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.cli.documents import DOCUMENTS, NO_CONFIDENCE, DocumentTranslator
from sockeye_lite.cli.models import ModelChoice, require_factor_count, require_factors_fit, source_words
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.data_io.alignments import pharaoh
from sockeye_lite.data_io.files.columns import Column
from sockeye_lite.data_io.files.json_lines import json_line
from sockeye_lite.data_io.files.line_aligned import require_plain_text
from sockeye_lite.data_io.files.other_formats import require_no_syntax
from sockeye_lite.data_io.files.pipes import STDIN, display_name, is_pipe
from sockeye_lite.data_io.files.table import is_table, read_column, read_rows
from sockeye_lite.data_io.files.text import TextFile, in_chunks
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.inference import Translation, Translator
from sockeye_lite.inference.options import SearchOptions, loading_groups
from sockeye_lite.tokenization.tokenizer import WordTokenizer
from sockeye_lite.training.extensions.progress import progress_bar

logger = logging.getLogger("sockeye_lite.cli")

# From the line's number, the line, its translations and the seconds that it took.
OutputType = Callable[[int, str, list[Translation], float], str]


def _each(cells: Callable[[Translation], list[str]]) -> OutputType:
    """Returns an output type that writes the cells of each entry of an n-best list, separated by tabs."""

    def write(_number: int, _line: str, translations: list[Translation], _seconds: float) -> str:
        row = [" ".join(cell.splitlines()) for each in translations for cell in cells(each)]
        return "\t".join(cell.replace("\t", " ") for cell in row) if len(row) > 1 else row[0]

    return write


def _alignments(translation: Translation) -> str:
    """Returns source-target links: for each target token, the source token that it attends to most."""
    attention = translation.attention
    links: Iterable[int] = [] if attention is None or not attention.size else attention.argmax(axis=1)
    return pharaoh((source, target) for target, source in enumerate(links))


def with_word_alignments(
    translator: Translator, columns: Sequence[Sequence[str]], results: list[list[Translation]], first_line: int
) -> list[list[Translation]]:
    """Aligns each translation with its line. `columns` are the lines of the input and of each file of factors.

    The search's own attention would not do, since text handling changes the words on both sides.
    """
    aligned: list[list[Translation]] = [[] for _ in results]
    for rank in range(max(map(len, results))):
        texts = [nbest[rank].text if rank < len(nbest) else "" for nbest in results]
        alignments = translator.align(columns[0], texts, factors=columns[1:], first_line=first_line)
        for done, nbest, links in zip(aligned, results, alignments, strict=True):
            done += [dataclasses.replace(each, word_alignment=links) for each in nbest[rank : rank + 1]]
    return aligned


def _json(number: int, line: str, translations: list[Translation], _seconds: float, *, nbest: bool = False) -> str:
    best = translations[0]
    result: dict[str, object] = {"sentence_id": number, "text": line, "translation": best.text, "score": best.score}
    result |= {"confidence": best.confidence, "origin": best.origin, "match": best.match}
    if nbest:
        result |= {
            "translations": [each.text for each in translations],
            "scores": [each.score for each in translations],
        }
    if best.unreadable:
        result["unreadable"] = list(best.unreadable)
    if best.attention is not None:
        attention = best.attention.astype(float).round(4).tolist()
        result |= {"source_tokens": best.source_tokens, "tokens": best.tokens, "attention": attention}
    return json_line(result)


def _benchmark(_number: int, line: str, translations: list[Translation], seconds: float) -> str:
    best = translations[0]
    return (
        f"input={' '.join(line.split())}\toutput={' '.join(best.text.split())}\tinput_tokens={len(best.source_tokens)}"
        f"\toutput_tokens={len(best.tokens)}\ttranslation_time={seconds:.4f}"
    )


WORD_ALIGNED_TYPE = "translation_with_word_alignments"
OUTPUT_TYPES: dict[str, OutputType] = {
    "translation": _each(lambda each: [each.text]),
    "translation_with_score": _each(lambda each: [f"{each.score:.3f}", each.text]),
    "translation_with_alignments": _each(lambda each: [each.text, _alignments(each)]),
    WORD_ALIGNED_TYPE: _each(lambda each: [each.text, pharaoh(each.word_alignment or ())]),
    "score": _each(lambda each: [f"{each.score:.3f}"]),
    "json": _json,
    "json_with_attention": _json,
    "benchmark": _benchmark,
}
TEXT_ONLY_TYPES = ("translation", "translation_with_alignments", WORD_ALIGNED_TYPE, "benchmark")  # they show no score
ALIGNED_TYPES = ("translation_with_alignments", "json_with_attention")


def line_format(name: str, nbest_size: int) -> OutputType:
    """Returns the output type of this name. All JSON lines have the same keys, even if a list has only one entry."""
    return functools.partial(_json, nbest=nbest_size > 1) if OUTPUT_TYPES[name] is _json else OUTPUT_TYPES[name]


@dataclass(frozen=True)
class TranslateOptions(ModelChoice):
    """Models and files"""

    input: str | None = option(
        None, "The file to translate, or a folder of catalogues. Default: standard input.", aliases=("-i",), path=True
    )
    input_column: Column | None = option(
        None, "The column to read of a table, from 1. 1+3 adds features. Default for a model of words: as in training."
    )
    input_factors: tuple[str, ...] = option(
        (), "Files with one feature per input word, unless words come as word|factor.", aliases=("-if",), path=True
    )
    output_type: str = option("translation", "What to write for each line.", choices=OUTPUT_TYPES)
    review_below: float = option(
        0.5, "Entries of PO and XLIFF files with a lower confidence are marked for review.", minimum=0, maximum=1
    )
    chunk_size: int = option(2000, "The most lines that are sorted by length together.", minimum=1)


def groups() -> list[type[Options]]:
    return [TranslateOptions, *loading_groups(), PluginOptions]


def _chunks(options: TranslateOptions, file: TextFile, from_file: bool, rows: bool) -> Iterator[list[str]]:
    """Yields the input in chunks. A file fills each one, and any other input is passed on as it comes.

    With `rows`, a table needs no column.
    """
    format_name, rows = options.format_of(file), rows and not options.input_column and is_table(file, options)
    if format_name != "csv" and not (format_name == "xlsx" and (options.input_column or rows)):
        require_plain_text(file, format_name, "Give plain text, or a subtitle, PO, XLIFF or HTML file.")
    if not (options.input_format or options.input_column):
        require_no_syntax(file.name, file.head)
    pending: list[str] = []
    arriving = in_chunks(file.lines(), len) if from_file else file.line_groups()
    column = read_column(file, arriving, options.input_column, "--input-column", options)
    for chunk in read_rows(file, options) if rows else column:
        pending += chunk.columns[0]
        while len(pending) >= (options.chunk_size if from_file else 1):
            yield pending[: options.chunk_size]
            del pending[: options.chunk_size]
    if pending:
        yield pending


def _factored_chunks(
    options: TranslateOptions, file: TextFile, from_file: bool, rows: bool
) -> Iterator[list[list[str]]]:
    """Yields each chunk of the input, followed by the same lines of each file of factors."""
    files, done = [TextFile(path, options.encoding).lines() for path in options.input_factors], 0
    for lines in _chunks(options, file, from_file, rows):
        # Lines that a file lacks count as blank, so the message names the first one that has words.
        columns = [lines, *([next(each, "") for _ in lines] for each in files)]
        if files:
            require_factors_fit(columns, range(done + 1, done + 1 + len(lines)))
        done += len(lines)
        yield columns
    for path, rest in zip(options.input_factors, files, strict=True):
        if any(map(str.strip, rest)):
            raise InputError(f"The files are not parallel: {path} has more than the input's {done} lines.")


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
    values = flags.Parser("translate", groups()).read(arguments)
    flags.require(values, "models")
    exit_on_signals()
    options = TranslateOptions.pick(values)
    paths = [options.input or STDIN, *options.input_factors]
    if paths.count(STDIN) > 1:
        raise InputError("Only one of --input and --input-factors can be standard input.")
    shows_bar = sys.stderr.isatty() and not options.quiet and bool(options.output or not sys.stdout.isatty())
    load = functools.cache(lambda **more: options.load(values | more))
    documents = DocumentTranslator(load, values, options.chunk_size, options.review_below, shows_bar)
    if os.path.isdir(paths[0]):
        documents.translate_folder(Path(paths[0]), options.output)
        return
    from_file = not is_pipe(paths[0])
    open_input = functools.partial(TextFile, paths[0], options.encoding, warnings=set())
    file = open_input()  # a pipe is not looked at until the model is loaded
    # Counting also finds a missing, unreadable or unfitting file before the output is touched.
    countable = not any(map(is_pipe, paths)) and options.format_of(file) not in DOCUMENTS
    rows = countable and not options.input_column and is_table(file, options) and load().reads_rows
    total = sum(len(chunk[0]) for chunk in _factored_chunks(options, open_input(), from_file, rows)) if countable else 0
    translator = load()
    format_line = line_format(options.output_type, translator.options.nbest_size)
    require_factor_count(translator, options.input_factors, "--input-factors")
    _warn_of_unseen_effects(values, options, translator.options)
    if options.output_type == WORD_ALIGNED_TYPE:
        translator.align([], [])  # a model that cannot align is refused before the output is touched
    if (format_name := options.format_of(file) or "") in DOCUMENTS:
        documents.translate_file(file, format_name, options.output)
        return
    if "review_below" in values:
        logger.warning("--review-below has no effect on lines of text. --output-type json gives their confidence.")
    if options.output_type.startswith("json") and not translator.is_calibrated:
        logger.info(NO_CONFIDENCE)
    file.verbatim = translator.tokenizers.verbatim
    unknown_tokens = UnknownTokenCheck(display_name(paths[0]), translator.tokenizers.source)
    spells_words = translator.translates_words and not isinstance(translator.tokenizers.source, WordTokenizer)
    done, started = 0, time.perf_counter()
    with (
        results_stream(options.output) as output,
        progress_bar() if shows_bar and total else contextlib.nullcontext() as show,
    ):
        for lines, *factors in _factored_chunks(options, file, from_file, translator.reads_rows):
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
