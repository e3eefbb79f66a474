"""Writes rows of results. A row maps the titles of columns to text, numbers, or None for an empty cell."""

import itertools
import json


class JsonLines:
    def begin(self, machine):
        print(json.dumps(machine), flush=True)

    def write(self, benchmark, part, rows):
        for row in rows:
            print(json.dumps({"benchmark": benchmark, "part": part, **row}), flush=True)


class Tables:
    def begin(self, machine):
        print(f"{machine['processor']} ({', '.join(machine['features'])}), {machine['cores']} core(s)", flush=True)

    def write(self, benchmark, part, rows):
        """Rows with the same columns make one table. Those before a failure are written too."""
        print(f"\n{benchmark}: {part}", flush=True)
        found = []
        try:
            found.extend(rows)
        finally:
            for _, alike in itertools.groupby(found, key=list):
                print("", *_table(list(alike)), sep="\n", flush=True)


def _table(rows):
    columns = []
    for title in rows[0]:
        cells = [title, *(_text(row[title]) for row in rows)]
        align = str.ljust if any(isinstance(row[title], str) for row in rows) else str.rjust
        columns.append([align(cell, max(map(len, cells))) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _text(value):
    if value is None or isinstance(value, str):
        return value or ""
    decimals = 0 if isinstance(value, int) or abs(value) >= 1000 else 1 if abs(value) >= 100 else 2
    return f"{value:,.{decimals}f}"
