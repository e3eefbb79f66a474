"""The processor, and its peak rate of float32 multiply-adds, which limits all dense training."""

import functools
import os
import platform
import re
import tempfile
from pathlib import Path

from benchmarks.harness.processes import PROGRAMS, measure

CORES = len(os.sched_getaffinity(0))
_FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16", "asimddp", "sve")


def description():
    text = Path("/proc/cpuinfo").read_text(encoding="utf-8")
    name = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    features = [each for each in _FEATURES if each in text.split()]
    return {"processor": name[1] if name else platform.machine(), "features": features, "cores": CORES}


@functools.cache
def peak_flops():
    """Returns the floating-point operations per second of one core."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-mtune=generic", "-ffp-contract=fast"]
        measure(["c++", *flags, PROGRAMS / "peak.cc", "-o", Path(folder, "peak")])
        return float(measure([Path(folder, "peak")]).output.split()[0])
