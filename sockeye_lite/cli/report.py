"""sockeye-lite-report"""

import logging
import sys
from dataclasses import dataclass

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.named_files import Input
from sockeye_lite.core.options import Options, option
from sockeye_lite.tools.comparison import Comparison, ComparisonOptions
from sockeye_lite.tools.report import Run, render

logger = logging.getLogger("sockeye_lite.cli")


@dataclass(frozen=True)
class ReportOptions(Options):
    """Output"""

    output: str | None = option(None, "An HTML file. Default: standard output.", aliases=("-o",), path=True)


def groups() -> list[type[Options]]:
    return [ReportOptions, ComparisonOptions]


def _report(arguments: Arguments) -> None:
    parser = flags.Parser("report", groups())
    parser.usage = "%(prog)s [MODEL...] [options]"
    parser.add_argument("models", nargs="*", type=Input, metavar="MODEL", help="the folders of runs")
    values = parser.read(arguments)
    exit_on_signals()
    has_test_set = any(each.name in values for each in ComparisonOptions.declared())
    if not (values["models"] or has_test_set):
        raise InputError("The folder of a run is required, or else --references and --hypotheses.")
    runs = [Run.read(name) for name in values["models"]]
    page = render(runs, Comparison.read({"confidence": True, **values}) if has_test_set else None)
    path = ReportOptions.pick(values).output
    with results_stream(path) as output:
        output.write(page)
    if path:
        logger.info("Wrote %s.", path)


def main(arguments: Arguments = None) -> int:
    return execute("report", lambda: _report(arguments))


if __name__ == "__main__":
    sys.exit(main())
