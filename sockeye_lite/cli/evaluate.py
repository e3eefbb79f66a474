"""sockeye-lite-evaluate"""

import json
import sys
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.readers.reader import ParallelOptions
from sockeye_lite.data_io.text import STDIN, TextOptions, display_name
from sockeye_lite.metrics import BLEU_TOKENIZERS, text_scores

DESCRIPTION = "Measures output against references: BLEU, chrF, exact match and token error rate."


@dataclass(frozen=True)
class EvaluateOptions(TextOptions):
    """Evaluation"""

    references: tuple[str, ...] = option(
        (), "The right output, line by line. Several files give alternatives.", aliases=("-r",), path=True
    )
    hypotheses: str | None = option(None, "Default: standard input.", aliases=("-i", "--input"), path=True)
    tokenize: str = option("13a", "sacreBLEU's tokenizer; none suits tokenized text.", choices=BLEU_TOKENIZERS)
    json: bool = option(False, "Write one JSON object, with unrounded values.")


def groups() -> list[type[Options]]:
    return [EvaluateOptions]


def _read(options: EvaluateOptions) -> list[list[str]]:
    """Returns the lines of the hypotheses, then those of each set of references."""
    paths = [options.hypotheses or STDIN, *options.references]
    if paths.count(STDIN) > 1:
        raise InputError("Only one of the texts can come from standard input. Name the others' files.")
    columns = ParallelText(paths, ParallelOptions(options.encoding)).columns()
    for path, lines in zip(options.references, columns[1:], strict=True):
        if not any(map(str.strip, lines)):
            raise InputError(f"{display_name(path)} holds no text to compare with.")
    while not any(lines[-1].strip() for lines in columns):  # blank ends would count as exact matches
        for lines in columns:
            lines.pop()
    return columns


def _evaluate(arguments: Arguments) -> None:
    values = flags.Parser("evaluate", DESCRIPTION, groups()).read(arguments)
    flags.require(values, "references")
    exit_on_signals()
    options = EvaluateOptions.pick(values)
    scores = text_scores(*_read(options), tokenize=options.tokenize)
    with results_stream(None) as output:
        if options.json:
            signatures = {f"{name}-signature": score.signature for name, score in scores.items() if score.signature}
            print(json.dumps({name: score.value for name, score in scores.items()} | signatures), file=output)
            return
        for name, score in scores.items():
            print(f"{name:<16} {score.value:6.2f}  {score.signature or ''}".rstrip(), file=output)


def main(arguments: Arguments = None) -> int:
    return execute("evaluate", lambda: _evaluate(arguments))


if __name__ == "__main__":
    sys.exit(main())
