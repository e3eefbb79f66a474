"""Subtitles, PO and XLIFF through sockeye-lite-translate, with a model that never saw a tag or a placeholder."""

import re
import shutil
import signal
import subprocess
import time
from xml.etree import ElementTree

import pytest

from tests.corpus_files import json_lines, po, po_header, tmx, xliff_1, xliff_1_of, xliff_2_of
from tests.toy import call, command_line, refusal, spawn, write_lines

CUE = "1\n00:00:01,000 --> 00:00:03,500\n"


@pytest.fixture
def translate(reverser, tmp_path):
    def translate(content, *flags, name="in"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return call("translate", "-m", reverser, "-i", tmp_path / name, "--threads", 1, *flags)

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
    assert translate("WEBVTT\n\n" + CUE + "\na b c d\n", "--input-format", "text").stdout.endswith("d c b a\n")
    without_header = "intro\n00:01.000 --> 00:02.000\n"
    assert translate(without_header + "a b c d\n", "--input-format", "vtt").stdout == without_header + "d c b a\n"


@pytest.mark.parametrize("name", ["srt", "vtt", "ass", "po", "xliff"])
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


def test_a_web_page_keeps_its_markup(translate):
    page = "<ul>\n<li translate=no>a b c\n<li><a href='a b'>{}</a>\n</ul>\n"
    assert translate(page.format("a b c d"), name="page.html").stdout == page.format("d c b a")


def test_another_format_is_refused_by_name(translate):
    assert "is a Java properties file" in refusal(translate("a=b c\n", name="en.properties"))
    assert translate("a b c d\n", "--input-format", "text", name="en.properties").stdout == "d c b a\n"
    assert translate("a b c d\n", name="test.ts").stdout == "d c b a\n"


def test_long_opening_comments_do_not_hide_a_catalogue(translate, reverser):
    content = "# a b c\n" * 10_000 + po([("a b c d", "")])
    output = translate(content, name="de.po").stdout
    assert output.startswith("# a b c\n" * 10_000) and output.endswith('msgstr "d c b a"\n')
    assert spawn("translate", "-m", reverser, "--threads", 1, input=content).stdout == output


def test_a_template_is_merged_with_peoples_translations(translate, tmp_path):
    (output := tmp_path / "de.po").write_text(po([("a b", "mine")]))
    assert translate(po([("a b", ""), ("a b c d", "")]), "-o", output, name="messages.pot").returncode == 0
    assert output.read_text().startswith(po([("a b", "mine")])) and output.read_text().endswith('"d c b a"\n')


@pytest.mark.parametrize("write", [po, xliff_1, tmx])
@pytest.mark.parametrize("content", ["a b\n", CUE + "a b\n"])
def test_nothing_else_replaces_a_file_of_translations(translate, tmp_path, write, content):
    (output := tmp_path / "out").write_text(write([("a", "mine")]))
    assert "writing would destroy them" in refusal(translate(content, "-o", output))
    assert output.read_text() == write([("a", "mine")])


@pytest.mark.parametrize(
    "content",
    [
        po([("a b c d", "")]),
        xliff_1([("a b c d", "")]),
        xliff_2_of('<unit id="1"><segment><source>a b c d</source></segment></unit>'),
    ],
    ids=["po", "xliff-1", "xliff-2"],
)
def test_a_models_output_is_not_read_back_as_pairs(translate, reverser, tmp_path, content):
    translate(content, "-o", tmp_path / "out")
    assert "1 machine-translated and not approved" in refusal(
        call("score", "-m", reverser, "--parallel", tmp_path / "out")
    )


def test_a_document_for_another_language_is_refused(translate):
    french = po_header("fr") + '\nmsgid "a"\nmsgstr ""\n'
    assert "into French (fr), but the model translates into German" in refusal(translate(french, "--target-lang", "de"))


def test_an_interruption_leaves_the_old_output_and_nothing_else(reverser, tmp_path):
    output = write_lines(tmp_path / "old.txt", ["mine"])
    command = command_line("translate", "-m", reverser, "--threads", 1, "-o", output)
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"a b c d\n")
        process.stdin.flush()
        while process.poll() is None and not any(each.stat().st_size for each in tmp_path.glob("*.partial")):
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 143
    assert output.read_text() == "mine\n" and list(tmp_path.iterdir()) == [output]
