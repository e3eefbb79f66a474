"""sockeye-lite-report"""

import base64
import json
import re
import shutil
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from sockeye_lite.tools.charts import colour
from tests.toy import call, metrics_of, refusal, snapshot, write_lines

MARKUP = "<img src=x onerror=\"f('$\\frac$')\"> &amp; <script>"


class Page(HTMLParser):
    def __init__(self, *folders):
        super().__init__()
        self.tags, self.rows, self.charts = set(), [], {}
        self._in_cell = False
        result = call("report", *folders)
        assert result.returncode == 0, result.stderr
        self.feed(result.stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._in_cell = True
        elif tag == "img":
            image = dict(attributes)
            self.charts[image["alt"]] = base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"))

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        if self._in_cell:
            self.rows[-1][-1] += text

    def points(self, chart, run):
        """Of a run's curve, in the image's coordinates."""
        paths = ElementTree.fromstring(self.charts[chart]).iterfind(".//{*}path[@clip-path]")
        lines = [path.get("d") for path in paths if f"stroke: {colour(run)}" in path.get("style")]
        return [(float(x), float(y)) for line in lines for x, y in re.findall(r"[ML] (\S+) (\S+)", line)]


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    toy.train(folder / "first", decode_and_evaluate=2, decode_beam_size=1)
    toy.train(folder / "second", initial_learning_rate=0.001, max_updates=8)
    return folder / "first", folder / "second"


def run_with(folder, *rows):
    folder.mkdir()
    write_lines(folder / "metrics", rows)
    return folder


def test_page_holds_curves_settings_buckets_and_samples(runs):
    page = Page(*runs)
    assert page.rows[1][:2] == [str(runs[0]), "12"]
    assert f"{min(row['perplexity-val'] for row in metrics_of(runs[0])):.4g}" in page.rows[1]
    for chart in ("perplexity-val by updates", "target-tokens-per-second by updates"):
        assert [len(page.points(chart, run)) for run in (0, 1)] == [3, 2]
    assert [len(page.points("chrf-val by updates", run)) for run in (0, 1)] == [3, 0]
    assert ["initial-learning-rate", "0.003", "0.001"] in page.rows
    assert ["batch-size", "128"] in page.rows
    assert list(json.loads((runs[0] / "samples.json").read_bytes())[0].values()) in page.rows
    bucket = json.loads((runs[0] / "data.json").read_bytes())["buckets"][0]
    assert [f"{bucket['pairs']:,}", str(bucket["batches"]), f"{bucket['fill']:.0%}"] in [row[1:] for row in page.rows]
    assert not page.tags & {"script", "link", "a"}


def test_systems_are_shown_side_by_side_with_the_scores_of_evaluate(runs, tmp_path):
    texts = {
        "source": ["eins", MARKUP, "drei"],
        "reference": ["a b c d e", "f g h i", "j k"],
        "old": ["a b c d e", MARKUP, "j"],
        "new": ["a x c d e", "f g h i", "j"],
    }
    source, reference, old, new = (write_lines(tmp_path / name, lines) for name, lines in texts.items())
    page = Page(runs[0], "-s", source, "-r", reference, "-i", old, new)
    scores = json.loads(call("evaluate", "-r", reference, "-i", old, new, "--json").stdout.splitlines()[1])
    chrf = "{:.2f}{:.2f} ± {:.2f}p = {:.4f}".format(*(scores[f"chrf{end}"] for end in ("", "-mean", "-ci", "-p-value")))
    assert next(row for row in page.rows if row[0] == str(new))[2].rstrip("*") == chrf
    assert ["b", "x", "1"] in page.rows and ["k", "nothing", "1"] in page.rows
    header = page.rows.index(["line", "source", "reference", str(old), str(new)])
    *shown, first, second = page.rows[header + 1]
    assert shown == ["2", MARKUP, "f g h i"] and first.startswith(MARKUP) and second == "f g h i chrF 100.0"
    assert [row[0] for row in page.rows[header + 1 :][:10]] == ["2", "1", "line", "2", "3", "1", "line", "1", "2", "3"]
    assert "mark" in page.tags and "script" not in page.tags and page.charts
    assert not Page("-r", reference, "-i", new).charts
    assert "--references is required" in refusal(call("report", runs[0], "-i", new))


def test_users_text_stays_text(runs, tmp_path):
    key = MARKUP.replace(" ", "").replace("=", "")
    folder = run_with(tmp_path / MARKUP, f"1\tupdates=4\t{key}=2")
    write_lines(folder / "args.yaml", [json.dumps({MARKUP: MARKUP})])
    write_lines(folder / "samples.json", [json.dumps([dict.fromkeys(("source", "reference", "output"), MARKUP)])])
    page = Page(folder)
    assert "script" not in page.tags
    assert list(page.charts) == [f"{key} by updates"]
    assert page.rows[1][0] == str(folder)
    assert [MARKUP] * 2 in page.rows
    assert [MARKUP] * 3 in page.rows


def test_a_run_without_checkpoints_and_one_with_only_metrics(tmp_path):
    values = ["30", "nan", "20", "inf", "1e304", "10"]
    bare = run_with(tmp_path / "bare", *(f"{n}\tperplexity-val={value}" for n, value in enumerate(values, 1)))
    page = Page(run_with(tmp_path / "new"), bare)
    assert "no checkpoint yet" in page.rows[1]
    assert page.rows[2][-2:] == ["6 of 6", "10"]
    (x0, y0), (x1, y1), (x2, y2) = page.points("perplexity-val by checkpoint", 1)
    assert ((x1 - x0) / (x2 - x0), (y1 - y0) / (y2 - y0)) == pytest.approx((2 / 5, 1 / 2))


def test_a_report_may_be_replaced_but_no_file_of_a_run(tmp_path):
    folder = run_with(tmp_path / "run", "1\tupdates=4")
    assert [call("report", folder, "-o", folder / "report.html").returncode for _ in range(2)] == [0, 0]
    before = snapshot(folder)
    assert "would destroy it" in refusal(call("report", folder, "-o", folder / "metrics"))
    assert "not the folder of a run" in refusal(call("report", tmp_path, "-o", folder / "report.html"))
    assert snapshot(folder) == before


@pytest.mark.parametrize("name", ["metrics", "args.yaml", "samples.json", "data.json"])
def test_damaged_files_are_named(runs, tmp_path, name):
    folder = shutil.copytree(runs[0], tmp_path / "run")
    write_lines(folder / name, ["[1]"])
    assert name in refusal(call("report", folder))


def test_missing_extra_is_named(runs, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.style", None)
    assert "[report]" in refusal(call("report", runs[0]))
