"""Measures what 5,000 pairs of Multi30k `raw` gain from the other 24,000, once these are no longer parallel.

Usage: python benchmarks/comparable.py FOLDER [--method back-translation] [flags for sockeye-lite-train]

Each side of the 24,000 loses a random half of its lines, and is shuffled. `quick` is trained on the 5,000 alone, and
again with that text: as comparable text, or with its target side back-translated. Runs in FOLDER are resumed.
"""

import argparse
import random
from pathlib import Path

from harness import write_lines
from raw_text import raw_bleu, raw_pairs, run_command, train_quick, write_pairs

PARALLEL = 5000


def with_mining(folder, flags, unaligned, hidden):
    model = train_quick(
        folder / "mining", *flags, "--comparable-source", unaligned[0], "--comparable-target", unaligned[1]
    )
    mined = [tuple(line.split("\t")[:2]) for line in (model / "mined.tsv").read_text(encoding="utf-8").split("\n")[:-1]]
    print(
        f"It last mined {len(mined):,} pairs, which hold {len(hidden & set(mined)):,} of the {len(hidden):,} true ones."
    )
    return model


def with_back_translation(folder, parallel, flags, monolingual, threads):
    _, source, _, target = parallel
    reverse = train_quick(folder / "reverse", "-s", target, "-t", source, *flags, languages=("de", "en"))
    run_command("translate", "-m", reverse, "-i", monolingual, "-o", folder / "untagged.en", *threads)
    lines = (folder / "untagged.en").read_text(encoding="utf-8").split("\n")[:-1]
    tagged = write_lines(folder / "synthetic.en", [f"<BT> {line}" for line in lines])
    return train_quick(
        folder / "back-translation", *parallel, "-s", tagged, "-t", monolingual, "--byte-fallback", *flags
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--method", choices=("mining", "back-translation"), default="mining")
    parser.add_argument("--split", choices=("val", "test2016"), default="test2016")
    parser.add_argument("--threads", type=int)
    args, flags = parser.parse_known_args()
    folder, threads, generator = args.folder, ["--threads", args.threads] if args.threads else [], random.Random(1)
    folder.mkdir(exist_ok=True)
    flags += ["--optimized-metric", "accuracy", *threads]  # on so few pairs, perplexity turns long before BLEU does
    pairs = raw_pairs("train")
    generator.shuffle(pairs)
    parallel, rest = write_pairs(folder / "parallel", pairs[:PARALLEL]), pairs[PARALLEL:]
    sources, targets = (generator.sample([pair[side] for pair in rest], len(rest) // 2) for side in (0, 1))
    unaligned = write_lines(folder / "unaligned.en", sources), write_lines(folder / "unaligned.de", targets)
    alone = train_quick(folder / "alone", *parallel, *flags)
    if args.method == "mining":
        sources, targets = set(sources), set(targets)
        hidden = {pair for pair in rest if pair[0] in sources and pair[1] in targets}
        more = with_mining(folder, [*parallel, *flags], unaligned, hidden)
    else:
        more = with_back_translation(folder, parallel, flags, unaligned[1], threads)
    for model in (alone, more):
        print(f"BLEU on {args.split}, {model.name}: {raw_bleu(model, args.split, *threads):.1f}")


if __name__ == "__main__":
    main()
