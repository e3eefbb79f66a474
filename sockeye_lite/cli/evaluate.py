"""sockeye-lite-evaluate"""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, results_stream
from sockeye_lite.core.options import Options, option
from sockeye_lite.metrics import Lines, Score, accepted_lines, as_record
from sockeye_lite.tools.comparison import (
    SIGNIFICANCE_LEVEL,
    Comparison,
    ComparisonOptions,
    confusions,
    line_scores,
    worst_first,
)
from sockeye_lite.tools.outputs import Outputs

logger = logging.getLogger("sockeye_lite.cli")


Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class EvaluateOptions(Options):
    """Output"""

    worst: int = option(0, "Show this many of each system's worst lines, by chrF.", minimum=0, bare=10)
    confusions: int = option(0, "Show this many of its commonest wrong tokens.", minimum=0, bare=10)
    json: bool = option(False, "Write one JSON object per system, with unrounded values.")


def groups() -> list[type[Options]]:
    return [ComparisonOptions, EvaluateOptions]


def _errors(lines: Lines, outputs: Outputs, options: EvaluateOptions) -> dict[str, Rows]:
    """Returns the lists of errors that were asked for, as the JSON has them."""
    errors = {}
    if options.worst:
        scores, accepted = line_scores(lines, outputs.references), accepted_lines(outputs.references)
        errors["worst"] = [
            {"line": outputs.line_numbers[index], "chrf": scores[index]}
            | ({"source": outputs.sources[index]} if outputs.sources else {})
            | {"references": accepted[index], "output": lines[index]}
            for index in worst_first(scores)[: options.worst]
        ]
    if options.confusions:
        commonest = confusions(lines, outputs.references).most_common(options.confusions)
        errors["confusions"] = [{"reference": pair[0], "output": pair[1], "count": count} for pair, count in commonest]
    return errors


def _as_json(system: str | None, scores: Mapping[str, Score], errors: Mapping[str, Rows]) -> str:
    return json.dumps({**({"system": system} if system else {}), **as_record(scores), **errors})


def _as_table(system: str | None, scores: Mapping[str, Score], errors: Mapping[str, Rows]) -> str:
    width = max(map(len, ["system", *scores]))
    rows = [f"{'system':<{width}} {system}"] if system else []
    rows += [_score_row(name.ljust(width), score) for name, score in scores.items()]
    return "\n".join([*rows, *_error_rows(errors)])


def _score_row(name: str, score: Score) -> str:
    cells = [f"{name} {score.value:6.2f}"]
    if score.ci is not None:
        cells.append(f"({score.mean:.2f} ± {score.ci:.2f})".ljust(15))
    if score.p_value is not None:
        cells.append(f"p={score.p_value:.4f}" + ("*" if score.p_value < SIGNIFICANCE_LEVEL else " "))
    return "  ".join([*cells, score.signature or ""]).rstrip()


def _error_rows(errors: Mapping[str, Rows]) -> Iterator[str]:
    for line in errors.get("worst", ()):
        yield f"\nline {line['line']}, chrF {line['chrf']:.1f}"
        yield from [f"  source     {line['source']}"] if "source" in line else ()
        yield from (f"  reference  {reference}" for reference in line["references"])
        yield f"  output     {line['output']}"
    if errors.get("confusions"):
        yield "\n  times  reference -> output"
        for each in errors["confusions"]:
            yield f"{each['count']:7}  {each['reference'] or '(nothing)'} -> {each['output'] or '(nothing)'}"


def _evaluate(arguments: Arguments) -> None:
    values = flags.Parser("evaluate", groups()).read(arguments)
    exit_on_signals()
    options, comparison = EvaluateOptions.pick(values), Comparison.read(values)
    if values.get("source") and not options.worst:
        logger.warning("--source has no effect without --worst.")
    outputs, show = comparison.outputs, _as_json if options.json else _as_table
    blocks = [
        show(name if len(outputs.systems) > 1 else None, scores, _errors(lines, outputs, options))
        for (name, lines), scores in zip(outputs.systems, comparison.scores, strict=True)
    ]
    with results_stream(None) as output:
        print(*blocks, sep="\n" if options.json else "\n\n", file=output)


def main(arguments: Arguments = None) -> int:
    return execute("evaluate", lambda: _evaluate(arguments))


if __name__ == "__main__":
    sys.exit(main())
