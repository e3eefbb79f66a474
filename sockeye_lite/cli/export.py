"""sockeye-lite-export"""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.checkpoints.loading import load_model
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.options import Options, option
from sockeye_lite.inference.export import QUANTIZATIONS, export_ctranslate2

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Converts a Transformer, ours or Sockeye's, for a runtime that needs no MXNet."

_EXPORTERS = {"ctranslate2": export_ctranslate2}


@dataclass(frozen=True)
class ExportOptions(Options):
    """Export"""

    model: str | None = option(None, "A model folder, or a params file in one.", aliases=("-m",), path=True)
    checkpoint: int | None = option(None, "Its number. Default: the best.", aliases=("-c",), minimum=0)
    output: str | None = option(None, "A new or empty folder.", aliases=("-o",), path=True)
    format: str = option("ctranslate2", "The runtime.", choices=_EXPORTERS)
    quantization: str = option("float32", "How the matrices are stored.", choices=QUANTIZATIONS)


GROUPS = (ExportOptions,)


def _export(arguments: Arguments) -> None:
    values = flags.Parser("export", DESCRIPTION, GROUPS).read(arguments)
    flags.require(values, "model", "output")
    exit_on_signals()
    options = ExportOptions.pick(values)
    model = load_model(values["model"], options.checkpoint)
    _EXPORTERS[options.format](model, Path(values["output"]), options.quantization)
    logger.info("Wrote %s.", options.output)


def main(arguments: Arguments = None) -> int:
    return execute("export", lambda: _export(arguments))


if __name__ == "__main__":
    sys.exit(main())
