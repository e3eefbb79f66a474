"""What more cores gain in training, and what --reproducible and gradient compression cost.

  threads        speed, CPU time and memory for each of --threads
  products       the same threads on matrix products alone, which is all that the machine has to give
  ranks          as many MPI ranks of one thread each
  reproducible   with and without --reproducible
  compression    two ranks with each kind of gradient compression, on a slow link if --megabits is given

The workloads are those of the benchmark training, and the programs take turns in the same way. --against adds its
checkout to threads, ranks and reproducible.
"""

import contextlib
import re
import sys

from benchmarks.harness import slow_link, workloads
from benchmarks.harness.machine import CORES
from benchmarks.harness.processes import PROGRAMS
from benchmarks.harness.turns import Program, take_turns


def compare(bench, usual_workloads, title, variants):
    """`variants` maps each value of the column `title` to its flags and its number of ranks."""
    for name in bench.options.workloads or usual_workloads:
        workload = workloads.choose(bench, name)
        programs = {
            (checkout, value): program
            for value, (flags, ranks) in variants.items()
            for checkout, program in workload.our_programs(bench, *flags, ranks=ranks).items()
        }
        results = workload.measure(bench, programs)
        for (checkout, value), result in results.items():
            ratio = result.against(results[checkout, next(iter(variants))], "this / first")
            yield {"workload": name, "program": checkout, title: value, **result.cells, **ratio}


def threads(bench):
    return compare(bench, ["tiny"], "threads", {count: (["--threads", count], 1) for count in bench.options.threads})


def ranks(bench):
    return compare(bench, ["tiny"], "ranks", {count: (["--threads", 1], count) for count in bench.options.threads})


def reproducible(bench):
    return compare(bench, ["tiny", "quick", "t5"], "reproducible", {"no": ([], 1), "yes": (["--reproducible"], 1)})


def products(bench):
    counts, updates = bench.options.threads, bench.options.updates or (1 if bench.smoke else 20)
    programs = {count: Program([sys.executable, PROGRAMS / "products.py", count]) for count in counts}
    results = take_turns(programs, 1, updates, bench.options.rounds)
    for count, result in results.items():
        yield {"threads": count, "rows/s": result.speed, **result.against(results[counts[0]], "this / first")}


def compression(bench):
    megabits = bench.options.megabits
    with slow_link.two_hosts(megabits) if megabits else contextlib.nullcontext(slow_link.on_this_host) as launch:
        for name in bench.options.workloads or ["quick"]:
            workload, programs = workloads.choose(bench, name), {}
            for kind in ["2bit"] if bench.smoke else ["none", "bf16", "2bit"]:
                flags = ["--threads", 1, "--gradient-compression-type", kind, *bench.options.flags]
                programs[kind] = Program(launch(workload.our_command(bench, *flags)))
            for kind, result in workload.measure(bench, programs).items():
                sent = int(re.search(r"Each worker sends ([\d,]+) bytes", result.output)[1].replace(",", ""))
                seconds = result.tokens_per_update / result.speed
                yield {"workload": name, "compression": kind, "bytes/update": sent, "seconds/update": seconds}


PARTS = {part.__name__: part for part in (threads, products, ranks, reproducible, compression)}
OPTIONS = {
    "only": ["threads", "products", "reproducible"],
    "threads": sorted({1, CORES}),
    **dict.fromkeys(("workloads", "against", "against_flags", "megabits", "updates")),
    "flags": [],
    "rounds": 1,
}
SMOKE = {"only": ["threads", "products", "compression"], "threads": [1, 3], "workloads": ["quick"]}
