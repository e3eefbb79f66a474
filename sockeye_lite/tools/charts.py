"""The report's elements and line charts. They are built as trees, so all of a user's text is escaped."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from sockeye_lite.core.errors import import_extra

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b4b9e", "#8c564b", "#8a9a00", "#444")
_MOST_MARKERS = 30
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sockeye-lite",
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "axes.grid": True,
    "axes.edgecolor": "#c5cbd3",
    "axes.labelcolor": "#5c6673",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e9ecf0",
    "xtick.color": "#5c6673",
    "ytick.color": "#5c6673",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "ytick.minor.size": 0,
}

Content = Element | str


def colour(run: int) -> str:
    return _COLOURS[run % len(_COLOURS)]


@dataclass(frozen=True)
class Curve:
    run: int
    points: list[tuple[float, float]]


def chart(curves: Sequence[Curve], x_label: str, *, may_be_logarithmic: bool, from_zero: bool) -> bytes:
    style = import_extra("matplotlib.style", "report")
    from matplotlib import ticker
    from matplotlib.figure import Figure

    values = [y for curve in curves for _, y in curve.points]
    with style.context(["default", _STYLE]):
        figure = Figure(figsize=(3.0, 2.1))
        figure.subplots_adjust(left=0.17, right=0.95, bottom=0.2, top=0.94)
        axes = figure.subplots()
        for curve in curves:
            marker = "o" if len(curve.points) <= _MOST_MARKERS else None
            axes.plot(*zip(*curve.points, strict=True), color=colour(curve.run), marker=marker, markersize=3)
        if may_be_logarithmic and 0 < 10 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 3) if max(values) < 1e3 * min(values) else (1,)))
            axes.yaxis.set_minor_locator(ticker.NullLocator())
        elif from_zero and max(values) > 0:
            axes.set_ylim(0, 1.1 * max(values))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=(1, 2, 5), integer=True, min_n_ticks=1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda value, _: _tick(value))
        axes.set_xlabel(x_label)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return image.getvalue()


def _tick(value: float) -> str:
    return f"{value / 1000:.4g}k" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"


def label(number: int, name: str) -> Element:
    return tag("span", name, class_="run", style=f"border-color: {colour(number)}")


def section(title: str, *content: Element) -> list[Element]:
    return [tag("section", tag("h2", title), *content)] if content else []


def cards(items: Iterable[Element]) -> list[Element]:
    grid = tag("div", *items, class_="cards")
    return [grid] if len(grid) else []


def card(*content: Element) -> Element:
    return tag("div", *content, class_="card")


def table(kind: str, titles: Iterable[Content], rows: Iterable[Iterable[Content]]) -> Element:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", title) for title in titles)), *body, class_=kind)


def tag(name: str, *content: Content, **attributes: str) -> Element:
    """Returns an HTML element. Any text comes before the child elements."""
    element = Element(name, {key.rstrip("_"): value for key, value in attributes.items()})
    element.text = "".join(each for each in content if isinstance(each, str))
    element.extend([each for each in content if not isinstance(each, str)])
    return element
