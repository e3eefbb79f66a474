"""The benchmarks start, and the clock that they share is fair. No speed is tested."""

import json
import math
import os
import subprocess
import sys

import pytest

from benchmarks.__main__ import NAMES
from benchmarks.harness.processes import Failure, Process
from benchmarks.harness.report import Tables
from benchmarks.harness.turns import Program, take_turns
from tests.toy import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
COUNTER = """
import itertools, time
for number in itertools.count(1):
    print("a line of the log\\nupdate", number, flush=True)
    time.sleep(0.01)
"""


def benchmarks(*arguments):
    environment = {name: value for name, value in os.environ.items() if name != "SOCKEYE_LITE_DATA"}
    command = ["timeout", "600", sys.executable, "-m", "benchmarks", *map(str, arguments)]  # SIGTERM lets it tidy up
    return subprocess.run(command, cwd=ROOT, env=environment | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)


def assert_finite_rows(name):
    result = benchmarks(name, "--smoke", "--json")
    assert result.returncode == 0, result.stderr
    machine, *rows = map(json.loads, result.stdout.splitlines())
    assert machine["processor"] and machine["cores"] and rows
    for row in rows:
        numbers = [value for value in row.values() if not isinstance(value, str)]
        assert row["benchmark"] == name and numbers and all(map(math.isfinite, numbers)), row


def test_a_smoke_form_runs():
    assert_finite_rows("decoding")  # tests/slow runs all the others


def test_without_a_name_it_lists_them():
    result = benchmarks()
    assert result.returncode == 0 and set(NAMES) <= set(result.stdout.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["training", "--flags", "--reproducible"], "Set SOCKEYE_LITE_DATA"),
        (["training", "--smoke", "--against", ROOT / "tests"], "is no checkout"),
        (["training", "--smoke", "--peers", ROOT / "tests"], "is no virtual environment"),
        (["training", "--smoke", "--programs", "pytorch"], "pytorch is not at hand"),
        (["training", "--updates", 0], "at least 1"),
        (["quality", "--keep", ROOT], "a resumed run would be timed short"),
    ],
)
def test_it_says_why_it_cannot_measure(arguments, message):
    result = benchmarks(*arguments)
    assert result.returncode and message in result.stderr and "Traceback" not in result.stderr


def test_rows_with_the_same_columns_make_one_table_even_before_a_failure(capsys):
    def rows():
        yield from ({"program": "ours", "speed": 12345.6}, {"program": "x", "speed": 1.5}, {"limit": 7})
        raise Failure

    with pytest.raises(Failure):
        Tables().write("training", "tiny", rows())
    tables = ["program   speed\nours     12,346\nx          1.50", "limit\n    7\n"]
    assert capsys.readouterr().out.split("\n\n") == ["\ntraining: tiny", *tables]


def test_only_the_updates_after_the_warm_up_count():
    command = [sys.executable, "-c", COUNTER]
    results = take_turns({"a": Program(command), "b": Program(command, more_warm_up=2)}, 2, updates=3, rounds=2, turn=2)
    assert [each.tokens_per_update for each in results.values()] == [sum(range(3, 9)) / 6, sum(range(5, 11)) / 6]
    assert [len(each.speeds) for each in results.values()] == [2, 2]


def test_a_program_that_ends_early_is_reported_with_its_output():
    with pytest.raises(Failure, match="ended early:\nno such flag"):
        take_turns({"a": Program(["echo", "no such flag"])}, 1, updates=1, rounds=1)


def test_a_program_that_hangs_is_killed_with_its_children():
    with Process(["sh", "-c", "setsid sh -c 'sleep 30; echo survived' & wait"], timeout=1) as process:
        assert process.wait() == -9 and "survived" not in process.output
