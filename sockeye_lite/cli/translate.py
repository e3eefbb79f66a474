"""sockeye-lite-translate"""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, log_to_stderr, results_stream
from sockeye_lite.cli.output_types import ALIGNED_TYPES, OUTPUT_TYPES
from sockeye_lite.cli.progress import progress_bar
from sockeye_lite.core.options import Options, option, options_by_name
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.text import STDIN, TextFile, TextOptions
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import search_groups

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Translates line by line. A model folder may bring its own beam size and length penalty."


@dataclass(frozen=True)
class ModelChoice(TextOptions):
    """Models and files"""

    models: tuple[str, ...] = option(
        (),
        "Model folders, ours or Sockeye's, or params files in them. Several make an ensemble.",
        aliases=("-m", "--model"),
        path=True,
        common=True,
    )
    checkpoints: tuple[int, ...] = option(
        (), "One number per model. Default: the best.", aliases=("-c", "--checkpoint"), minimum=0
    )
    output: str | None = option(None, "Default: standard output.", aliases=("-o",), path=True, common=True)
    quiet: bool = option(False, "Show only warnings and errors.", aliases=("-q",))

    def load(self, options: dict[str, object]) -> Translator:
        log_to_stderr(logging.WARNING if self.quiet else logging.INFO)
        known = options_by_name([*search_groups(), DeviceOptions])
        return Translator.load(
            self.models, checkpoints=self.checkpoints, **{name: options[name] for name in options.keys() & known}
        )


@dataclass(frozen=True)
class TranslateOptions(ModelChoice):
    """Models and files"""

    input: str | None = option(None, "Default: standard input.", aliases=("-i",), path=True, common=True)
    output_type: str = option("translation", "What to write for each line.", choices=OUTPUT_TYPES, common=True)
    chunk_size: int = option(2000, "The most lines that are sorted by length together.", minimum=1)


def groups() -> list[type[Options]]:
    return [TranslateOptions, *search_groups(), DeviceOptions, PluginOptions]


def _chunks(options: TranslateOptions, from_file: bool) -> Iterator[list[str]]:
    """Yields the input in chunks. A file fills each one, and any other input is passed on as it comes."""
    pending: list[str] = []
    for lines in TextFile(options.input or STDIN, options.encoding).line_groups():
        pending += lines
        while len(pending) >= (options.chunk_size if from_file else 1):
            yield pending[: options.chunk_size]
            del pending[: options.chunk_size]
    if pending:
        yield pending


def _translate(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("translate", DESCRIPTION, groups()).read(arguments)
    flags.require(values, "models")
    exit_on_signals()
    options = TranslateOptions.pick(values)
    path = options.input or STDIN
    from_file = path != STDIN and (os.path.isfile(path) or not os.path.exists(path))
    # Counting also finds a missing or unreadable file before the output is touched.
    total = sum(map(len, TextFile(path, options.encoding).line_groups())) if from_file else 0
    translator, format_line = options.load(values), OUTPUT_TYPES[options.output_type]
    shows_bar = total and sys.stderr.isatty() and not options.quiet and (options.output or not sys.stdout.isatty())
    done, started = 0, time.perf_counter()
    with (
        results_stream(options.output, [options.input]) as output,
        progress_bar() if shows_bar else contextlib.nullcontext() as show,
    ):
        for lines in _chunks(options, from_file):
            began = time.perf_counter()
            results = translator.translate_nbest(
                lines, attention=options.output_type in ALIGNED_TYPES, first_line=done + 1
            )
            seconds = (time.perf_counter() - began) / len(lines)
            for line, translations in zip(lines, results, strict=True):
                done += 1
                output.write(format_line(done, line, translations, seconds) + "\n")
            output.flush()
            if show:
                show(done / total, f"{done:,} of {total:,} lines")
    seconds = time.perf_counter() - started
    logger.info("Translated %d lines in %.2f s (%.1f per second).", done, seconds, done / seconds)


def main(arguments: Arguments = None) -> int:
    return execute("translate", lambda: _translate(arguments))


if __name__ == "__main__":
    sys.exit(main())
