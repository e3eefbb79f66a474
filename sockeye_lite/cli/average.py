"""sockeye-lite-average"""

import sys
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.checkpoints.averaging import AveragingOptions, average
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.options import Options, option

DESCRIPTION = "Averages the best or the last checkpoints of a run."


@dataclass(frozen=True)
class AverageOutput(Options):
    """Output"""

    output: str | None = option(
        None, "A params file. If it lies in MODEL, translate -m takes it.", aliases=("-o",), path=True
    )


def groups() -> list[type[Options]]:
    return [AveragingOptions, AverageOutput]


def _average(arguments: Arguments) -> None:
    parser = flags.Parser("average", DESCRIPTION, groups())
    parser.usage = "%(prog)s MODEL [options]"
    parser.add_argument("model", metavar="MODEL", help="the folder of a run")
    values = parser.read(arguments)
    flags.require(values, "output")
    exit_on_signals()
    average(Path(values["model"]), Path(values["output"]), AveragingOptions.pick(values))


def main(arguments: Arguments = None) -> int:
    return execute("average", lambda: _average(arguments))


if __name__ == "__main__":
    sys.exit(main())
