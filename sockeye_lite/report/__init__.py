"""One HTML page about one or several runs."""

from sockeye_lite.report.page import render
from sockeye_lite.report.runs import Run

__all__ = ["Run", "render"]
