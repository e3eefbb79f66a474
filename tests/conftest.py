import gc
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from tests.toy import ToyTask

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}  # its client then contacts no host
os.environ["MPIR_CVAR_ENABLE_HEAVY_YIELD"] = "1"  # a waiting rank of MPICH then leaves its core to the others


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all tests and modules


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and those of flushing bring their own `fsync`."""
    with mock.patch("os.fsync", os.fstat):
        yield


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return ToyTask(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def reverser(toy, tmp_path_factory):
    """A model folder that has learned the toy task. Tests must not change it."""
    folder = tmp_path_factory.mktemp("reverser") / "model"
    toy.train(folder, **toy.LEARNS)
    return folder


@pytest.fixture(scope="session")
def shared_data():
    if "SOCKEYE_LITE_DATA" not in os.environ:
        pytest.skip("SOCKEYE_LITE_DATA does not name a folder with multi30k/ and sockeye-models/")
    return Path(os.environ["SOCKEYE_LITE_DATA"])
