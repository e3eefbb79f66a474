"""Collective operations among the ranks of an MPI job. Only numbers and JSON travel, never pickles."""

import functools
import json
import os
import socket
from collections.abc import Mapping
from typing import Any

import numpy as np

from sockeye_lite.core.errors import import_extra
from sockeye_lite.core.workers import allowed_processors, usable_cores

_JOB_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


class Communicator:
    """The communicator of a job with one process. In any job, all ranks make the same calls in the same order."""

    rank = 0
    size = 1

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Adds up all ranks' `values`, in place."""
        return values

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Returns all ranks' `values`, which have one shape, stacked along a new first axis."""
        return values[None]

    def broadcast(self, values: np.ndarray, root: int = 0) -> None:
        """Overwrites `values` with those of rank `root`."""

    def abort(self, exit_code: int) -> None:
        """Ends the other ranks, which would otherwise wait for this one forever."""

    def own_cores(self) -> int:
        """Returns this rank's share of its host's cores, if other ranks may run on them too."""
        cores = set(allowed_processors())
        hosts = self.gather_json([socket.gethostname(), sorted(cores)])
        sharing = sum(host == socket.gethostname() and bool(cores.intersection(theirs)) for host, theirs in hosts)
        return max(1, usable_cores() // sharing)

    def broadcast_bytes(self, content: bytes, root: int = 0) -> bytes:
        if self.size == 1:
            return content
        size = np.array([len(content)])
        self.broadcast(size, root)
        buffer = np.frombuffer(content, np.uint8).copy() if self.rank == root else np.empty(size[0], np.uint8)
        self.broadcast(buffer, root)
        return buffer.tobytes()

    def broadcast_json(self, value: Any, root: int = 0) -> Any:
        return json.loads(self.broadcast_bytes(json.dumps(value).encode(), root))

    def gather_json(self, value: Any) -> list[Any]:
        return [self.broadcast_json(value, root) for root in range(self.size)]

    def broadcast_files(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        return {name: self.broadcast_bytes(files.get(name, b"")) for name in self.broadcast_json(list(files))}


class MpiCommunicator(Communicator):
    def __init__(self) -> None:
        self._mpi = import_extra("mpi4py.MPI", "mpi")
        self._world = self._mpi.COMM_WORLD
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()

    def sum(self, values: np.ndarray) -> np.ndarray:
        self._world.Allreduce(self._mpi.IN_PLACE, values)
        return values

    def gather(self, values: np.ndarray) -> np.ndarray:
        gathered = np.empty((self.size, *values.shape), values.dtype)
        self._world.Allgather(values, gathered)
        return gathered

    def broadcast(self, values: np.ndarray, root: int = 0) -> None:
        self._world.Bcast(values, root)

    def abort(self, exit_code: int) -> None:
        self._world.Abort(exit_code)


@functools.cache
def connect() -> Communicator:
    """Joins the job if mpiexec or srun started several processes."""
    sizes = (os.environ.get(name, "") for name in _JOB_SIZE_VARIABLES)
    return MpiCommunicator() if any(size.isdecimal() and int(size) > 1 for size in sizes) else Communicator()


def abort_job(exit_code: int) -> None:
    """Ends all ranks, if this process has joined a job."""
    if connect.cache_info().currsize:
        connect().abort(exit_code)
