"""sockeye-lite-report"""

import logging
import sys
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.core.named_files import Input
from sockeye_lite.core.options import Options, option
from sockeye_lite.report import Run, render

logger = logging.getLogger("sockeye_lite.cli")

DESCRIPTION = "Writes one self-contained page about runs, live or finished: curves, speed, settings and samples."


@dataclass(frozen=True)
class ReportOptions(Options):
    """Output"""

    output: str | None = option(None, "An HTML file. Default: standard output.", aliases=("-o",), path=True)


def groups() -> list[type[Options]]:
    return [ReportOptions]


def _report(arguments: Arguments) -> None:
    parser = flags.Parser("report", DESCRIPTION, groups())
    parser.usage = "%(prog)s MODEL... [options]"
    parser.add_argument("models", nargs="+", type=Input, metavar="MODEL", help="the folders of runs")
    values = parser.read(arguments)
    exit_on_signals()
    page, path = render([Run.read(name) for name in values["models"]]), ReportOptions.pick(values).output
    with results_stream(path) as output:
        output.write(page)
    if path:
        logger.info("Wrote %s.", path)


def main(arguments: Arguments = None) -> int:
    return execute("report", lambda: _report(arguments))


if __name__ == "__main__":
    sys.exit(main())
