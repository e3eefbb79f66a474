"""Speed of translating in float32 and int8, beside CTranslate2 on the same weights.

  quick      Multi30k's test set with beam 5, with greedy search, and one line at a time
  t5         its first 64 lines for each core, with t5-small and beam 4
  t5-bleu    all its lines with t5-small, for their BLEU
  start-up   a whole command that translates one line
  memory     a whole command on a long input

The programs take turns after a warm-up. Each takes and gives plain text, without text handling, in batches of 32.
"""

import contextlib
import itertools
import json
import os
import statistics

from benchmarks.harness.bench import T5_PREFIX
from benchmarks.harness.data import bleu, percent_equal
from benchmarks.harness.machine import CORES
from benchmarks.harness.processes import PROGRAMS, Process, measure, our_python, ours

DTYPES = ("float32", "int8")


@contextlib.contextmanager
def decoders(bench, model, prefix="", *, with_peers=True, for_single_lines=False):
    """Gives a running programs/decoder.py for each program and type of weights."""
    programs = {"ours": (our_python(), {"folder": model, "threads": CORES})}
    if with_peers and bench.peers.has("ctranslate2"):
        exported, python = bench.new_path("exported"), [bench.peers.python]
        measure(ours("export", "-m", model, "--format", "ctranslate2", "-o", exported))
        programs["ctranslate2"] = python, {"folder": exported, "inter_threads": CORES, "intra_threads": 1}
        if for_single_lines:
            programs["ctranslate2 with all cores on a line"] = python, {"folder": exported, "intra_threads": CORES}
    with contextlib.ExitStack() as stack:
        running = {}
        for (name, (python, settings)), dtype in itertools.product(programs.items(), DTYPES):
            settings = json.dumps({**settings, "dtype": dtype, "prefix": prefix}, default=str)
            command = [*python, PROGRAMS / "decoder.py", name.split()[0], settings]
            running[name, dtype] = stack.enter_context(Process(command))
        yield running


def compare(search, running, calls, references, rounds, *, beam, alpha):
    """Each of `calls` is a list of lines that a program gets at once."""
    for decoder in running.values():
        decoder.ask([[calls[0][:4]], beam, alpha])
    turns = [{key: decoder.ask([calls, beam, alpha]) for key, decoder in running.items()} for _ in range(rounds)]
    speeds = {key: len(references) / statistics.median(turn[key][0] for turn in turns) for key in running}
    fastest_peer = max((speed for (name, _), speed in speeds.items() if name != "ours"), default=None)
    for (name, dtype), (_, outputs) in turns[0].items():
        yield {
            **{"search": search, "program": name, "dtype": dtype, "sentences/s": speeds[name, dtype]},
            **({"this / fastest peer": speeds[name, dtype] / fastest_peer} if fastest_peer else {}),
            "% as the first": percent_equal(outputs, turns[0]["ours", "float32"][1]),
            "BLEU": bleu(outputs, references),
        }


def quick(bench):
    (lines, references), rounds, few = bench.data.sides("test", "raw"), bench.options.rounds, bench.scaled(150)
    with decoders(bench, bench.model) as running:
        yield from compare("beam 5", running, [lines], references, rounds, beam=5, alpha=1.3)
        yield from compare("greedy", running, [lines], references, rounds, beam=1, alpha=1.3)
    with decoders(bench, bench.model, for_single_lines=True) as running:
        singles = [[line] for line in lines[:few]]
        yield from compare("beam 5, line by line", running, singles, references[:few], rounds, beam=5, alpha=1.3)


def t5(bench):
    lines, references = (side[: 64 * CORES] for side in bench.data.sides("test", "raw"))
    with decoders(bench, bench.t5, T5_PREFIX) as running:
        yield from compare("beam 4", running, [lines], references, bench.options.rounds, beam=4, alpha=1)


def t5_bleu(bench):
    lines, references = bench.data.sides("test", "raw")
    with decoders(bench, bench.t5, T5_PREFIX, with_peers=False) as running:
        yield from compare("beam 4", running, [lines], references, 1, beam=4, alpha=1)


def start_up(bench):
    line = bench.write("line", bench.data.sides("test", "raw")[0][:1])
    for dtype in DTYPES:
        command = [
            "env",
            "PYTHONDONTWRITEBYTECODE=",
            *ours("translate", "-m", bench.model, "-i", line, "--dtype", dtype),
        ]
        # The first run compiles Python's bytecode, as installing does.
        _, *seconds = (measure(command).seconds for _ in range(1 + bench.options.rounds))
        yield {"dtype": dtype, "seconds": statistics.median(seconds)}


def memory(bench):
    lines = bench.data.sides("train", "raw")[0]
    for count in bench.sizes(10_000, 100_000):
        source = bench.write("lines", itertools.islice(itertools.cycle(lines), count))
        run = measure(ours("translate", "-m", bench.model, "--beam-size", 1, "-i", source, "-o", os.devnull))
        yield {"lines": count, **run.cells}


PARTS = {"quick": quick, "t5": t5, "t5-bleu": t5_bleu, "start-up": start_up, "memory": memory}
OPTIONS = {"only": ["quick", "t5", "start-up"], "peers": None, "model": None, "sizes": None, "rounds": 3}
SMOKE = {"only": list(PARTS), "sizes": [50], "rounds": 1}
