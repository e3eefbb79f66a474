"""What the package asks pip to install. `make test-install` tries a real install."""

import os
import subprocess
import sys
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement

from tests.toy import ROOT


@pytest.fixture(scope="module")
def requirements(tmp_path_factory):
    """The requirements of a plain build and of one that is told to bundle MXNet."""
    found = {}
    for build, switch in (("plain", ""), ("bundling", "1")):
        folder = tmp_path_factory.mktemp(build)
        subprocess.run(
            [sys.executable, "setup.py", "--quiet", "egg_info", "--egg-base", folder],
            cwd=ROOT,
            env={**os.environ, "SOCKEYE_LITE_BUNDLE_MXNET": switch},
            check=True,
            timeout=120,
        )
        found[build] = list(map(Requirement, PathDistribution(folder / "sockeye_lite.egg-info").requires))
    return found


def wanted(requirements, extra="", **environment):
    """Returns the versions that pip would accept, by package."""
    environment["extra"] = extra
    return {each.name: each.specifier for each in requirements if not each.marker or each.marker.evaluate(environment)}


def test_mxnet_is_a_dependency_only_where_numpy_1_runs(requirements):
    assert ("mxnet" in wanted(requirements["plain"])) == (sys.version_info < (3, 13))


def test_a_bundling_build_leaves_room_for_a_gpu_build_and_for_numpy_2(requirements):
    packages = wanted(requirements["bundling"], python_version="3.11")
    assert "mxnet" not in packages and "requests" in packages
    assert "1.26.4" in packages["numpy"] and "2.2.0" in packages["numpy"]


@pytest.mark.parametrize("python", ["3.13", "3.14"])
def test_numpy_1_is_never_built_for_a_python_that_it_does_not_support(requirements, python):
    assert "1.26.4" not in wanted(requirements["bundling"], python_version=python)["numpy"]


@pytest.mark.parametrize(("extra", "brings_a_library"), [("mpi", True), ("all", True), ("system-mpi", False)])
def test_a_cluster_can_keep_its_own_mpi_library(requirements, extra, brings_a_library):
    packages = wanted(requirements["plain"], extra)
    assert "mpi4py" in packages and ("mpich" in packages) == brings_a_library
