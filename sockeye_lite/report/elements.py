"""The HTML elements of the report. It is built as a tree, so all text is escaped."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

from sockeye_lite.report.charts import colour

Content = Element | str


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
