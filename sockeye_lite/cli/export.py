"""sockeye-lite-export"""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.formats import FORMATS
from sockeye_lite.formats.exporting import WRITABLE_FORMATS, export_model
from sockeye_lite.formats.loading import load_model

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Writes a model in another format, such as that of CTranslate2, which runs without MXNet."


@dataclass(frozen=True)
class ExportOptions(Options):
    """Export"""

    model: str | None = option(None, "A model folder, or a params file in one.", aliases=("-m",), path=True)
    checkpoint: int | None = option(None, "Its number. Default: the best.", aliases=("-c",), minimum=0)
    output: str | None = option(None, "A new or empty folder.", aliases=("-o",), path=True)
    format: str = option("ctranslate2", "What to write.", choices=WRITABLE_FORMATS)


def groups() -> list[type[Options]]:
    return [ExportOptions, *FORMATS.options_types(), PluginOptions]


def _export(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("export", DESCRIPTION, groups()).read(arguments)
    flags.require(values, "model", "output")
    exit_on_signals()
    options = ExportOptions.pick(values)
    model = load_model(values["model"], options.checkpoint)
    writer = FORMATS[options.format]
    export_model(model, Path(values["output"]), writer(writer.options_type.pick(values)))
    logger.info("Wrote %s.", options.output)


def main(arguments: Arguments = None) -> int:
    return execute("export", lambda: _export(arguments))


if __name__ == "__main__":
    sys.exit(main())
