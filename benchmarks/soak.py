"""Kills real training processes at random moments, and compares each finished run with an unbroken one."""

import argparse
import itertools
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import measure, ours, write_lines

# Short updates, a checkpoint every five and a state every other, so that many kills land inside a save.
RECIPE = """--num-layers 1 --transformer-model-size 32 --transformer-feed-forward-num-hidden 48 --batch-size 128
    --initial-learning-rate 0.02 --learning-rate-warmup 20 --learning-rate-reduce-num-not-improved 2 --ema-decay 0.9
    --max-num-checkpoint-not-improved -1 --max-updates 150 --checkpoint-interval 5 --save-interval 0.03
    --decode-and-evaluate 0 --keep-last-params 2 --validation-split 20"""
TIMINGS = ("time-elapsed", "target-tokens-per-second")


def result_of(folder):
    files = {path.name: path.read_bytes() for path in [*folder.glob("params.*"), folder / "training_state/params"]}
    return files, [cell for cell in (folder / "metrics").read_text().split() if not cell.startswith(TIMINGS)]


def run_and_kill(command, number, chance):
    """The exit code. One kill in ten comes while the process starts, and the others once it has a model."""
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as process:
        if chance.random() < 0.1:
            time.sleep(chance.uniform(0, 2))
        else:
            next((line for line in process.stderr if line.startswith("Contexts:")), None)
            time.sleep(chance.uniform(0, 0.5))
        process.send_signal(number)
        log = process.communicate(timeout=300)[1]
    if process.returncode not in (0, -number, 128 + signal.SIGTERM):
        sys.exit(f"Exit code {process.returncode}:\n{log}")
    return process.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    chance, layouts = random.Random(args.seed), list(itertools.product((1, 2), ("native", "reference")))
    words = [chance.choices("abcdefghij", k=chance.randint(2, 8)) for _ in range(500)]
    totals = Counter()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        table = write_lines(root / "pairs", [f"{' '.join(each)}\t{' '.join(reversed(each))}" for each in words])
        for contexts, kernels in layouts:
            train = ours(
                "train", *RECIPE.split(), "--parallel", table, "--threads", contexts, "--kernels", kernels, "-o"
            )
            measure([*train, unbroken := root / f"{contexts}-{kernels}"])
            counts = Counter()
            while counts["SIGKILL"] + counts["SIGTERM"] < args.kills / len(layouts):
                folder = root / f"{unbroken.name}-{counts['runs']}"
                while counts["SIGKILL"] + counts["SIGTERM"] < args.kills / len(layouts):
                    number = chance.choice([signal.SIGKILL, signal.SIGTERM])
                    if run_and_kill([*train, folder], number, chance) == 0:
                        break
                    counts[number.name] += 1
                measure([*train, folder])
                counts.update(runs=1, divergences=result_of(folder) != result_of(unbroken))
            print(f"{contexts} context(s), {kernels}: {dict(counts)}", flush=True)
            totals.update(counts)
    print(f"In all: {dict(totals)}")
    return bool(totals["divergences"])


if __name__ == "__main__":
    sys.exit(main())
