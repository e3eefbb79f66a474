"""One HTML page about runs and about systems' outputs. It has no script and loads nothing."""

import base64
import datetime
import json
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, tostring

from sockeye_lite import constants as C
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes
from sockeye_lite.metrics import METRICS, Lines, Score, accepted_lines
from sockeye_lite.tools.charts import Content, Curve, card, cards, chart, colour, label, section, table, tag
from sockeye_lite.tools.comparison import (
    SIGNIFICANCE_LEVEL,
    Comparison,
    align_tokens,
    confusions,
    line_scores,
    worst_first,
)
from sockeye_lite.tools.outputs import Outputs
from sockeye_lite.training.history import Checkpoint, best_first, read_metrics

T = TypeVar("T")

SAMPLE_KEYS = ("source", "reference", "output")

_CHOSEN_LINES = 10
_LISTED_LINES = 1000
_CONFUSIONS = 10

_SPEED = "target-tokens-per-second"
_FIRST_CHARTS = ("perplexity-val", "perplexity-train", "bleu-val", "chrf-val", "exact-match-val", "accuracy-val")
_PACE_CHARTS = (_SPEED, "learning-rate", "gradient-norm")
_UNCHARTED = {"updates", "epoch", "samples", "time-elapsed", "converged"}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 14px/1.45 system-ui, sans-serif; color: #1d232b; background: #f5f6f8; max-width: 1180px;
  margin: 0 auto; padding: 24px }
h1 { font-size: 24px; margin: 0 0 16px }
h2 { font-size: 17px; margin: 26px 0 10px }
h3, figcaption { font-size: 14px; font-weight: 600; margin: 0 0 6px; overflow-wrap: anywhere }
summary { cursor: pointer; margin: 10px 0 }
summary, th, p { color: #5c6673 }
.cards { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(275px, 100%), 1fr)) }
.card { background: white; border: 1px solid #e1e5ea; border-radius: 8px; margin: 0; padding: 12px 14px;
  overflow-x: auto }
