"""sockeye-lite-score"""

import itertools
import logging
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.cli.models import ModelChoice, require_factor_count, require_factors_fit, source_words
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.alignments import pharaoh
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.files.pipes import is_pipe
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.files.text import TextChunk
from sockeye_lite.data_io.parallel_text import ParallelText, corpus_paths, warn_of_idle_table_flags
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import UNLIMITED, PenaltyOptions
from sockeye_lite.model.probes import UnitOptions
from sockeye_lite.tokenization.tokenizer_set import PromptOptions

logger = logging.getLogger("sockeye_lite.cli")


@dataclass(frozen=True)
class ScoreOptions(ModelChoice, ParallelOptions):
    """Models and files"""

    source: tuple[str, ...] = option((), "Source text. Several files add up.", aliases=("-s",), path=True)
    target: tuple[str, ...] = option((), "The translations to score.", aliases=("-t",), path=True)
    parallel: tuple[str, ...] = option((), "Files with both sides, such as TSV or TMX.", path=True)
    source_factors: tuple[str, ...] = option(
        (), "Files with one feature per source word, unless words come as word|factor.", aliases=("-sf",), path=True
    )
    score_type: str = option("neglogprob", "-ln p or ln p.", choices=("neglogprob", "logprob"))
    output_type: str = option(
        "score",
        "pair_with_score adds source and target, and score_with_word_alignments their links in Pharaoh format.",
        choices=("score", "pair_with_score", "score_with_word_alignments"),
    )

    def text(self) -> ParallelText:
        return ParallelText(corpus_paths(self.source, self.target, self.source_factors, self.parallel), self)


@dataclass(frozen=True)
class ScoreBatches(Options):
    """Batches"""

    batch_size: int = option(500, "Target tokens or sentences that one core takes at once.", aliases=("-b",), minimum=1)
    batch_type: str = option("word", "What --batch-size counts.", choices=("word", "sentence"))


def groups() -> list[type[Options]]:
    return [ScoreOptions, PromptOptions, PenaltyOptions, ScoreBatches, UnitOptions, DeviceOptions, PluginOptions]


def _checked_for_unknown_tokens(chunks: Iterable[TextChunk], translator: Translator) -> Iterator[TextChunk]:
    for origin, corpus in itertools.groupby(chunks, lambda chunk: chunk.origin):
        source = UnknownTokenCheck(f"The source of {origin}", translator.tokenizers.source)
        target = UnknownTokenCheck(f"The target of {origin}", translator.tokenizers.target)
        for chunk in corpus:
            source.add(source_words(translator, chunk.columns[0], chunk.columns[2:]))
            target.add(chunk.columns[1])
            yield chunk
        source.finish()
        target.finish()


def _warn_of_idle_flags(given: Mapping[str, object], text: ParallelText, penalty: PenaltyOptions) -> None:
    warn_of_idle_table_flags(text.options, [text])
    if "length_penalty_beta" in given and not penalty.length_penalty_alpha:
        logger.warning("--length-penalty-beta has no effect with --length-penalty-alpha 0.")


def _score(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("score", groups()).read(arguments)
    flags.require(values, "models")
    exit_on_signals()
    options, penalty = ScoreOptions.pick(values), PenaltyOptions.pick(values)
    batches, text = ScoreBatches.pick(values), options.text()
    batching = BatchOptions(batch_size=min(batches.batch_size, UNLIMITED), batch_type=batches.batch_type)
    for path in text.paths:  # a mistyped name must not wait for the model
        text.pipes.require_readable(path)
    translator = options.load(values)
    text = text.for_model(translator.tokenizers)
    if not any(map(is_pipe, text.paths)):
        for chunk in text:  # finds bad input, such as files of unequal length, before the output is touched
            sources, _, *factors = chunk.columns
            if factors:
                with chunk.naming_origin():
                    require_factors_fit([sources, *factors], chunk.line_numbers)
    require_factor_count(translator, options.source_factors[: text.factors], "--source-factors")
    _warn_of_idle_flags(values, text, penalty)
    sign, done, started = 1 if options.score_type == "neglogprob" else -1, 0, time.perf_counter()
    with results_stream(options.output) as output:
        for chunk in _checked_for_unknown_tokens(text, translator):
            sources, targets, *factors = chunk.columns
            how: dict[str, Any] = {"factors": factors, "batching": batching, "first_line": chunk.line_numbers[0]}
            with chunk.naming_origin():
                nlls = translator.score_tokens(sources, targets, **how)
                aligned = options.output_type == "score_with_word_alignments"
                alignments = translator.align(sources, targets, **how) if aligned else []
            for row, (source, target, tokens) in enumerate(zip(sources, targets, nlls, strict=True)):
                cells = [f"{sign * tokens.sum() / penalty.penalty(len(tokens)):.6f}"]
                if options.output_type == "pair_with_score":
                    cells += [" ".join(line.split()) for line in (source, target)]
                if aligned:
                    cells.append(pharaoh(alignments[row]))
                output.write("\t".join(cells) + "\n")
            output.flush()
            done += len(sources)
    logger.info("Scored %d pairs in %.2f s.", done, time.perf_counter() - started)


def main(arguments: Arguments = None) -> int:
    return execute("score", lambda: _score(arguments))


if __name__ == "__main__":
    sys.exit(main())
