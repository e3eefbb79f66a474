import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.readers.reader import ParallelOptions
from tests.toy import write_lines


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["a b\tc", 'say "d"\te'], {}),
        (["source\ttarget", "a b\tc", 'say "d"\te'], {}),
        (["EN\tDE", "a b\tc\t", 'say "d"\te\t'], {}),
        (["links\trechts", "a b\tc", 'say "d"\te'], {"parallel_header": True}),
        (["1\tc\ta b", '2\te\tsay "d"'], {"parallel_columns": "3:2"}),
        (["a b\tc", '"say ""d"""\te'], {"parallel_quotes": True}),
    ],
)
def test_tables_are_read_right(tmp_path, lines, options):
    table = ParallelText([write_lines(tmp_path / "table", lines)], ParallelOptions(**options))
    assert table.columns() == [["a b", 'say "d"'], ["c", "e"]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["a\tb", "c\td\tCC-BY"], "line 2: 3 columns.*--parallel-columns"),
        (["a\tb", "", "c,d"], "line 3: column 2 is missing"),
        (["a\tb", '"say ""d"""\te'], "line 2: .*--parallel-quotes"),
        (['"a"\t"b"', '"c"\t"d"'], "line 1: .*--parallel-quotes"),
    ],
)
def test_doubtful_tables_name_the_line_and_the_flag(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        ParallelText([write_lines(tmp_path / "table", lines)]).columns()
