"""Every benchmark runs in its smoke form."""

import shutil

import pytest

from benchmarks.__main__ import NAMES
from tests.system.test_benchmarks import assert_finite_rows
from tests.system.test_scaling import needs_mpi

NEEDS = {
    "scaling": needs_mpi,
    "soak": needs_mpi,
    "real-text": pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=NEEDS.get(name, ())) for name in NAMES])
def test_the_smoke_form_gives_rows_with_finite_numbers(name):
    assert_finite_rows(name)
