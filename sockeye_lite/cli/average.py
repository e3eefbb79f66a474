"""sockeye-lite-average"""

import sys
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.checkpoints.averaging import AveragingOptions, average
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option

DESCRIPTION = "Averages the best or the last checkpoints of a run, or the params files that are given."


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
    parser.usage = "%(prog)s MODEL [options]\n       %(prog)s PARAMS PARAMS... -o PATH"
    parser.add_argument("inputs", nargs="+", metavar="MODEL", help="the folder of a run, or several params files")
    values = parser.read(arguments)
    flags.require(values, "output")
    exit_on_signals()
    if len(values["inputs"]) > 1 and (
        idle := [each.flag for each in AveragingOptions.declared() if each.name in values]
    ):
        raise InputError(f"All the given params files are averaged, so leave out {idle[0]}.")
    average(list(map(Path, values["inputs"])), Path(values["output"]), AveragingOptions.pick(values))


def main(arguments: Arguments = None) -> int:
    return execute("average", lambda: _average(arguments))


if __name__ == "__main__":
    sys.exit(main())
