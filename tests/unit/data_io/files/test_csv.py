import pytest

from sockeye_lite import InputError


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('"a, b",c\n"say ""d""",e\n', {}),
        ('a, b;c\r\n"say ""d""";e\r\n', {}),
        ('sep=;\na, b;c\n"say ""d""";e', {}),
        ('\ufeffid,target,source\n1,c,"a,\n b"\n2,e,"say\t""d"""\n', {}),
        ('"a, b", "c"\n"say ""d""", "e"\n', {}),
        ('de,fr,en\nc,x,"a, b"\ne,y,say "d"\n', {"source_lang": "en", "target_lang": "de"}),
        ('1,"a, b",c\n2,say "d",e\n', {"parallel_columns": "2:3"}),
        ('"a, b", c\nsay "d", e\n', {"input_format": "csv"}),
    ],
)
def test_tables_are_read_right(read, content, options):
    assert read(content, **options) == [("a, b", "c"), ('say "d"', "e")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('en,de\n"a\nb",c\nd, e,f\n', "line 4: 3 columns.*holds a comma, put the text in quotes"),
        ('en,de\na,b\n"c,d\n', "line 3: not valid CSV"),
        ("a,b;c\nd,e;f\n", "commas or by semicolons"),
        ("Yes, he said.\nNo, she said.\n", "--input-format csv"),
    ],
)
def test_doubtful_tables_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
