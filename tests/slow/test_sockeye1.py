"""Models that Sockeye 1.18 trains now give its scores and translations here, as the stored ones do."""

import shutil

import pytest

from benchmarks.harness.processes import measure
from tests.system.test_sockeye_models import FIXTURES, NAMES, assert_as_in_sockeye


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("1.18.")])
def test_a_fresh_model_computes_what_it_does_in_sockeye(sockeye_1, tmp_path, name):
    measure([sockeye_1.python, shutil.copy(FIXTURES / "make.py", tmp_path), name])  # it writes beside itself
    assert_as_in_sockeye(tmp_path / name)
