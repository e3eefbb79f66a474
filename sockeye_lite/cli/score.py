"""sockeye-lite-score"""

import logging
import os
import sys
import time
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.cli.translate import ModelChoice
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.parallel_text import ParallelText, TextChunk
from sockeye_lite.data_io.readers.reader import ParallelOptions
from sockeye_lite.data_io.text import STDIN
from sockeye_lite.formats.loading import load_model
from sockeye_lite.inference.options import PenaltyOptions
from sockeye_lite.inference.translator import FACTOR_SEPARATOR
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Scores given pairs, one line for each: by default -ln p of the target, per token."


@dataclass(frozen=True)
class ScoreOptions(ModelChoice, ParallelOptions):
    """Models and files"""

    source: str | None = option(None, "Source text.", aliases=("-s",), path=True, common=True)
    target: str | None = option(None, "The translations to score.", aliases=("-t",), path=True, common=True)
    parallel: str | None = option(None, "One tab-separated file in place of the two.", path=True, common=True)
    source_factors: tuple[str, ...] = option(
        (), "Files with one feature per source word, unless words come as word|factor.", aliases=("-sf",), path=True
    )
    score_type: str = option("neglogprob", "-ln p or ln p.", choices=("neglogprob", "logprob"), common=True)
    output_type: str = option(
        "score", "pair_with_score adds source and target.", choices=("score", "pair_with_score"), common=True
    )

    @property
    def paths(self) -> list[str]:
        if self.parallel and not (self.source or self.target or self.source_factors):
            return [self.parallel]
        if self.source and self.target and not self.parallel:
            return [self.source, self.target, *self.source_factors]
        raise InputError("Give --source and --target, or --parallel alone.")


@dataclass(frozen=True)
class ScoreBatches(Options):
    """Batches"""

    batch_size: int = option(500, "Target tokens or sentences that one core takes at once.", aliases=("-b",), minimum=1)
    batch_type: str = option("word", "What --batch-size counts.", choices=("word", "sentence"))


def groups() -> list[type[Options]]:
    return [ScoreOptions, PenaltyOptions, ScoreBatches, DeviceOptions, PluginOptions]


def _is_stream(path: str) -> bool:
    """Says whether a path can be read only once."""
    return path == STDIN or (os.path.exists(path) and not os.path.isfile(path))


def _factored_sources(chunk: TextChunk) -> list[str]:
    """Returns the sources, written as word|factor if the factors have files of their own."""
    sources, _, *factors = chunk.columns
    if not factors:
        return sources
    columns = [[line.split() for line in column] for column in (sources, *factors)]
    require_parallel_factors([list(map(len, column)) for column in columns], chunk.line_numbers)
    return [" ".join(map(FACTOR_SEPARATOR.join, zip(*line, strict=True))) for line in zip(*columns, strict=True)]


def _require_factor_count(options: ScoreOptions) -> None:
    """Refuses another number of factors than the model's. A surplus one would pass for a part of the word."""
    needed, given = (
        len(load_model(options.models[0], *options.checkpoints[:1]).tokenizers.factor_vocabs),
        len(options.source_factors),
    )
    if given != needed:
        raise InputError(f"The model takes {needed} --source-factors, but {given} are given.")


def _score(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("score", DESCRIPTION, groups()).read(arguments)
    flags.require(values, "models")
    exit_on_signals()
    options, penalty = ScoreOptions.pick(values), PenaltyOptions.pick(values)
    batching, text = BatchOptions(**ScoreBatches.pick(values).plain()), ParallelText(options.paths, options)
    if not any(map(_is_stream, options.paths)):
        for chunk in text:  # finds a missing file, or files of unequal length, before the output is touched
            _factored_sources(chunk)
    translator = options.load(values)
    if options.source_factors:
        _require_factor_count(options)
    sign, done, started = 1 if options.score_type == "neglogprob" else -1, 0, time.perf_counter()
    with results_stream(options.output, options.paths) as output:
        for chunk in text:
            sources, targets = chunk.columns[:2]
            nlls = translator.score_tokens(
                _factored_sources(chunk), targets, batching=batching, first_line=chunk.line_numbers[0]
            )
            for source, target, tokens in zip(sources, targets, nlls, strict=True):
                cells = [f"{sign * tokens.sum() / penalty.penalty(len(tokens)):.6f}"]
                if options.output_type == "pair_with_score":
                    cells += [" ".join(line.split()) for line in (source, target)]
                output.write("\t".join(cells) + "\n")
            output.flush()
            done += len(sources)
    logger.info("Scored %d pairs in %.2f s.", done, time.perf_counter() - started)


def main(arguments: Arguments = None) -> int:
    return execute("score", lambda: _score(arguments))


if __name__ == "__main__":
    sys.exit(main())
