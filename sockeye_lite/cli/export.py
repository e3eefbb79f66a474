"""sockeye-lite-export"""

import logging
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.options import Options, option, options_by_name, warn_of_idle_options
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.formats import FORMATS
from sockeye_lite.formats.exporting import WRITABLE_FORMATS, export_model, source_prefix
from sockeye_lite.formats.loading import load_model
from sockeye_lite.inference.builtin_processors import require_known_ids
from sockeye_lite.inference.options import SearchOptions, parse_generation
from sockeye_lite.inference.prompting import prompted
from sockeye_lite.tokenization.prompt import PromptOptions

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Writes a model for CTranslate2, transformers, PEFT or Marian, or a small folder for deployment."


@dataclass(frozen=True)
class ExportOptions(Options):
    """Export"""

    model: str | None = option(None, "A model folder, or a params file in one.", aliases=("-m",), path=True)
    checkpoint: int | None = option(None, "Its number. Default: the best.", aliases=("-c",), minimum=0)
    output: str | None = option(None, "A new or empty folder, or a new .zip for marian.", aliases=("-o",), path=True)
    format: str = option("ctranslate2", "What to write.", choices=WRITABLE_FORMATS)


def groups() -> list[type[Options]]:
    return [ExportOptions, *FORMATS.options_types(), PromptOptions, PluginOptions]


def _export(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("export", DESCRIPTION, groups()).read(arguments)
    flags.require(values, "model", "output")
    exit_on_signals()
    options = ExportOptions.pick(values)
    kind, prompt = FORMATS[options.format], PromptOptions.pick(values)
    writer = kind(kind.options_type.pick(values))
    writer.source = Path(values["model"])
    warn_of_idle_options(values, [writer.options], options_by_name(FORMATS.options_types()))
    model = load_model(values["model"], options.checkpoint, merge=not kind.keeps_adapters)
    if kind.keeps_languages:
        model = replace(model, tokenizers=model.tokenizers.with_prompt(prompt))
    elif prompt.given():
        model = prompted(model, prompt)
    if kind.keeps_generation:
        search = SearchOptions.pick(parse_generation(model.generation, model.generation_origin))
        require_known_ids(search, len(model.tokenizers.target_vocab))
    export_model(model, Path(values["output"]), writer)
    logger.info("Wrote %s.", options.output)
    if prefix := source_prefix(model):
        logger.info("The model expects '%s' and a space before each source. Other programs do not add it.", prefix)


def main(arguments: Arguments = None) -> int:
    return execute("export", lambda: _export(arguments))


if __name__ == "__main__":
    sys.exit(main())
