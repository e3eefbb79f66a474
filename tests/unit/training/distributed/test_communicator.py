import sys
import types

import pytest

from sockeye_lite import InputError
from sockeye_lite.training.distributed import communicator


@pytest.fixture
def connect(monkeypatch):
    """Connects under a launcher's variables, to an MPI that finds this many ranks."""

    def connect(ranks, **variables):
        world = types.SimpleNamespace(Get_rank=lambda: 0, Get_size=lambda: ranks)
        monkeypatch.setitem(sys.modules, "mpi4py.MPI", types.SimpleNamespace(COMM_WORLD=world))
        monkeypatch.setattr(communicator.os, "environ", variables)
        return communicator.connect.__wrapped__()

    return connect


@pytest.mark.parametrize("variable", ["SLURM_STEP_NUM_TASKS", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"])
def test_tasks_that_mpi_does_not_connect_are_refused(connect, variable):
    assert connect(2, **{variable: "2"}).size == 2
    with pytest.raises(InputError, match=rf"started 2 tasks \({variable}\), but MPI connects 1"):
        connect(1, **{variable: "2"})


def test_mpiexec_may_run_inside_a_slurm_step(connect):
    assert connect(8, SLURM_STEP_NUM_TASKS="2", PMI_SIZE="8").size == 8


def test_ranks_are_numbered_within_their_host(monkeypatch):
    own, host = communicator.Communicator(), communicator.socket.gethostname()
    monkeypatch.setattr(own, "gather_json", lambda _: [host, "another", host, host])
    for own.rank, local in ((0, 0), (2, 1), (3, 2)):
        assert own.local_rank() == local
