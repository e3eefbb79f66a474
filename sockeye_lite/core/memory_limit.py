"""How much memory this process may use."""

import os
import resource
from pathlib import Path

from sockeye_lite.core.workers import cgroup_memory_limits


def memory_limit() -> tuple[int, str]:
    """Returns the most bytes that this process can have, and the words that name the limit in a message."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "the machine has")]
    for limit in cgroup_memory_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")):
        limits.append((limit, "the container or job may use"))
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append((limit, "ulimit -v allows"))
    return min(limits)
