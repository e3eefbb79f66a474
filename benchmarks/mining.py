"""Hides true pairs of Multi30k `raw` among unrelated sentences, and measures how well sockeye-lite-mine finds them.

Usage: python benchmarks/mining.py FOLDER [--model MODEL] [--lines N] [flags for sockeye-lite-train]

It holds 2,300 training pairs out, trains `quick` on the others in FOLDER, and hides 300 among 1,000 sentences a side.
A --model may know all training pairs, so 300 of test2016 are then hidden among the rest of it and val, 857 a side.
With --lines it mines that many lines a side, each two sentences long, of which a tenth are true pairs.
"""

import argparse
import random
from pathlib import Path

from raw_text import raw_pairs, run_command, train_quick, write_pairs, write_sides

TRUE, UNRELATED = 300, 1000


def joined(pairs, count, generator):
    """Multi30k is too small, so two of its pairs make one."""
    return [tuple(map(" ".join, zip(*generator.sample(pairs, 2), strict=True))) for _ in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--lines", type=int)
    parser.add_argument("--threads", type=int)
    args, flags = parser.parse_known_args()
    folder, threads, generator = args.folder, ["--threads", args.threads] if args.threads else [], random.Random(1)
    folder.mkdir(exist_ok=True)
    model, train = args.model, generator.sample(raw_pairs("train"), len(raw_pairs("train")))
    if model:
        test = generator.sample(raw_pairs("test2016"), 1000)
        true, others = test[:TRUE], test[TRUE:] + raw_pairs("val")
    else:
        true, others, train = train[:TRUE], train[TRUE : TRUE + 2 * UNRELATED], train[TRUE + 2 * UNRELATED :]
        model = train_quick(folder / "model", *write_pairs(folder / "train", train), *threads, *flags)
    if args.lines:
        count = args.lines // 10
        true, others = joined(train, count, generator), joined(train, 2 * (args.lines - count), generator)
    generator.shuffle(others)
    sides = [[pair[side] for pair in true + others[side::2]] for side in (0, 1)]
    text = write_sides(folder / "text", *(generator.sample(side, len(side)) for side in sides))
    run = run_command("mine", "-m", model, *text, "-o", folder / "mined.tsv", *threads)
    lines = (folder / "mined.tsv").read_text(encoding="utf-8").split("\n")[:-1]
    right = len({tuple(line.split("\t")[:2]) for line in lines} & set(true))
    print(run.output.splitlines()[-1])
    print(
        f"{len(true):,} pairs among {len(sides[0]):,} lines a side: precision {right / max(1, len(lines)):.3f}, "
        f"recall {right / len(true):.3f}, F1 {2 * right / (len(lines) + len(true)):.3f}; "
        f"{run.seconds:.0f} s, {run.cpu_seconds:.0f} s of CPU, {run.megabytes:.0f} MB"
    )


if __name__ == "__main__":
    main()
