"""Spoils Multi30k `raw` with six kinds of noise, and measures what sockeye-lite-clean removes and what that gains.

Usage: python benchmarks/cleaning.py FOLDER [--model MODEL] [--scale] [flags for sockeye-lite-train]

It trains `quick` on the noisy pairs, cleans them with that model, and trains `quick` on the result. Runs in FOLDER are
resumed. With --model it only cleans, with that model. With --scale it only times the rules on two sizes of corpus.
"""

import argparse
import random
from collections import Counter
from pathlib import Path

from raw_text import raw_bleu, raw_pairs, run_command, train_quick, write_pairs

SHARE = 0.05
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyzäöüß", "абцдефгхийклмнопщрстувшжызэёюч")


def truncated(pair, generator):
    """One side keeps 30 to 70% of its words."""
    side, pair = generator.randrange(2), list(pair)
    words = pair[side].split()
    pair[side] = " ".join(words[: max(1, int(len(words) * generator.uniform(0.3, 0.7)))])
    return tuple(pair)


def with_noise(pairs, generator):
    """Returns (kind, pair) for as many pairs as are given, of which 5% are of each kind of noise."""
    pairs, count = generator.sample(pairs, len(pairs)), int(SHARE * len(pairs))
    good = pairs[6 * count :]
    spoilers = {
        "misaligned": lambda pair: (pair[0], generator.choice(pairs)[1]),
        "copy": lambda pair: (pair[0], pair[0]),
        "swapped": lambda pair: pair[::-1],
        "script": lambda pair: (pair[0], pair[1].lower().translate(CYRILLIC)),
        "truncated": lambda pair: truncated(pair, generator),
        "duplicate": lambda _: generator.choice(good),
    }
    spoiled = [spoil(pair) for n, spoil in enumerate(spoilers.values()) for pair in pairs[n * count : (n + 1) * count]]
    kinds = dict(zip(spoiled, (kind for kind in spoilers for _ in range(count)), strict=True))
    kinds |= dict.fromkeys(good, "good")
    rows, seen = [], set()
    for pair in generator.sample(good + spoiled, len(pairs)):  # of equal pairs, the later ones are the noise
        rows.append(("duplicate" if pair in seen else kinds[pair], pair))
        seen.add(pair)
    return rows


def report(rows, rejects):
    lines = rejects.read_text(encoding="utf-8").split("\n")[1:-1]
    removed, total = Counter(rows[int(line.split("\t")[2]) - 1][0] for line in lines), Counter(kind for kind, _ in rows)
    for kind in sorted(total):
        print(f"{kind:12} {removed[kind]:6} of {total[kind]:6} removed ({removed[kind] / total[kind]:.1%})")
    print(f"all noise: {(removed.total() - removed['good']) / (total.total() - total['good']):.1%} removed")


def time_sizes(rows, folder):
    for copies in (2, 20):
        pairs = [(f"{n} {source}", f"{n} {target}") for n in range(copies) for _, (source, target) in rows]
        run = run_command("clean", *write_pairs(folder / "large", pairs), "-o", folder / "large.tsv")
        print(f"{len(pairs):,} pairs: {run.seconds:.1f} s, {run.cpu_seconds:.1f} s of CPU, {run.megabytes:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--noise-seed", type=int, default=1)
    parser.add_argument("--split", choices=("val", "test2016"), default="test2016")
    parser.add_argument("--threads", type=int)
    args, flags = parser.parse_known_args()
    folder, threads = args.folder, ["--threads", args.threads] if args.threads else []
    folder.mkdir(exist_ok=True)
    rows = with_noise(raw_pairs("train"), random.Random(args.noise_seed))
    if args.scale:
        return time_sizes(rows, folder)
    noisy, outputs = write_pairs(folder / "noisy", [pair for _, pair in rows]), [folder / "kept.en", folder / "kept.de"]
    model = args.model or train_quick(folder / "on-noisy", *noisy, *threads, *flags)
    for name, extra in (("The rules alone", []), ("With the model", ["-m", model, *threads])):
        run = run_command("clean", *noisy, "-o", *outputs, "--rejects", folder / "rejects.tsv", *extra)
        print(f"{name}, {run.cpu_seconds:.0f} s of CPU:")
        report(rows, folder / "rejects.tsv")
    if not args.model:
        cleaned = train_quick(folder / "on-kept", "-s", outputs[0], "-t", outputs[1], *threads, *flags)
        for each in (model, cleaned):
            print(f"BLEU on {args.split}, trained {each.name}: {raw_bleu(each, args.split, *threads):.1f}")


if __name__ == "__main__":
    main()
