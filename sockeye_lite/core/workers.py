"""Finds the cores and the memory that this process may use, and runs a thread for each context."""

import functools
import logging
import math
import os
import resource
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sockeye_lite.core import backend
from sockeye_lite.core.backend import Context, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option

logger = logging.getLogger(__name__)
T = TypeVar("T")

MAX_THREADS = 1024

_RESERVED_BYTES = 600_000_000  # address space that libraries and stacks take without using it


@dataclass(frozen=True)
class DeviceOptions(Options):
    """Devices"""

    threads: int | None = option(
        None, "Cores to use. Default: all that the process may use.", minimum=1, maximum=MAX_THREADS
    )
    kernels: str = option(
        "auto", "Our native CPU operators, or MXNet's own as the reference.", choices=("auto", "native", "reference")
    )
    use_cpu: bool = option(False, "Use the CPU even if a GPU is visible.")
    device_ids: tuple[int, ...] = option(
        (-1,),
        "One context per id; -N takes the first N GPUs. Default on the CPU: by the cores and the batch.",
        adds_up=False,
    )
    disable_device_locking: bool = option(False, "Accepted for Sockeye's sake.", inert="devices are never locked")

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(abs(number) >= MAX_THREADS for number in self.device_ids):
            raise InputError(f"--device-ids must be below {MAX_THREADS}.")

    @property
    def cores(self) -> int:
        return self.threads or min(usable_cores(), MAX_THREADS)

    def chosen(self, local_rank: int = 0) -> "DeviceOptions":
        """Returns a copy that names its devices. Ranks on one host take the visible GPUs in turn."""
        ids, counted = self.device_ids or (-1,), min(self.device_ids, default=-1) < 0
        if len(set(ids)) != len(ids) or (counted and len(ids) != 1):
            raise InputError("--device-ids takes one negative count, or ids that differ from each other.")
        gpus = 0 if self.use_cpu else backend.visible_gpus()
        if not gpus:
            if not self.use_cpu:
                logger.info("MXNet sees no GPU, so the CPU is used.")
            return replace(self, use_cpu=True)
        numbers = range(-ids[0]) if counted else ids
        if max(numbers) >= gpus:
            raise InputError(f"--device-ids asks for GPU {max(numbers)}, but only {gpus} are visible.")
        first = local_rank * len(numbers) if counted else 0
        return replace(self, device_ids=tuple((first + number) % gpus for number in numbers))

    @property
    def context_ids(self) -> Sequence[int]:
        """The id of each context, once the devices are `chosen`."""
        return range(self.cores) if min(self.device_ids, default=-1) < 0 else self.device_ids

    def contexts(self) -> list[Context]:
        devices = self.chosen()
        return list(map(mx.cpu if devices.use_cpu else mx.gpu, devices.context_ids))


def allowed_processors() -> list[int]:
    return list(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return min([len(allowed_processors()), *cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cgroup_quotas(membership: Path, root: Path) -> list[int]:
    """Returns the CPU quotas, in cores, of this process's control groups and their parents (versions 2 and 1)."""
    quotas = []
    for group in _cgroups(membership):
        old = root / "cpu" / group
        limit = _words(root / group / "cpu.max") or _words(old / "cpu.cfs_quota_us", old / "cpu.cfs_period_us")
        if len(limit) == 2 and limit[0].isdigit():
            quotas.append(math.ceil(int(limit[0]) / int(limit[1])))
    return quotas


def cgroup_memory_limits(membership: Path, root: Path) -> list[int]:
    """Returns the memory limits, in bytes, of the same groups."""
    names = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))
    limits = (_words(root / part / group / name) for group in _cgroups(membership) for part, name in names)
    return [int(limit[0]) for limit in limits if limit and limit[0].isdigit()]


def _cgroups(membership: Path) -> set[Path]:
    groups = {Path(line.split(":", 2)[-1].lstrip("/")) for line in _words(membership)}
    return {Path(), *groups, *(parent for own in groups for parent in own.parents)}


def _words(*paths: Path) -> list[str]:
    try:
        return [word for path in paths for word in path.read_text().split()]
    except OSError:
        return []


@functools.cache
def _numpy_blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(threading_layer="pthreads")


_this_thread = threading.local()


def _prepare_thread(operator_threads: int) -> None:
    _this_thread.operator_threads = operator_threads
    backend.set_operator_threads(operator_threads)
    np.seterr(all="ignore")  # overflow is caught as a whole, before weights are used or saved


class Workers:
    """A thread for each context. MXNet's own operators get all the cores if there is one context, and else one each.

    Anything between the two hangs in the OpenBLAS that MXNet bundles. The native operators have no such limit.
    """

    def __init__(self, contexts: Sequence[Context], cores: int, operator_threads: int | None = None) -> None:
        """A single context can be given fewer `operator_threads` than `cores`."""
        on_cpu = contexts[0].device_type == "cpu"
        self.cores = cores
        self.count = min(len(contexts), cores) if on_cpu else len(contexts)
        self.threads_each = operator_threads or cores if len(contexts) == 1 else 1
        if on_cpu and self.count > 1 and not backend.engine_is_synchronous():
            logger.warning("MXNet's threaded engine is running, so contexts take turns. Import sockeye_lite first.")
            self.count = 1
        if on_cpu and self.count > 1:
            backend.keep_gil_in_short_calls()
        backend.keep_freed_memory()
        self._pool = ThreadPoolExecutor(self.count, "sockeye-lite", _prepare_thread, (self.threads_each,))

    def map(
        self, task: Callable[..., T], *arguments: Iterable[Any], meanwhile: Callable[[], None] | None = None
    ) -> list[T]:
        """Runs the tasks on the workers. The caller's thread does `meanwhile` while it has to wait for them."""
        if self.count == 1 and getattr(_this_thread, "operator_threads", None) == self.threads_each:
            return list(map(task, *arguments))  # the caller is such a worker already, as in an ensemble
        results = self._pool.map(task, *arguments)
        if meanwhile:
            meanwhile()
        return list(results)

    def map_small(self, task: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Does what `map` does, for many small NumPy tasks. Each thread takes its next item by itself."""
        pending, results = iter(range(len(items))), {}

        def work(_: int) -> None:
            for place in pending:
                results[place] = task(items[place])

        with _numpy_blas().limit(limits=1):  # its own threads would spin on the cores that ours need
            self.map(work, range(self.count))
        return [results[place] for place in range(len(items))]


def memory_limit(processes: int = 1) -> tuple[int, str]:
    """Returns the most bytes that each of so many processes can have, and the words that name the limit."""
    each = f", for each of {processes} ranks," if processes > 1 else ""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // processes, f"the machine has{each}")]
    for limit in cgroup_memory_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")):
        limits.append((limit // processes, f"the container or job may use{each}"))
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append((max(0, limit - _RESERVED_BYTES), "ulimit -v leaves it"))
    return min(limits)
