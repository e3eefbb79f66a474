import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.lexicon import variants

ENTRIES = [("cat", "K AE1 T"), ("route", "R UW1 T"), ("route", "R AW1 T")]


@pytest.mark.parametrize(
    "content",
    [
        ";;; # CMUdict\n;;;\n;;;\n;;;\n;;;\ncat  K AE1 T\nroute  R UW1 T\nroute(1)  R AW1 T\n",
        "cat K AE1 T # animal, pet\r\nroute R UW1 T\r\nroute(2) R AW1 T # old",
        "# words\ncat\tK AE1 T\nroute\tR UW1 T\nroute(2)\tR AW1 T\n",
        "cat\tK AE1 T\nroute\t0.99\t0.1\t1.0\t1\tR UW1 T\nroute\t0.4\tR AW1 T\n",
        "cat 1.0 K AE1 T\nroute 0.6 R UW1 T\nroute 0.4 R AW1 T\n",
        "word\tpronunciation\ncat\tK AE1 T\nroute\tR UW1 T\nroute\tR AW1 T\n",
        "cat,K AE1 T\nroute,R UW1 T\nroute,R AW1 T\n",
    ],
)
def test_lexicons_are_read_as_their_makers_write_them(read, content):
    assert read(content) == ENTRIES


def test_marks_and_tones_that_belong_to_an_entry_stay(read):
    entries = [("#HASH-MARK", "HH AE1 SH"), ('"QUOTE', "K W OW1 T"), ("icecream", "a j s # k r i m")]
    assert read("\n".join(map(" ".join, entries))) == entries
    assert read("你好 n i 3 h ao 3\n妈 m a 1") == [("你好", "n i 3 h ao 3"), ("妈", "m a 1")]
    assert read("printf(3)\tprintf(3)\nSee man(1)\tSiehe man(1)")[0] == ("printf(3)", "printf(3)")


@pytest.mark.parametrize("text", ["The cat sat on a mat.\nA dog ran to me.", "a b c\nd e f", "我 是 学生\n他 有 书"])
def test_prose_is_no_lexicon(read, text):
    with pytest.raises(InputError, match="column 2 is missing"):
        read(text)


def test_only_transcriptions_list_variants():
    assert variants(["/kat/", "/ves/, /vaz/", "[a]; [b]", ""]) == [["/kat/"], ["/ves/", "/vaz/"], ["[a]", "[b]"], [""]]
    assert variants(["Ordner", "/usr/, /opt/", "Datei, Akte"]) == [["Ordner"], ["/usr/, /opt/"], ["Datei, Akte"]]
