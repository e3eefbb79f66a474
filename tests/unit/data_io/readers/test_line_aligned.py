import pytest

from sockeye_lite import InputError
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
