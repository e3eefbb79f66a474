"""Reads the cells of an Excel workbook (xlsx)."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.data_io.text_chunk import one_line

MAX_UNPACKED_BYTES = 1 << 29


def sheet_rows(name: str, content: bytes) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the cells of each row that has any, in the workbook's one sheet."""
    try:
        yield from _rows(_only_sheet(name, content))
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise
        raise InputError(
            f"{name} is a zip file, but no readable Excel workbook ({str(error)[:200]}). "
            "Unpack it, or save the table as xlsx or CSV."
        ) from None


def _only_sheet(name: str, content: bytes) -> Any:
    import openpyxl  # it parses with defusedxml, which refuses entities

    if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(content)).infolist()) > MAX_UNPACKED_BYTES:
        raise InputError(f"{name} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB, the limit. Save it as CSV.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they are about styles
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible" and any(_rows(sheet))]
    if len(sheets) > 1:
        raise InputError(
            f"{name} has several sheets: {name_some([sheet.title for sheet in sheets])}. "
            "Hide the others, or save each that holds pairs as a file of its own."
        )
    if not sheets:
        raise InputError(f"{name} is empty.")
    return sheets[0]


def _rows(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # some programs state them wrongly
    width = 2  # a row ends with its last filled cell
    for number, row in enumerate(sheet.iter_rows(), 1):
        if any(cells := list(map(_text, row))):
            width = max(width, len(cells))
            yield number, cells + [""] * (width - len(cells))


def _text(cell: Any) -> str:
    """Returns a cell as Excel shows it by default. An error, such as #NAME?, is blank."""
    from openpyxl.utils.escape import unescape

    match cell.value:
        case value if value is None or cell.data_type == "e":
            return ""
        case bool(value):
            return str(value).upper()
        case float(value):
            return f"{value:.15g}"
        case datetime.datetime() as value:
            return str(value).removesuffix(" 00:00:00")
    return one_line(unescape(str(cell.value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
