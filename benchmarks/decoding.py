"""Decoding beside CTranslate2 on the same weights, int8 beside float32, and start-up beside another install.

The programs take turns on the lines of test2016, after a warm-up. Each figure is the median of the rounds.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import sacrebleu
from harness import CORES, data_flags, lines_of, measure, ours, write_lines

T5, T5_PREFIX = "hf:google-t5/t5-small", "translate English to German: "
DTYPES = ("float32", "int8")


class Worker:
    """A process of decoding_worker.py."""

    def __init__(self, stack, python, program, cpu_time, **settings):
        self.program, self.dtype, self.cpu_time = program, settings["dtype"], cpu_time
        self.name = f"{program}, {self.dtype}" + ", all cores on a line" * ("threads_each" in settings)
        script = Path(__file__).with_name("decoding_worker.py")
        command = ["timeout", "3600", python, script, program, json.dumps(settings, default=str)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))

    def run(self, calls, beam, alpha):
        """Translates each list of lines in one call. Returns the seconds that all took, and the translations."""
        request = {"calls": calls, "beam": beam, "alpha": alpha, "cpu_time": self.cpu_time}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} failed."))
        return answer["seconds"], answer["outputs"]


def start_workers(stack, args, model, exported, prefix):
    """Returns our two workers and CTranslate2's two, and those that give CTranslate2 all cores for each line."""
    measure(ours("export", "-m", model, "--format", "ctranslate2", "-o", exported))
    threads = 1 if args.cpu_time else CORES

    def start(python, program, folder, **more):
        common = {"folder": folder, "threads": threads, "prefix": prefix, **more}
        return [Worker(stack, python, program, args.cpu_time, dtype=dtype, **common) for dtype in DTYPES]

    peer = (args.peers / "bin/python", "CTranslate2", exported)
    for_lines = start(*peer, threads_each=threads) if threads > 1 and not prefix else []
    return start(sys.executable, "sockeye-lite", model) + start(*peer), for_lines


def compare(title, workers, calls, beam, alpha, rounds):
    """Prints each worker's speed, and its ratio to CTranslate2's best. Returns the translations of each."""
    for worker in workers:
        worker.run([calls[0][:4]], beam, alpha)
    runs = [[worker.run(calls, beam, alpha) for worker in workers] for _ in range(rounds)]
    outputs = [lines for _, lines in runs[0]]
    speeds = [[len(lines) / seconds for seconds, lines in each] for each in zip(*runs, strict=True)]
    best = max(statistics.median(each) for worker, each in zip(workers, speeds, strict=True) if worker in workers[2:])
    print(title)
    for worker, each, lines in zip(workers, speeds, outputs, strict=True):
        speed, same = statistics.median(each), statistics.mean(map(str.__eq__, lines, outputs[0]))
        print(
            f"  {worker.name:42} {speed:7.1f} sentences/s ({min(each):.1f} to {max(each):.1f}), "
            f"{1000 / speed:.2f} ms each, {speed / best:.2f}x; {same:.1%} of lines as in the first",
            flush=True,
        )
    return outputs


def print_bleu(workers, outputs):
    references = [lines_of("test2016", "raw", "de")[: len(outputs[0])]]
    for worker, lines in zip(workers, outputs, strict=True):
        print(f"  {worker.name:42} {sacrebleu.corpus_bleu(lines, references).score:7.2f} BLEU", flush=True)


def quick(args, folder):
    lines = lines_of("test2016", "raw", "en")
    with contextlib.ExitStack() as stack:
        workers, for_lines = start_workers(stack, args, args.model, folder / "quick", "")
        print_bleu(workers, compare("quick, beam 5", workers, [lines], 5, 1.3, args.rounds))
        compare("quick, greedy", workers, [lines], 1, 1.3, args.rounds)
        singles = [[line] for line in lines[:150]]
        compare("quick, beam 5, one line at a time", workers + for_lines, singles, 5, 1.3, args.rounds)


def t5(args, folder):
    lines = lines_of("test2016", "raw", "en")[: 64 * (1 if args.cpu_time else CORES)]
    with contextlib.ExitStack() as stack:
        workers, _ = start_workers(stack, args, T5, folder / "t5", T5_PREFIX)
        compare(f"t5-small, beam 4, {len(lines)} lines", workers, [lines], 4, 1, args.rounds)


def t5_bleu(args, _):
    print("t5-small, beam 4, all lines")
    lines, threads = lines_of("test2016", "raw", "en"), 1 if args.cpu_time else CORES
    settings = {"folder": T5, "threads": threads, "prefix": T5_PREFIX}
    with contextlib.ExitStack() as stack:
        workers = [Worker(stack, sys.executable, "sockeye-lite", False, dtype=dtype, **settings) for dtype in DTYPES]
        print_bleu(workers, [worker.run([lines], 4, 1)[1] for worker in workers])


def start_up(args, folder):
    """Times whole commands that translate one line. The first round compiles Python's bytecode, as installing does."""
    model = args.model
    if args.release:  # it may not know the format of today's models, so it trains the one that both load
        model = folder / "older"
        flags = ["--config", "quick", *data_flags("raw"), "--max-updates", 200, "-o", model]
        measure([args.release / "bin/sockeye-lite-train", *flags], PYTHONPATH="")
    files = ["-m", model, "-i", write_lines(folder / "line", lines_of("test2016", "raw", "en")[:1])]
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    commands = {f"sockeye-lite, {dtype}": (ours("translate", *files, "--dtype", dtype), {}) for dtype in DTYPES}
    if args.release:
        commands["the other install"] = [args.release / "bin/sockeye-lite-translate", *files], {"PYTHONPATH": ""}
    runs = [
        [measure(command, **compiled, **variables).seconds for command, variables in commands.values()]
        for _ in range(1 + args.rounds)
    ]
    seconds = [statistics.median(each) for each in zip(*runs[1:], strict=True)]
    print("From the start of the process to its first translation and exit")
    for name, each in zip(commands, seconds, strict=True):
        print(f"  {name:42} {each:7.2f} s, {each / seconds[-1]:.2f} of the last", flush=True)


def memory(args, folder):
    for count in (10_000, 100_000):
        source = write_lines(folder / "long", (lines_of("train", "raw", "en") * 4)[:count])
        run = measure(ours("translate", "-m", args.model, "--beam-size", 1, "-i", source, "-o", os.devnull))
        print(f"Greedy search of {count:,} lines: {run.megabytes:.0f} MB", flush=True)


def main():
    parts = {part.__name__.replace("_", "-"): part for part in (quick, t5, t5_bleu, start_up, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model of the preset quick, trained on the raw form of Multi30k")
    parser.add_argument("--run", nargs="+", choices=parts, default=["quick", "t5", "start-up"])
    parser.add_argument("--peers", type=Path, help="the environment that holds CTranslate2, for quick and t5")
    parser.add_argument("--release", type=Path, help="an environment with another version, for start-up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="time one thread's work, as a busy machine needs")
    args = parser.parse_args()
    if not args.peers and {"quick", "t5"} & set(args.run):
        parser.error("quick and t5 need --peers")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.run:
            parts[name](args, Path(folder))


if __name__ == "__main__":
    main()
