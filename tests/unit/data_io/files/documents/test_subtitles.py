import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sockeye_lite import InputError
from sockeye_lite.data_io.files.detection import detect_format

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
ASS = """[Script Info]
Title: a film

[V4+ Styles]
Format: Name, Fontname
Style: Default,Arial

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,a remark
Dialogue: 0,0:00:01.00,0:00:02.00,Default,Ann,0,0,0,,{{\\an8}}{0}
Dialogue: 0,0:00:02.00,0:00:03.00,Default,Ann,0,0,0,,{1}
Dialogue: 0,0:00:03.00,0:00:04.00,Sign,,0,0,0,,{{\\p1}}m 0 0 l 9 9{{\\p0}}
"""


def srt(*texts, step=2):
    times = (f"00:00:{number * step:02},000 --> 00:00:{number * step + 1:02},500" for number in range(len(texts)))
    return "".join(
        f"{number}\n{time}\n{text}\n\n" for number, (time, text) in enumerate(zip(times, texts, strict=True), 1)
    )


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_only_the_text_of_srt_changes(translated, line_end):
    before = SRT.format('{\\an8}<font color="red">a dog runs\non the beach</font>', "- yes.\n- <i>no.</i>")
    after = SRT.format('{\\an8}<font color="red">A DOG RUNS\nON THE BEACH</font>', "- YES.\n- <i>NO.</i>")
    assert translated(before.replace("\n", line_end)) == after.replace("\n", line_end)
    assert translated.lines == ["a dog runs on the beach", "yes.", "no."]


def test_only_the_text_of_webvtt_changes(translated):
    before = VTT.format("<v Ann Lee>salt &amp; <c.loud>oil</c>\n<v Bo>one <00:02.000>two")
    assert translated(before) == VTT.format("<v Ann Lee>SALT &amp; <c.loud>OIL</c>\n<v Bo>ONE <00:02.000>TWO")
    assert "salt & " in translated.lines[0]


def test_the_models_output_cannot_become_markup(translated):
    assert translated(VTT.format("a"), model=lambda _: "<b> & -->") == VTT.format("&lt;b&gt; &amp; --&gt;")


@pytest.mark.parametrize("output", ["", "no tags"])
def test_a_text_stays_if_its_translation_is_blank_or_lacks_a_tag(translated, caplog, output):
    assert translated(VTT.format("<i>a</i> b"), model=lambda _: output) == VTT.format("<i>a</i> b")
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


@pytest.mark.parametrize(
    ("cues", "sentences"),
    [
        (["A man in a red", "shirt runs\non the", "beach."], ["A man in a red shirt runs on the beach."]),
        (["<i>A man walks with</i>", "<i>Anna to town.</i>"], ["A man walks with Anna to town."]),
        (["Stop. A man in a", "shirt runs. Look!"], ["Stop.", "A man in a shirt runs.", "Look!"]),
        (["- Who?\n- A man in...", "...a red shirt."], ["Who?", "A man in a red shirt."]),
        (["If it rains,", "I stay.", "I do."], ["If it rains, I stay.", "I do."]),
        (["犬が公園を", "走っています。"], ["犬が公園を走っています。"]),
    ],
)
def test_a_sentence_over_several_cues_is_translated_whole(translated, cues, sentences):
    assert translated(srt(*cues)) == srt(*(cue.upper().replace("I>", "i>") for cue in cues))
    assert translated.lines == sentences


@pytest.mark.parametrize(
    "content",
    [
        srt("A man runs.", "a dog barks."),
        srt("Chapter One", "Dogs bark."),
        srt("A man runs", "A dog barks."),
        srt("[door slams]", "Dogs bark."),
        srt("I said that", "- no you did not."),
        srt("so we went there", "and then we left"),
        srt("A man in a", "red shirt.", step=20),
        "WEBVTT\n\n" + srt("<v Ann>I said that", "<v Bo>no you did not."),
        "WEBVTT\n\n" + srt("A man <00:01.000>in a", "red shirt."),
    ],
)
def test_other_cues_are_translated_apart(translated, content):
    translated(content)
    assert len(translated.lines) == 2


def test_a_translation_is_spread_by_length_and_leaves_no_cue_empty(translated):
    cues = srt("A man who is old and tired", "sleeps.")
    assert translated(cues, model=lambda _: "a b c d e f g h i j") == srt("a b c d e f g h", "i j")
    assert translated(cues, model=lambda _: "Schlaf.") == srt("Schlaf.", "Schlaf.")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.lists(st.sampled_from(["Dog", "runs", "on,", "it.", "<b>a b</b>"]), min_size=1), min_size=1, max_size=5)
)
def test_no_word_or_tag_is_lost_between_cues(translated, cues):
    output = translated(srt(*map(" ".join, cues)), model=str)
    texts = [block.split("\n")[2] for block in output.strip().split("\n\n")]
    assert " ".join(texts) == " ".join(map(" ".join, cues)) and len(texts) == len(cues)
    assert all(text.count("<b>") == text.count("</b>") for text in texts)


def test_only_the_dialogue_of_ass_changes(translated):
    assert translated(ASS.format("A man,\\Nwho is old,", "runs.")) == ASS.format("A MAN,\\NWHO IS OLD,", "RUNS.")
    assert translated.lines == ["A man, who is old, runs."]
    assert translated(ASS.format("a {\\i1}b{\\i0} c", "")) == ASS.format("A {\\i1}B{\\i0} C", "")


@pytest.mark.parametrize("form", [VTT.format, srt])
def test_a_cue_may_begin_with_a_line_of_one_space(translated, form):
    assert translated(form(" \na dog")) == form(" \nA DOG")


@pytest.mark.parametrize("arrow", ["->", "- >", "=>", "\u2013>", "--"])
@pytest.mark.parametrize("header", ["\n\n", "WEBVTT\n\n"])
def test_a_damaged_timing_is_not_taken_for_the_text_above(translated, header, arrow):
    content = header + srt("a", "b").replace("\n\n2", "\n2").replace("02,000 -->", f"02,000 {arrow}")
    with pytest.raises(InputError, match=r"line 7: '00:00:02,000 .* belongs to no cue"):
        translated(content)


def test_webvtt_text_outside_a_cue_is_refused(translated):
    with pytest.raises(InputError, match="line 13: 'b' belongs to no cue"):
        translated(VTT.format("a\n\nb"))


def test_an_endless_cue_is_refused(translated):
    with pytest.raises(InputError, match="line 3: a text exceeds the limit of 100,000"):
        translated(srt("a b\n" * 250_000 + "c"))
