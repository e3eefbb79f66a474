import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.parallel_text import ParallelText
from tests.toy import write_lines


@pytest.mark.parametrize(("sources", "targets"), [(10, 9), (9, 10), (4096, 4097), (9000, 5000), (0, 3)])
def test_files_of_different_length_are_refused_with_both_counts(tmp_path, sources, targets):
    paths = [write_lines(tmp_path / "src", ["a"] * sources), write_lines(tmp_path / "trg", ["b"] * targets)]
    with pytest.raises(InputError, match=f"src has {sources} lines, but .*trg has {targets} lines"):
        ParallelText(paths).columns()


@pytest.mark.parametrize("side", [0, 1])
def test_blank_lines_at_the_end_of_one_file_do_not_count(tmp_path, side):
    paths = [write_lines(tmp_path / str(each), ["a", "b"] + ["", " "] * (each == side)) for each in (0, 1)]
    assert ParallelText(paths).columns() == [["a", "b"], ["a", "b"]]


def test_a_table_as_both_sides_is_refused_until_its_columns_are_chosen(tmp_path, caplog):
    table = write_lines(tmp_path / "table", ["a\tb", "c\td"])
    assert ParallelText([table, table], ParallelOptions(source_column=2, target_column=1)).columns() == [
        ["b", "d"],
        ["a", "c"],
    ]
    assert not caplog.text
    (tmp_path / "link").symlink_to(table)
    with pytest.raises(InputError, match=r"both source and target.*--parallel"):
        ParallelText([table, tmp_path / "link"]).columns()
    with pytest.raises(InputError, match=r"is a table.*--target-column 1"):
        ParallelText([write_lines(tmp_path / "plain", "xy"), table]).columns()
    assert ParallelText([table, table], ParallelOptions(input_format="text")).columns() == [["a\tb", "c\td"]] * 2


def test_csv_as_both_sides_is_refused_until_its_columns_are_chosen(tmp_path):
    table = write_lines(tmp_path / "pairs.csv", ['"a, b",c', "d,e"])
    with pytest.raises(InputError, match="both source and target"):
        ParallelText([table, table]).columns()
    columns = ParallelOptions(source_column=2, target_column=1)
    assert ParallelText([table, table], columns).columns() == [["c", "e"], ["a, b", "d"]]


def test_a_column_with_a_title_lines_up_with_a_plain_file(tmp_path):
    numbers = list(map(str, range(5000)))
    paths = [
        write_lines(tmp_path / "table", ["en\tde", *(f"x\t{n}" for n in numbers)]),
        write_lines(tmp_path / "t", numbers),
    ]
    assert ParallelText(paths, ParallelOptions(source_column=2)).columns() == [numbers, numbers]


def test_a_stray_tab_gets_no_warning(tmp_path, caplog):
    ParallelText([write_lines(tmp_path / side, ["a\tb", "c", "d\t"]) for side in "st"]).columns()
    assert not caplog.text


@pytest.mark.parametrize(("lines", "message"), [(["a,b", "c,d"], "may be CSV"), (["a | b", "c | d"], "no columns")])
def test_columns_that_cannot_be_found_are_refused(tmp_path, lines, message):
    table = write_lines(tmp_path / "table", lines)
    with pytest.raises(InputError, match=message):
        ParallelText([table, table], ParallelOptions(source_column=1, target_column=2)).columns()