section > .card + .card { margin-top: 12px }
img { display: block; width: 100% }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th { font-size: 12px; font-weight: 600 }
th, td { padding: 5px 6px; text-align: left; vertical-align: top }
td { border-top: 1px solid #edf0f3 }
.numbers :is(th, td):not(:first-child) { text-align: right; white-space: nowrap }
.text { table-layout: fixed }
.text :is(th, td) { overflow-wrap: anywhere; white-space: pre-wrap; unicode-bidi: plaintext }
.run { border-left: 4px solid; padding-left: 7px; color: #1d232b }
.lines th:first-child { width: 3.5em }
small { display: block; color: #5c6673 }
mark { background: #ffe2d6; color: inherit; border-radius: 2px }
.bar { display: inline-block; width: 28px; height: 8px; margin-left: 6px; border-radius: 2px }
"""


@dataclass(frozen=True)
class Bucket:
    source_length: int
    target_length: int
    pairs: int
    batches: int
    fill: float


@dataclass(frozen=True)
class Run:
    name: str
    checkpoints: list[Checkpoint]
    settings: dict[str, str]  # by flag, without its dashes
    samples: list[list[str]]  # in the order of SAMPLE_KEYS
    buckets: list[Bucket]

    @classmethod
    def read(cls, name: str) -> "Run":
        folder = Path(name)
        metrics, args = folder / C.METRICS_NAME, folder / C.ARGS_NAME
        if not folder.exists():
            raise InputError(f"{name} does not exist.")
        if not (metrics.is_file() or args.is_file()):
            raise InputError(f"{name} is not the folder of a run: it has neither {C.METRICS_NAME} nor {C.ARGS_NAME}.")
        settings = safe_yaml.load_mapping(args) if args.is_file() else {}
        return cls(
            name,
            list(map(_finite, read_metrics(metrics))) if metrics.is_file() else [],
            {key.replace("_", "-"): _as_text(value) for key, value in settings.items()},
            _read_json(folder / C.SAMPLES_NAME, _read_samples),
            _read_json(folder / C.DATA_STATISTICS_NAME, _read_buckets),
        )

    @property
    def best(self) -> Checkpoint | None:
        metric = METRICS.get(self.settings.get("optimized-metric", ""), METRICS["perplexity"])
        return next(iter(best_first(self.checkpoints, metric)), None)


def _finite(checkpoint: Checkpoint) -> Checkpoint:
    """Drops the values of a diverged run, which can be neither ranked nor drawn."""
    return Checkpoint(checkpoint.number, {key: value for key, value in checkpoint.values.items() if abs(value) < 1e100})


def _as_text(value: Any) -> str:
    return "" if value is None else " ".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _read_samples(stored: Any) -> list[list[str]]:
    return [[str(sample[key]) for key in SAMPLE_KEYS] for sample in stored]


def _read_buckets(stored: Any) -> list[Bucket]:
    counts = ("source_length", "target_length", "pairs", "batches")
    return [Bucket(**{key: int(each[key]) for key in counts}, fill=float(each["fill"])) for each in stored["buckets"]]


def _read_json(path: Path, convert: Callable[[Any], list[T]]) -> list[T]:
    if not path.is_file():
        return []
    content = read_bytes(path)
    try:
        return convert(json.loads(content))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise InputError(f"{path} is not as a run writes it. Remove it for a report without that part.") from None


def comparison_sections(comparison: Comparison) -> list[Element]:
    outputs = comparison.outputs
    counted = (_confusions(outputs, number) for number in range(len(outputs.systems)))
    return [
        *section("Test scores", *_scores(comparison)),
        *section("Commonest confusions", *cards(each for each in counted if each is not None)),
        *section("Test outputs", *_side_by_side(outputs)),
    ]


def _scores(comparison: Comparison) -> list[Element]:
    systems, baseline = comparison.outputs.systems, comparison.scores[0]
    rows: list[list[Content]] = [
        [label(number, system.name), *map(_score, scores.values())]
        for number, (system, scores) in enumerate(zip(systems, comparison.scores, strict=True))
    ]
    notes = [f"The test set has {len(systems[0].lines):,} lines."]
    if any(score.ci is not None for score in baseline.values()):
        notes.append("Under each score is its 95% confidence interval, from bootstrap resampling.")
        notes += [f"p compares with the first system, and * marks p < {SIGNIFICANCE_LEVEL}."] * (len(systems) > 1)
    signatures = (tag("small", f"{name}: {score.signature}") for name, score in baseline.items() if score.signature)
    return [card(table("numbers", ["system", *baseline], rows)), tag("p", " ".join(notes), *signatures)]


def _score(score: Score) -> Element:
    details = [] if score.ci is None else [f"{score.mean:.2f} ± {score.ci:.2f}"]
    if score.p_value is not None:
        details.append(f"p = {score.p_value:.4f}" + "*" * (score.p_value < SIGNIFICANCE_LEVEL))
    return tag("span", f"{score.value:.2f}", *(tag("small", each) for each in details))


def _confusions(outputs: Outputs, number: int) -> Element | None:
    name, lines = outputs.systems[number]
    commonest = confusions(lines, outputs.references).most_common(_CONFUSIONS)
    rows: list[list[Content]] = [
        [*(token or tag("small", "nothing") for token in pair), f"{count:,}"] for pair, count in commonest
    ]
    return card(tag("h3", label(number, name)), table("text", ["reference", "output", "times"], rows)) if rows else None


def _side_by_side(outputs: Outputs) -> list[Element]:
    accepted = accepted_lines(outputs.references)
    scores = list(zip(*(line_scores(lines, outputs.references) for _, lines in outputs.systems), strict=True))
    names = (label(number, system.name) for number, system in enumerate(outputs.systems))
    titles: list[Content] = ["line", *["source"] * bool(outputs.sources), "reference", *names]

    def row(index: int) -> Iterable[Content]:
        yield str(outputs.line_numbers[index])
        yield from outputs.sources[index : index + 1] if outputs.sources else ()
        yield "\n".join(accepted[index])
        for (_, lines), score in zip(outputs.systems, scores[index], strict=True):
            yield tag("span", _marked(lines[index], accepted[index]), tag("small", f"chrF {score:.1f}"))

    def listing(title: str, indices: Sequence[int], **attributes: str) -> list[Element]:
        content = card(table("text lines", titles, map(row, indices)))
        return [tag("details", tag("summary", title), content, **attributes)] if indices else []

    gaps = [max(each) - min(each) for each in scores]
    different = sorted(filter(gaps.__getitem__, range(len(gaps))), key=gaps.__getitem__, reverse=True)
    listed = range(min(len(scores), _LISTED_LINES))
    return [
        tag("p", "Marked words are substitutions or insertions against the nearest reference."),
        *listing("Lines on which the systems differ most", different[:_CHOSEN_LINES], open=""),
        *listing("Worst lines", worst_first(list(map(statistics.fmean, scores)))[:_CHOSEN_LINES], open=""),
        *listing("All lines" if len(listed) == len(scores) else f"The first {len(listed):,} lines", listed),
    ]


def _marked(line: str, accepted: Lines) -> Element:
    """Returns a line of output with a mark on each token that its reference does not have in that place."""
    text = tag("span")
    for wanted, found in align_tokens(line, accepted):
        if found and found != wanted:
            text.append(tag("mark", found))
            text[-1].tail = " "
        elif found and len(text):
            text[-1].tail = f"{text[-1].tail}{found} "
        elif found:
            text.text = f"{text.text}{found} "
    return text


def render(runs: Sequence[Run], comparison: Comparison | None = None) -> str:
    """Returns the page about these runs, and about the systems' outputs on a test set."""
    title = "Training report" if runs else "Test report"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    keys = _charted_keys(runs)
    body = tag(
        "body",
        tag("h1", title),
        *([card(_overview(runs))] if runs else []),
        *(comparison_sections(comparison) if comparison else []),
        *section("Learning curves", *cards(_chart(runs, key) for key in keys if key not in _PACE_CHARTS)),
        *section("Speed and rate", *cards(_chart(runs, key) for key in _PACE_CHARTS if key in keys)),
        *section("Settings", *_settings(runs)),
        *section("Buckets", *cards(_buckets(*each) for each in enumerate(runs) if each[1].buckets)),
        *section("Sample outputs", *(_samples(*each) for each in enumerate(runs) if each[1].samples)),
    )
    return f"<!doctype html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', method='html')}\n"


def _overview(runs: Sequence[Run]) -> Element:
    bests = [run.best.values if run.best else {} for run in runs]
    keys = [metric.key for metric in METRICS.values() if any(metric.key in best for best in bests)]

    def row(number: int, run: Run) -> list[Content]:
        if run.best is None:
            return [label(number, run.name), "no checkpoint yet", *[""] * (3 + len(keys))]
        last = run.checkpoints[-1].values
        totals = [_number(last.get("updates")), _duration(last.get("time-elapsed")), _number(last.get(_SPEED))]
        best = f"{run.best.number} of {run.checkpoints[-1].number}"
        return [label(number, run.name), *totals, best, *(_number(run.best.values.get(key)) for key in keys)]

    titles = ["run", "updates", "time", "tokens/s", "best checkpoint", *keys]
    return table("numbers", titles, (row(*each) for each in enumerate(runs)))


def _charted_keys(runs: Sequence[Run]) -> list[str]:
    """Returns the metrics to chart: the well-known ones first, then all others that were not always 0."""
    items = (item for run in runs for each in run.checkpoints for item in each.values.items())
    keys = {key for key, value in items if value or key in _FIRST_CHARTS} - _UNCHARTED
    return [*(key for key in _FIRST_CHARTS if key in keys), *sorted(keys - {*_FIRST_CHARTS})]


def _chart(runs: Sequence[Run], key: str) -> Element:
    by_updates = all("updates" in each.values for run in runs for each in run.checkpoints)  # Sockeye records none
    curves = []
    for number, run in enumerate(runs):
        rows = [each for each in run.checkpoints if key in each.values]
        if rows:
            points = [(each.values["updates"] if by_updates else each.number, each.values[key]) for each in rows]
            curves.append(Curve(number, points))
    x_label = "updates" if by_updates else "checkpoint"
    image = chart(curves, x_label, may_be_logarithmic=key.startswith("perplexity"), from_zero=key in _PACE_CHARTS)
    source = "data:image/svg+xml;base64," + base64.b64encode(image).decode()
    return tag("figure", tag("figcaption", key), tag("img", src=source, alt=f"{key} by {x_label}"), class_="card")


def _settings(runs: Sequence[Run]) -> Iterator[Element]:
    known = [(number, run) for number, run in enumerate(runs) if run.settings]
    flags = dict.fromkeys(flag for _, run in known for flag in run.settings if flag != "output")
    values = {flag: [run.settings.get(flag, "") for _, run in known] for flag in flags}
    differing = [[flag, *each] for flag, each in values.items() if len(set(each)) > 1]
    shared = [[flag, each[0]] for flag, each in values.items() if len(set(each)) == 1 and each[0]]
    if differing:
        yield card(table("text", ["differing setting", *(label(number, run.name) for number, run in known)], differing))
    elif len(known) > 1:
        yield tag("p", "No setting differs.")
    if shared:
        title = f"{len(shared)} shared settings" if len(known) > 1 else f"All {len(shared)} settings"
        yield tag("details", tag("summary", title), card(table("text", ["setting", "value"], shared)))


def _buckets(number: int, run: Run) -> Element:
    def fill(share: float) -> Element:
        background = f"background: linear-gradient(to right, {colour(number)} {share:.0%}, #e1e5ea 0)"
        return tag("span", f"{share:.0%}", tag("span", class_="bar", style=background))

    rows: list[list[Content]] = [
        [f"{each.source_length}:{each.target_length}", f"{each.pairs:,}", f"{each.batches:,}", fill(each.fill)]
        for each in run.buckets
    ]
    return card(tag("h3", label(number, run.name)), table("numbers", ["longest", "pairs", "batches", "fill"], rows))


def _samples(number: int, run: Run) -> Element:
    return card(tag("h3", label(number, run.name)), table("text", SAMPLE_KEYS, run.samples))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _duration(seconds: float | None) -> str:
    return str(datetime.timedelta(seconds=round(seconds))) if seconds is not None and 0 <= seconds < 1e12 else ""
