"""Kills real training processes at random moments, and compares each finished run with an unbroken twin.

A reproducible run restarts on a random layout. Between the kills, writes fail and the newest state is damaged.
"""

import argparse
import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness import CORES, measure, ours, write_lines

from sockeye_lite.ops.native import INSTRUCTION_SET_VARIABLE, supported_instruction_sets

# Short updates, a checkpoint every five and a state every other, so that many kills land inside a save.
SAVES = "--checkpoint-interval 5 --save-interval 0.03 --keep-last-params 2 --validation-split 20"
RUN = f"""{SAVES} --batch-size 128 --initial-learning-rate 0.01 --learning-rate-warmup 20 --ema-decay 0.9
    --learning-rate-reduce-num-not-improved 2 --max-num-checkpoint-not-improved -1 --max-updates 100
    --decode-and-evaluate 0"""
SMALL = f"{RUN} --num-layers 1 --transformer-model-size 32 --transformer-feed-forward-num-hidden 48"
IMPORTED = f"{RUN} --params {Path(__file__).parents[1] / 'tests/fixtures/pretrained/t5'}"
TIMINGS = ("time-elapsed", "target-tokens-per-second")


class Layout(NamedTuple):
    flags: str
    ranks: int = 1
    instruction_set: str | None = None


class Scenario(NamedTuple):
    flags: str
    layout: Layout | None = None  # None: it is reproducible, and changes its layout
    calls_blas: bool = False  # then it keeps its instruction set


LAYOUTS = {  # with their weights: a job of several ranks takes longer to start
    Layout("--threads 1"): 5,
    Layout("--threads 2"): 5,
    Layout("--threads 2 --device-ids 0"): 3,
    Layout("--threads 2 --device-ids 0 1 2"): 4,
    Layout("--threads 1", ranks=2): 2,
    Layout("--threads 1", ranks=3): 1,
}
SCENARIOS = {
    "four shards": Scenario(f"{SMALL} --batch-size 2048 --no-bucketing --decode-and-evaluate 5"),
    "rnn": Scenario(f"{RUN} --encoder rnn --decoder rnn --num-layers 1 --rnn-num-hidden 32 --num-embed 32"),
    "cnn, muon": Scenario(
        f"{RUN} --encoder cnn --decoder cnn --num-layers 1 --cnn-num-hidden 32 --num-embed 32 --optimizer muon"
    ),
    "bfloat16": Scenario(f"{SMALL} --dtype bfloat16"),
    "compression": Scenario(f"{SMALL} --batch-size 2048 --no-bucketing --gradient-compression-type 2bit"),
    "imported, sampled softmax": Scenario(f"{IMPORTED} --softmax-samples 1"),
    "lora": Scenario(f"{IMPORTED} --lora-rank 2"),
    "auto, ensemble": Scenario(f"{SAVES} --config auto --ensemble-size 2 --max-updates 80"),
    "auto, budget": Scenario(f"{SAVES} --config auto --time-budget 8s"),
    "copy": Scenario(f"{SMALL} --copy --coverage-loss 0.1", calls_blas=True),
    "comparable": Scenario(f"{SMALL} --comparable-source SOURCE --comparable-target TARGET", calls_blas=True),
    "reference": Scenario(f"{SMALL} --kernels reference", calls_blas=True),
    "plain, two contexts": Scenario(SMALL, Layout("--threads 2")),
    "plain, two ranks": Scenario(f"{SMALL} --gradient-compression-type 2bit", Layout("--threads 1", ranks=2)),
}


def result_of(folder):
    files = {path.name: path.read_bytes() for path in [*folder.glob("params.*"), folder / "training_state/params"]}
    return files, [cell for cell in (folder / "metrics").read_text().split() if not cell.startswith(TIMINGS)]


def workers_of(process_id):
    """The process itself, or the ranks that it has launched."""
    children = Path(f"/proc/{process_id}/task/{process_id}/children").read_text().split()
    return [worker for child in children for worker in workers_of(int(child))] or [process_id]


