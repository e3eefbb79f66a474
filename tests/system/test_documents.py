"""Subtitles, PO and XLIFF through sockeye-lite-translate, with a model that never saw a tag or a placeholder."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.corpus_files import json_lines, po_header, tmx, xliff_1_of
from tests.toy import call, refusal, spawn, write_lines

CUE = "1\n00:00:01,000 --> 00:00:03,500\n"


@pytest.fixture
def translate(reverser, tmp_path):
    def translate(content, *flags):
        (tmp_path / "in").write_text(content, encoding="utf-8")
        return call("translate", "-m", reverser, "-i", tmp_path / "in", "--threads", 1, *flags)

    return translate


def test_subtitle_numbers_and_times_stay(translate, reverser):
    result = spawn("translate", "-m", reverser, "--threads", 1, input=CUE + "a b c d\n")
    assert result.stdout == CUE + translate("a b c d\n").stdout != CUE + "a b c d\n"


def test_webvtt_keeps_its_header_and_tags(translate, tmp_path):
    assert translate(f"WEBVTT\n\n{CUE}<i>a b c d</i>\n", "-o", tmp_path / "out").returncode == 0
    assert (tmp_path / "out").read_text() == f"WEBVTT\n\n{CUE}<i>d c b a</i>\n"


def test_inline_elements_of_xliff_reach_the_target(translate):
    source = '<source>a <g id="1">b <x id="2"/> c</g> d <ph id="3">%s</ph></source>'
    root = ElementTree.fromstring(translate(xliff_1_of(f'<trans-unit id="1">{source}</trans-unit>')).stdout)
    target = root.find(".//{*}target")
    assert sorted(each.get("id") for each in target.findall(".//*")) == ["1", "2", "3"]
    assert re.findall(r"\b[a-d]\b", "".join(target.itertext())) != list("abcd")


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")
def test_msgfmt_checks_and_accepts_a_translated_catalogue(translate, tmp_path):
    messages = {"c": "a %s b %d c\\n", "python": "%(x)s a b %(y).2f", "python-brace": "a {x} b {0} c"}
    entries = "".join(f'\n#, {kind}-format\nmsgid "{text}"\nmsgstr ""\n' for kind, text in messages.items())
    translate(po_header() + entries, "-o", tmp_path / "de.po")
    command = [shutil.which("msgfmt"), "--check-format", "--statistics", "-o", tmp_path / "de.mo", tmp_path / "de.po"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, env={"LC_ALL": "C"})
    assert (result.returncode, result.stderr) == (0, "3 translated messages.\n")


def test_a_flag_settles_doubt(translate):
    assert not translate(CUE + "a b c d\n", "--input-format", "text").stdout.startswith(CUE)
    without_header = "intro\n00:01.000 --> 00:02.000\n"
    assert translate(without_header + "a b c d\n", "--input-format", "vtt").stdout == without_header + "d c b a\n"


@pytest.mark.parametrize("name", ["srt", "vtt", "po", "xliff"])
def test_plain_text_is_refused_as_any_other_format(translate, name):
    assert "/in" in refusal(translate("a b c\n", "--input-format", name))


@pytest.mark.parametrize("flags", [["--output-type", "json"], ["--nbest-size", 2], ["--text-handling", "no"]])
def test_flags_for_lines_are_refused(translate, flags):
    assert f"leave out {flags[0]}" in refusal(translate(CUE + "a b\n", *flags))


@pytest.mark.parametrize(("write", "name"), [(tmx, "TMX"), (json_lines, "JSON lines")])
def test_a_corpus_is_refused_and_the_output_is_untouched(translate, tmp_path, write, name):
    output = write_lines(tmp_path / "out", ["mine"])
    assert f"{name}, not plain text" in refusal(translate(write([("a", "b")]), "-o", output))
    assert output.read_text() == "mine\n"
