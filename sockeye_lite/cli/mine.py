"""sockeye-lite-mine"""

import logging
import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.cli.models import ModelChoice
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.pipes import Pipes
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.validation_set import read_validation_set
from sockeye_lite.formats import load_model
from sockeye_lite.mining.comparable import ComparableFiles
from sockeye_lite.mining.miner import Miner, own_translations
from sockeye_lite.tokenization.tokenizer_set import PromptOptions

logger = logging.getLogger("sockeye_lite.cli")


@dataclass(frozen=True)
class MineOptions(ModelChoice, ParallelOptions):
    """Models and files"""

    source: tuple[str, ...] = option(
        (), "Text in the source language, one sentence on each line.", aliases=("-s",), path=True
    )
    target: tuple[str, ...] = option((), "Text in the target language.", aliases=("-t",), path=True)
    documents: bool = option(
        False,
        "Search only within document N of both sides. Blank lines end a document, and so does a file's end.",
    )
    threshold: float | None = option(None, "The lowest score to accept. Default: it is inferred.")
    known_pairs: tuple[str, ...] = option(
        (),
        "Translations that the model was not trained on, from which to infer the threshold: a source and a target "
        "file, or one with both.",
        path=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.known_pairs and self.threshold is not None:
            raise InputError("--known-pairs serve to infer a threshold, so leave out them or --threshold.")
        if len(self.known_pairs) > 2:
            raise InputError("--known-pairs takes a source and a target file, or one file with both sides.")


def groups() -> list[type[Options]]:
    return [MineOptions, PromptOptions, DeviceOptions, PluginOptions]


def _warn_of_idle_flags(options: MineOptions) -> None:
    idle = [] if options.input_format == "text" else ["--input-format"]
    idle += [] if options.source_column or options.target_column else ["--parallel-header", "--parallel-quotes"]
    for flag in filter(options.changed_flags().__contains__, [*idle, "--parallel-columns"]):
        if len(options.known_pairs) != 1:
            logger.warning("%s has no effect without --known-pairs in one file.", flag)


def _find_pairs(
    options: MineOptions, values: dict[str, Any], files: ComparableFiles, known_text: ParallelText | None
) -> Iterable[str]:
    """Returns the lines of the result."""
    translator = options.load(values)
    model, tokenizers = load_model(options.models[0], *options.checkpoints[:1]), translator.tokenizers
    text = files.read(tokenizers, model.config.data.max_seq_len)
    known = read_validation_set(known_text.for_model(tokenizers), tokenizers) if known_text else None
    # Known pairs are treated as the text is, and not shown as examples, so that they score as hidden ones would.
    examples = own_translations(translator, [*text.sources.lines, *(known.sources if known else ())])
    miner = Miner(model, translator, text, examples, DeviceOptions.pick(values).cores)
    matches, threshold = miner.mine(options.threshold, known)
    if threshold is None:
        raise InputError("There are too few sentences to infer a threshold from. Give --known-pairs or --threshold.")
    pairs = matches.take(np.flatnonzero(matches.values >= threshold))
    if math.isinf(threshold):
        logger.warning(
            "None of the %s candidates stands out from chance. The texts may share no translations, or the model may "
            "not know their languages. --threshold 0 shows the candidates.",
            f"{len(matches.values):,}",
        )
    else:
        counts = f"{len(pairs.values):,}", f"{len(matches.values):,}"
        logger.info("Kept %s of %s candidates, with the threshold %.4f.", *counts, threshold)
    return text.table(pairs)


def _mine(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("mine", groups()).read(arguments)
    flags.require(values, "models", "source", "target")
    exit_on_signals()
    options, pipes = MineOptions.pick(values), Pipes()
    known_text = ParallelText(options.known_pairs, options, pipes) if options.known_pairs else None
    files = ComparableFiles(options.source, options.target, options, pipes, by_document=options.documents)
    _warn_of_idle_flags(options)
    with results_stream(options.output) as output:  # one that cannot be written is refused before the work
        output.writelines(_find_pairs(options, values, files, known_text))


def main(arguments: Arguments = None) -> int:
    return execute("mine", lambda: _mine(arguments))


if __name__ == "__main__":
    sys.exit(main())
