"""sockeye-lite-evaluate"""

import itertools
import json
import logging
import sys
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.data_io.columns import Column
from sockeye_lite.data_io.pipes import STDIN, Pipes, display_name
from sockeye_lite.data_io.readers.line_aligned import require_blank_ends
from sockeye_lite.data_io.table import Table, TableOptions, numbered, read_column
from sockeye_lite.data_io.text import TextFile
from sockeye_lite.data_io.text_chunk import in_chunks
from sockeye_lite.metrics import (
    BLEU_TOKENIZERS,
    DEFAULT_TEXT_METRICS,
    LEXICON_METRICS,
    TEXT_METRICS,
    Score,
    bleu_tokenizer_warning,
    text_scores,
)

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Measures output against references: BLEU, chrF, exact match, error rates and ROUGE."


@dataclass(frozen=True)
class EvaluateOptions(TableOptions):
    """Evaluation"""

    references: tuple[str, ...] = option(
        (), "The right output, line by line. Several files give alternatives.", aliases=("-r",), path=True
    )
    lexicon: str | None = option(
        None,
        "In place of --references: words and their pronunciations in two columns. A word may have several rows. "
        "The metrics are then word-error and phone-error, unless others are given.",
        path=True,
    )
    hypotheses: tuple[str, ...] = option(
        (), "The output of one or several systems, or else standard input.", aliases=("-i", "--input"), path=True
    )
    reference_column: int | None = option(None, "The column to read of tab-separated references, from 1.", minimum=1)
    input_column: int | None = option(None, "The same for the output.", minimum=1)
    metrics: tuple[str, ...] = option(DEFAULT_TEXT_METRICS, "What to measure.", choices=TEXT_METRICS)
    tokenize: str = option("13a", "sacreBLEU's tokenizer; none suits tokenized text.", choices=BLEU_TOKENIZERS)
    json: bool = option(False, "Write one JSON object per system, with unrounded values.")


def groups() -> list[type[Options]]:
    return [EvaluateOptions]


def _read(path: str, column: int | None, flag: str, options: EvaluateOptions, pipes: Pipes) -> list[str]:
    file = TextFile(path, options.encoding, pipes=pipes)
    chunks = read_column(file, in_chunks(file.lines(), len), column, flag, options)
    return [line for chunk in chunks for line in chunk.columns[0]]


def _aligned(paths: list[str], texts: list[list[str]]) -> list[list[str]]:
    """Returns a system's output and the references with the same number of lines, and without blank ends."""
    paired = min(map(len, texts))
    require_blank_ends(list(map(display_name, paths)), paired, [lines[paired:] for lines in texts])
    for path, lines in zip(paths[1:], texts[1:], strict=True):
        if not any(map(str.strip, lines)):
            raise InputError(f"{display_name(path)} holds no text to compare with.")
    while not any(lines[paired - 1].strip() for lines in texts):  # blank ends would count as exact matches
        paired -= 1
    return [lines[:paired] for lines in texts]


def _read_lexicon(path: str, options: EvaluateOptions, pipes: Pipes) -> tuple[list[str], list[str]]:
    """Returns the word and the pronunciation of each row."""
    file = TextFile(path, options.encoding, pipes=pipes)
    columns = [Column("1"), Column(str(options.reference_column))] if options.reference_column else None
    chunks = list(Table(file, columns, "--reference-column", options).chunks(numbered(in_chunks(file.lines(), len))))
    words, pronunciations = ([cell for chunk in chunks for cell in chunk.columns[side]] for side in (0, 1))
    return words, pronunciations


def _by_word(words: list[str], hypotheses: list[str], pronunciations: list[str]) -> list[list[str]]:
    """Returns the output and the references of a lexicon's rows, with one line for each distinct word."""
    rows: dict[str, list[int]] = {}
    for row, word in enumerate(words[: len(hypotheses)]):
        if word:
            rows.setdefault(word, []).append(row)
    accepted = ([pronunciations[row] for row in each] for each in rows.values())
    return [[hypotheses[each[0]] for each in rows.values()], *map(list, itertools.zip_longest(*accepted, fillvalue=""))]


def _score_systems(options: EvaluateOptions) -> list[tuple[str, dict[str, Score]]]:
    systems, pipes = list(filter(None, options.hypotheses)) or [STDIN], Pipes()
    sources = [options.lexicon] if options.lexicon else options.references
    if [*systems, *sources].count(STDIN) > 1:
        raise InputError("Only one of the texts can come from standard input. Name the others' files.")
    for path in (*systems, *sources):
        pipes.add(path)
    if options.lexicon:
        words, *references = _read_lexicon(options.lexicon, options, pipes)
    else:
        references = [_read(path, options.reference_column, "--reference-column", options, pipes) for path in sources]
    lines = [line for each in references for line in each]
    if "bleu" in options.metrics and (warning := bleu_tokenizer_warning(lines, options.tokenize, "--tokenize")):
        logger.warning("%s", warning)
    results = []
    for path in systems:
        hypotheses = _read(path, options.input_column, "--input-column", options, pipes)
        texts = _aligned([path, *sources], [hypotheses, *references])
        if options.lexicon:
            texts = _by_word(words, *texts)
        results.append((display_name(path), text_scores(*texts, tokenize=options.tokenize, names=options.metrics)))
    return results


def _as_json(system: str | None, scores: dict[str, Score]) -> str:
    values = {name: score.value for name, score in scores.items()}
    signatures = {f"{name}-signature": score.signature for name, score in scores.items() if score.signature}
    return json.dumps({**({"system": system} if system else {}), **values, **signatures})


def _as_table(system: str | None, scores: dict[str, Score]) -> str:
    rows = [f"{name:<16} {score.value:6.2f}  {score.signature or ''}".rstrip() for name, score in scores.items()]
    return "\n".join([f"{'system':<16} {system}", *rows] if system else rows)


def _evaluate(arguments: Arguments) -> None:
    values = flags.Parser("evaluate", DESCRIPTION, groups()).read(arguments)
    if not values.get("lexicon"):
        flags.require(values, "references")
    elif values.get("references"):
        raise InputError("Give either --references or --lexicon, not both.")
    else:
        values.setdefault("metrics", LEXICON_METRICS)
    exit_on_signals()
    options = EvaluateOptions.pick(values)
    if not options.metrics:
        raise InputError(f"--metrics needs at least one of {', '.join(TEXT_METRICS)}.")
    if "tokenize" in values and "bleu" not in options.metrics:
        logger.warning("--tokenize has no effect without the metric bleu.")
    for name in ("parallel_header", "parallel_quotes"):
        if name in values and not (options.reference_column or options.input_column or options.lexicon):
            logger.warning("%s has no effect without --reference-column or --input-column.", flag_of(name))
    results, show = _score_systems(options), _as_json if options.json else _as_table
    with results_stream(None) as output:
        blocks = (show(system if len(results) > 1 else None, scores) for system, scores in results)
        print(*blocks, sep="\n" if options.json else "\n\n", file=output)


def main(arguments: Arguments = None) -> int:
    return execute("evaluate", lambda: _evaluate(arguments))


if __name__ == "__main__":
    sys.exit(main())
