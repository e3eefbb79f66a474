"""sockeye-lite-cross-validate"""

import statistics
import sys
from collections.abc import Iterator, Sequence

from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.cli.train import read_options
from sockeye_lite.core.options import Options
from sockeye_lite.tools import cross_validation
from sockeye_lite.tools.cross_validation import FoldOptions, FoldResult
from sockeye_lite.training.extensions.progress import TrainingProgress

_REFUSED = ("dry_run", "prepared_data", "data_weights", "guided_alignment", "guided_alignment_weight")


def groups() -> list[type[Options]]:
    return [FoldOptions]  # beside those of train


def _table(results: Sequence[FoldResult]) -> Iterator[str]:
    names = [name for name in results[0].scores if all(name in each.scores for each in results)]
    rows = [["fold", "pairs", *names]]
    for number, result in enumerate(results, 1):
        rows.append([str(number), str(result.pairs), *(f"{result.scores[name]:.2f}" for name in names)])
    for title, summary in (("mean", statistics.mean), ("deviation", statistics.stdev)):
        rows.append([title, "-", *(f"{summary([each.scores[name] for each in results]):.2f}" for name in names)])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for title, *cells in rows:
        yield "  ".join([title.ljust(first), *map(str.rjust, cells, widths)])


def _cross_validate(arguments: Arguments) -> int:
    options = read_options("cross-validate", arguments, groups(), without=_REFUSED)
    exit_on_signals()
    quiet = options.pop("quiet")
    outcome = cross_validation.run(options, extensions=lambda: [TrainingProgress(live=not quiet)])
    if outcome.signal:
        return 128 + outcome.signal
    with results_stream(None) as output:
        print(*_table(outcome.results), sep="\n", file=output)
    return 0


def main(arguments: Arguments = None) -> int:
    return execute("cross-validate", lambda: _cross_validate(arguments))


if __name__ == "__main__":
    sys.exit(main())
