"""Refuses a model that cannot fit, before any of it is allocated."""

import os
import resource
from pathlib import Path

from sockeye_lite.core.backend import MAX_ARRAY_SIZE
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.workers import cgroup_memory_limits
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.weight_update import OptimizerOptions

_FLOAT_BYTES = 4
_SMALLER_MODEL = (
    "Lower --num-layers, the widths (such as --transformer-model-size and --transformer-feed-forward-num-hidden) "
    "or the vocabulary (--num-words, --subwords)."
)


def require_room(weights: Layout, trained: Layout, contexts: int, optimizer: OptimizerOptions) -> None:
    """Refuses more weights than MXNet or the memory can hold. `trained` are those that are not frozen."""
    if weights.size > MAX_ARRAY_SIZE:
        raise InputError(
            f"The model has {weights.size:,} weights, and MXNet's limit is {MAX_ARRAY_SIZE:,}. {_SMALLER_MODEL}"
        )
    needed, (limit, source) = least_bytes(weights, trained, contexts, optimizer), memory_limit()
    if needed > limit:
        fewer = " Each context holds a gradient, so a lower --threads helps too." if contexts > 1 else ""
        raise InputError(
            f"Training this model takes at least {needed / 1e9:.1f} GB, but {source} {limit / 1e9:.1f} GB. "
            f"{_SMALLER_MODEL}{fewer}"
        )


def least_bytes(weights: Layout, trained: Layout, contexts: int, optimizer: OptimizerOptions) -> int:
    """Returns a lower bound on the host's memory: the weights, each context's gradient and the optimizer's state."""
    copies = contexts + len(OPTIMIZERS[optimizer.optimizer].slots) + bool(optimizer.ema_decay)
    return _FLOAT_BYTES * (weights.size + copies * trained.size)


def memory_limit() -> tuple[int, str]:
    """Returns the most bytes that this process can have, and the words that name the limit in a message."""
    limits = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "the machine has")]
    for limit in cgroup_memory_limits(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")):
        limits.append((limit, "the container or job may use"))
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append((limit, "ulimit -v allows"))
    return min(limits)
