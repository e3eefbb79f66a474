import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.detection import detect_format
from sockeye_lite.data_io.files.other_formats import require_no_syntax

PROLOG = '<?xml version="1.0" encoding="utf-8"?>\n'
PROSE = 'A man runs.\nHe said: "Stop!"\nNote: 2 + 2 = 4\n- Yes (really).\n'


@pytest.mark.parametrize(
    ("name", "content", "remedy"),
    [
        ("app.ts", PROLOG + '<!DOCTYPE TS>\n<TS version="2.1">', "ts2po"),
        ("strings.xml", PROLOG + "<!-- mine -->\n<resources>\n", "android2po"),
        ("en.json", '{"a": "b"}', "json2po"),
        ("standard input", '{\n  "a": "b"\n}', "json2po"),
        ("app.arb", '{\n  "@@locale": "en"', "json2po"),
        ("standard input", '/* A title */\n"a" = "b";\n', "--personality strings"),
        ("en.properties.gz", "a = b\n", "prop2po"),
        ("README.MD", "Only prose.\n", "md2po"),
        ("book.dita", PROLOG + "<topic>", "tikal"),
        ("en.ftl", "hello = Hello\n", "unknown extension .ftl"),
        ("en.lang", "menu.open=Open\n", "unknown extension .lang"),
        ("a.sub", "{1}{25}A man runs.\n", "unknown extension .sub"),
        ("en.ts", 'export default {\n  open: "Open",\n};\n', "unknown extension .ts"),
    ],
)
def test_a_file_with_a_syntax_is_refused_with_its_remedy(name, content, remedy):
    with pytest.raises(InputError, match=remedy):
        require_no_syntax(name, content)


@pytest.mark.parametrize("name", ["x.ts", "x.po", "x.mo", "x.cs", "x.arb", "x.quy", "x.shuffled", "words.list"])
def test_prose_is_text_under_a_name_that_could_be_a_format(name):
    require_no_syntax(name, PROSE)
    assert detect_format(PROSE, name) is None


@pytest.mark.parametrize("name", ["train.en", "a.pt-BR", "a.deu_Latn.gz", "test.src", "in.txt", "in", "standard input"])
def test_a_corpus_may_have_any_lines(name):
    require_no_syntax(name, "usage: git add\n<b>Open</b>\n# files\na=b\n")
