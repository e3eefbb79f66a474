"""`Column`: the cells of a table's row that make one side of a pair."""

import re
from collections.abc import Sequence

_FEATURE = re.compile(r"[^\s;|]+")


class Column(str):
    """A column's number, or several: 1,3 joins two texts, and 1+3 adds each feature in column 3 as a tag."""

    def __init__(self, text: str) -> None:
        if not re.fullmatch(r"0*[1-9]\d{0,8}([,+][1-9]\d{0,8})*", text):
            raise ValueError("a column's number, from 1, or several, as in 1,3 for text and 1+3 for features")
        self._parts = [(int(number), sign == "+") for sign, number in re.findall(r"(\+?)(\d+)", text)]
        self.numbers = [number for number, _ in self._parts]

    def texts(self, rows: Sequence[Sequence[str]]) -> list[str]:
        """Returns this side's text for each row of cells."""
        parts = [
            [_as_tags(cells[number - 1]) if features else cells[number - 1].strip() for cells in rows]
            for number, features in self._parts
        ]
        return parts[0] if len(parts) == 1 else [" ".join(filter(None, each)) for each in zip(*parts, strict=True)]


def _as_tags(cell: str) -> str:
    return " ".join(f"<{feature}>" for feature in _FEATURE.findall(cell))
