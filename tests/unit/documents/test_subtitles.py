import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.syntax.detection import detect_format

SRT = """\ufeff
1
00:00:01,000 --> 00:00:03,500 X1:10 X2:20
{0}


7
00:00:04,000 --> 00:00:05,000

8
00:00:06,000 --> 00:00:07,000
{1}
9
00:00:08,000 --> 00:00:09,000
1984"""
VTT = """WEBVTT - a film
Kind: captions

STYLE
::cue {{ color: red }}

NOTE a remark

intro
00:01.000 --> 00:03.500 align:start line:0
{0}
"""


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_only_the_text_of_srt_changes(translated, line_end):
    before = SRT.format('{\\an8}<font color="red">a dog runs\non the beach</font>', "- yes.\n- <i>no.</i>")
    after = SRT.format('{\\an8}<font color="red">A DOG RUNS\nON THE BEACH</font>', "- YES.\n- <i>NO.</i>")
    assert translated(before.replace("\n", line_end)) == after.replace("\n", line_end)
    assert translated.lines == ["<g1/><g3>a dog runs on the beach</g3>", "yes.", "<g1>no.</g1>"]


def test_only_the_text_of_webvtt_changes(translated):
    before = VTT.format("<v Ann Lee>salt &amp; <c.loud>oil</c>\n<v Bo>one <00:02.000>two")
    assert translated(before) == VTT.format("<v Ann Lee>SALT &amp; <c.loud>OIL</c>\n<v Bo>ONE <00:02.000>TWO")
    assert translated.lines[0] == "<g1/>salt & <g3>oil</g3>"


def test_the_models_output_cannot_become_markup(translated):
    assert translated(VTT.format("a"), model=lambda _: "<b> & -->") == VTT.format("&lt;b&gt; &amp; --&gt;")


@pytest.mark.parametrize("output", ["", "no tags"])
def test_a_text_stays_if_its_translation_is_blank_or_lacks_a_tag(translated, caplog, output):
    assert translated(VTT.format("<i>a</i>"), model=lambda _: output) == VTT.format("<i>a</i>")
    assert "1 of the texts stay untranslated" in caplog.text


def test_lines_without_spaces_are_wrapped_too(translated):
    assert translated(VTT.format("a\nb"), model=lambda _: "犬が走っています") == VTT.format("犬が走っ\nています")


def test_a_damaged_timing_is_refused(translated):
    with pytest.raises(InputError, match=r"line 8: '00:00:04,000 -> .* belongs to no cue"):
        translated(SRT.format("a", "b").replace("04,000 -->", "04,000 ->"))


@pytest.mark.parametrize(
    "text",
    [
        "1\n2\n3\n",
        "1\nA dog runs.\n",
        "00:00:01,000 --> 00:00:03,500 is a timing.\nSo is this.\n",
        "A title\n1\n00:00:01,000 --> 00:00:03,500\n",
        "WEBVTT is a format.\nSo is SRT.\n",
        'msgid "a"\nis how an entry begins\n',
        "# A heading\n\nmsgid and msgstr\n",
        "<xliff> is the root.\n",
        '<?xml version="1.0"?>\n<html><xliff version="1.2">',
    ],
)
def test_plain_text_is_no_document(text):
    assert detect_format(text) is None
