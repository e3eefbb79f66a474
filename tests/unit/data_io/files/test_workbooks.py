import datetime
import io
import zipfile

import openpyxl
import pytest

from sockeye_lite import InputError
from sockeye_lite.data_io.files.table import read_pairs


def workbook(*sheets, hidden=()):
    book, content = openpyxl.Workbook(), io.BytesIO()  # its first sheet stays empty
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"part {number}")
        sheet.sheet_state = "hidden" if number in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def with_part(content, name, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new:
        for each in old.namelist():
            new.writestr(each, change(old.read(each)) if each == name else old.read(each))
    return result.getvalue()


def test_cells_are_read_as_they_are_shown(read):
    rows = [
        ["My terms"],
        ["id", "target", "source"],
        [1, "a\nb", '"c"'],
        [],
        [2, 12, True],
        [3, 0.1 + 0.2, datetime.datetime(2020, 1, 2)],
        [4, "#NAME?", "e_x000D_f"],
        [5, "g"],
    ]
    expected = [('"c"', "a b"), ("TRUE", "12"), ("2020-01-02", "0.3"), ("e f", ""), ("", "g")]
    assert read(workbook(rows, [["x", "y"]], hidden=[1])) == expected


def test_doubtful_and_damaged_workbooks_are_refused(read, monkeypatch):
    good = workbook([["a", "b"]])
    entity = b'<!DOCTYPE worksheet [<!ENTITY a "b">]><worksheet'
    faults = {
        "several sheets: part 0, part 1": workbook([["a", "b"]], [["c", "d"]]),
        "is empty": workbook(),
        "no readable Excel workbook": good[:200],
        "no readable": with_part(good, "xl/worksheets/sheet2.xml", lambda xml: xml.replace(b"<worksheet", entity)),
        "old Office file": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99),
    }
    for message, content in faults.items():
        with pytest.raises(InputError, match=message):
            read(content)
    monkeypatch.setattr("sockeye_lite.data_io.files.table_formats.MAX_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="more than 1 MiB"):
        read(with_part(good, "xl/styles.xml", lambda xml: xml + bytes(1 << 20)))


@pytest.mark.parametrize(
    "content",
    [workbook([["de", "en"], ["Hund", "dog"]]), b'"en"\t"de"\n"dog"\t"Hund"\n', b"\ndog, Hund\n"],
    ids=range(3),
)
def test_a_glossary_is_read_like_any_table(tmp_path, content):
    (tmp_path / "terms.csv").write_bytes(content)
    assert list(read_pairs(tmp_path / "terms.csv", "--glossary", ("en", "de"))) == [(2, "dog", "Hund")]
