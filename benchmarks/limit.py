"""The processor's name, and the limit that its peak rate of float32 multiply-adds sets to dense training."""

import re
import tempfile
from pathlib import Path

from harness import CORES, measure

# Twelve independent sums keep every multiply-add unit busy. The best of many short rounds leaves out other tenants.
PEAK_PROGRAM = """
#include <algorithm>
#include <chrono>
#include <cstdio>
typedef float Vec __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
int main(int count, char**) {
  double best = 0;
  Vec sums[12], factor = Vec{} + 0.5f * count;
  for (int i = 0; i < 12; ++i) sums[i] = factor * float(i);
  for (int round = 0; round < 300; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int step = 0; step < 1000000; ++step)
#pragma GCC unroll 12
      for (Vec& sum : sums) sum = sum * factor + factor;
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 1000000 * 2 * (sizeof sums / sizeof(float)) / seconds.count());
  }
  for (Vec sum : sums) factor += sum;
  std::printf("%f %f", best, factor[0]);
}
"""


def processor_field(name):
    return re.search(rf"^{name}\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"), re.MULTILINE)[1]


def has_bfloat16():
    return "avx512_bf16" in processor_field("flags").split()


def peak_flops():
    """Returns the floating-point operations per second of all cores, and prints that with the processor's name."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "peak.cc"), Path(folder, "peak")
        source.write_text(PEAK_PROGRAM, encoding="utf-8")
        measure(["c++", "-O2", "-march=native", "-mtune=generic", "-ffp-contract=fast", source, "-o", program])
        peak = float(measure([program]).output.split()[0])
    flags = [flag for flag in ("avx2", "avx512f", "avx512_bf16") if flag in processor_field("flags").split()]
    print(f"{processor_field('model name')} ({', '.join(flags)}): {CORES} cores of {peak / 1e9:.0f} GFLOP/s each")
    return CORES * peak
