"""How much memory this process may use."""

import os
import resource
from pathlib import Path

from sockeye_lite.core.workers import cgroup_memory_limits

_RESERVED_BYTES = 600_000_000  # address space that libraries and stacks take without using it


def memory_limit(processes: int = 1) -> tuple[int, str]:
    """Returns the most bytes that each of so many processes can have, and the words that name the limit."""
    each = f", for each of {processes} ranks," if processes > 1 else ""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // processes, f"the machine has{each}")]
    for limit in cgroup_memory_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")):
        limits.append((limit // processes, f"the container or job may use{each}"))
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append((max(0, limit - _RESERVED_BYTES), "ulimit -v leaves it"))
    return min(limits)