class Soak:
    """The runs of one scenario."""

    def __init__(self, name, root, seed):
        self.name, self.scenario, self.counts = name, SCENARIOS[name], Counter()
        self.chance, self.root = random.Random(f"{seed} {name}"), Path(tempfile.mkdtemp(dir=root))
        words = [self.chance.choices("abcdefghij", k=self.chance.randint(2, 8)) for _ in range(800)]
        sides = [" ".join(each) for each in words], [" ".join(reversed(each)) for each in words]
        table = write_lines(self.root / "pairs", list(map("\t".join, zip(*sides, strict=True)))[:700])
        files = {
            key: write_lines(self.root / key, side[700:]) for key, side in zip(("SOURCE", "TARGET"), sides, strict=True)
        }
        self.flags = ["--parallel", table, *(files.get(word, word) for word in self.scenario.flags.split())]
        self.flags += [] if self.scenario.layout else ["--reproducible"]

    def random_layout(self):
        (layout,) = self.chance.choices(list(LAYOUTS), list(LAYOUTS.values()))
        alike = [name for name in supported_instruction_sets() if name != "portable"]
        if len(alike) > 1 and not self.scenario.calls_blas:
            layout = layout._replace(instruction_set=self.chance.choice(alike))
        return self.scenario.layout or layout

    def command(self, flags, folder, layout):
        """Returns it with its environment variables."""
        command = ours("train", *flags, *layout.flags.split(), "-o", folder, ranks=layout.ranks)
        return list(map(str, command)), {
            INSTRUCTION_SET_VARIABLE: layout.instruction_set
        } if layout.instruction_set else {}

    def finish(self, flags, folder, layout):
        command, variables = self.command(flags, folder, layout)
        measure(command, timeout=600, **variables)
        return result_of(folder)

    def interrupt(self, folder):
        """Starts the command and ends it. Returns False if it had finished by then."""
        layout, chance = self.random_layout(), self.chance
        command, variables = self.command(self.flags, folder, layout)
        event = (
            "failed writes" if layout.ranks == 1 and chance.random() < 0.08 else chance.choice(["SIGKILL", "SIGTERM"])
        )
        with subprocess.Popen(
            command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, env=os.environ | variables
        ) as process:
            if event != "failed writes" and layout.ranks == 1 and chance.random() < 0.1:  # while it starts
                time.sleep(chance.uniform(0, 2))
            else:
                next((line for line in process.stderr if line.startswith(("Contexts:", "The ensemble has"))), None)
                time.sleep(chance.uniform(0, 0.6))
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has finished
                victim = chance.choice(workers_of(process.pid))
                if event == "failed writes":  # they stop halfway through a file, as on a full disk
                    resource.prlimit(victim, resource.RLIMIT_FSIZE, (chance.randrange(10_000),) * 2)
                else:
                    os.kill(victim, getattr(signal, event))
            log = process.communicate(timeout=600)[1]
        refused_write = event == "failed writes" and process.returncode == 1 and "File too large" in log
        if "Traceback" in log or (": error: " in log and not refused_write):
            sys.exit(f"{self.name}: {' '.join(command)} failed after {event}:\n{log}")
        if "Finished: " in log or "Already finished: " in log:
            return False
        self.counts.update([event, f"on {layout.ranks} rank(s)"])
        return True

    def damage_newest_state(self, folder):
        """Changes a byte of one of its files, or cuts that short, if an older state is there to fall back on."""
        if sorted(path.name for path in folder.glob("training_state*")) != [
            "training_state",
            "training_state.previous",
        ]:
            return
        path = self.chance.choice(sorted(each for each in (folder / "training_state").iterdir() if each.stat().st_size))
        content = bytearray(path.read_bytes())
        content[(place := self.chance.randrange(len(content)))] ^= 0xFF
        path.write_bytes(content[: self.chance.choice([place, None])])
        self.counts["damaged states"] += 1

    def run(self, kills):
        def has_kills_left():
            return self.counts["SIGKILL"] + self.counts["SIGTERM"] < kills

        twin, plain = None, self.scenario.layout or Layout("--threads 1")
        while has_kills_left():
            folder = self.root / f"run {self.counts['runs']}"
            while has_kills_left() and self.interrupt(folder):
                if self.chance.random() < 0.08:
                    self.damage_newest_state(folder)
            result = self.finish(self.flags, folder, self.random_layout())
            if "--time-budget" in self.flags:  # each run has timed the machine for itself
                twin = self.finish(["--config", folder / "args.yaml"], Path(f"{folder} twin"), plain)
            twin = twin or self.finish(self.flags, self.root / "twin", plain)
            self.counts.update(runs=1, divergences=result != twin)
        print(f"{self.name}: {dict(sorted(self.counts.items()))}", flush=True)
        return self.counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="at least; the scenarios share them evenly")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--run", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), metavar="SCENARIO")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the runs")
    args, totals = parser.parse_args(), Counter()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(CORES) as pool:
        soaks = [Soak(name, args.keep or root, args.seed) for name in args.run]
        for counts in pool.map(lambda soak: soak.run(args.kills / len(soaks)), soaks):
            totals.update(counts)
    print(f"In all: {dict(sorted(totals.items()))}")
    return bool(totals["divergences"])


if __name__ == "__main__":
    sys.exit(main())
