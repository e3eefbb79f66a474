"""Collective operations among the ranks of an MPI job. Only numbers and JSON travel, never pickles."""

import functools
import json
import os
import socket
from collections.abc import Mapping
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError, import_extra
from sockeye_lite.core.workers import allowed_processors, usable_cores

MAX_MESSAGE_BYTES = 2**30  # Open MPI counts in 32 bits
# SLURM's comes last, because an mpiexec may itself run in a step that has one task for each host.
_JOB_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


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

    def exchange(self, values: np.ndarray) -> np.ndarray:
        """Sends `values[r]` to each rank r, and returns what came from each. Together they must fit one message."""
        return values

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

    def local_rank(self) -> int:
        """Returns this rank's number among those on its host."""
        return self.gather_json(socket.gethostname())[: self.rank].count(socket.gethostname())

    def broadcast_bytes(self, content: bytes, root: int = 0) -> bytes:
        if self.size == 1:
            return content
        size = np.array([len(content)])
        self.broadcast(size, root)
        buffer = np.frombuffer(content, np.uint8) if self.rank == root else np.empty(size[0], np.uint8)
        self.broadcast(buffer, root)
        return content if self.rank == root else buffer.tobytes()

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
        for piece in _pieces(values):
            self._world.Allreduce(self._mpi.IN_PLACE, piece)
        return values

    def gather(self, values: np.ndarray) -> np.ndarray:
        gathered = np.empty((self.size, *values.shape), values.dtype)
        if gathered.nbytes <= MAX_MESSAGE_BYTES:
            self._world.Allgather(values, gathered)
        else:
            gathered[self.rank] = values
            for root in range(self.size):
                self.broadcast(gathered[root], root)
        return gathered

    def exchange(self, values: np.ndarray) -> np.ndarray:
        received = np.empty_like(values)
        self._world.Alltoall(values, received)
        return received

    def broadcast(self, values: np.ndarray, root: int = 0) -> None:
        for piece in _pieces(values):
            self._world.Bcast(piece, root)

    def abort(self, exit_code: int) -> None:
        self._world.Abort(exit_code)


def _pieces(values: np.ndarray) -> list[np.ndarray]:
    """Cuts a contiguous array into views that each fit one message."""
    flat, step = np.frombuffer(values.data, values.dtype), MAX_MESSAGE_BYTES // values.itemsize
    return [flat[start : start + step] for start in range(0, len(flat), step)]


@functools.cache
def connect() -> Communicator:
    """Joins the job if mpiexec or srun started several processes."""
    variable = next((name for name in _JOB_SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), None)
    if variable is None or (tasks := int(os.environ[variable])) <= 1:
        return Communicator()
    communicator = MpiCommunicator()
    if communicator.size != tasks:
        raise InputError(
            f"The launcher started {tasks} tasks ({variable}), but MPI connects {communicator.size}. "
            "Use the mpiexec of the MPI library that mpi4py loads, or choose its interface with srun --mpi. "
            f"For tasks that are meant to train apart, unset {variable}."
        )
    return communicator


def abort_job(exit_code: int) -> None:
    """Ends all ranks, if this process has joined a job."""
    if connect.cache_info().currsize:
        connect().abort(exit_code)
