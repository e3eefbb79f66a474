"""The report's page. It has no script and loads nothing."""

import base64
import datetime
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, tostring

from sockeye_lite.evaluation.comparison import Comparison
from sockeye_lite.metrics import METRICS
from sockeye_lite.report.charts import Curve, chart, colour
from sockeye_lite.report.elements import Content, card, cards, label, section, table, tag
from sockeye_lite.report.runs import SAMPLE_KEYS, Run
from sockeye_lite.report.systems import comparison_sections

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
