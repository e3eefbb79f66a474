"""Checks of agreement with other programs. `make test-slow` runs them, and each skips unless it has what it needs."""

import os
from pathlib import Path

import pytest

from benchmarks.harness.data import Data
from benchmarks.harness.peer_environment import PeerEnvironment
from benchmarks.harness.processes import Process


def folder_from(variable, content):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name {content}")
    return Path(os.environ[variable]).resolve()


@pytest.fixture(scope="session")
def multi30k(shared_data):
    return Data(shared_data)


@pytest.fixture(scope="session")
def other_checkout():
    return folder_from("SOCKEYE_LITE_AGAINST", "another built checkout")


@pytest.fixture(scope="session")
def sockeye_1():
    return PeerEnvironment(folder_from("SOCKEYE_LITE_SOCKEYE1", "an environment with Sockeye 1.18.106"))


@pytest.fixture(scope="session")
def transformers_js():
    return folder_from("SOCKEYE_LITE_NODE", "a folder in which npm has installed @huggingface/transformers")


class Peer:
    """Calls the functions of peer.py in the environment of the other programs."""

    def __init__(self, environment, process):
        self._environment, self._process = environment, process

    def require(self, *packages):
        if missing := [name for name in packages if not self._environment.has(name)]:
            pytest.skip(f"SOCKEYE_LITE_PEERS lacks {', '.join(missing)}")

    def call(self, function, **arguments):
        error, result = self._process.ask([function, arguments])
        assert not error, error
        return result


@pytest.fixture(scope="session")
def peer():
    environment = PeerEnvironment(folder_from("SOCKEYE_LITE_PEERS", "an environment with transformers or CTranslate2"))
    with Process([environment.python, Path(__file__).with_name("peer.py")]) as process:
        yield Peer(environment, process)
