"""Adapts a model of Multi30k `raw` to a program's German message catalogue, and scores both domains.

Usage: python benchmarks/adapting.py PARENT CATALOGUE.mo [--pairs N] [--replay] [flags for sockeye-lite-train]
"""

import argparse
import gettext
import random
import tempfile
from pathlib import Path

import sacrebleu
from harness import lines_of, measure, multi30k, ours, write_lines

TEST_PAIRS = 200


def catalogue_pairs(path):
    """The catalogue's one-line messages of 3 to 25 words, each once, in a fixed random order."""
    with open(path, "rb") as file:
        messages = gettext.GNUTranslations(file)._catalog
    pairs = {
        " ".join(source.split()): " ".join(target.split())
        for source, target in messages.items()
        if isinstance(source, str) and "\n" not in source.strip() and 3 <= len(source.split()) <= 25
    }
    return random.Random(0).sample(sorted(pairs.items()), len(pairs))


def bleu(model, sources, references, folder, flags):
    source, output = write_lines(folder / "input", sources), folder / "output"
    measure(ours("translate", "-m", model, "-i", source, "-o", output, *flags))
    return sacrebleu.corpus_bleu(output.read_text(encoding="utf-8").split("\n")[:-1], [references]).score


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("parent")
    parser.add_argument("catalogue")
    parser.add_argument("--pairs", type=int, default=500, help="to train on")
    parser.add_argument("--replay", action="store_true", help="replay Multi30k's training data")
    parser.add_argument("--mix", action="store_true", help="train on ten copies and every fifth pair of Multi30k")
    parser.add_argument("--split", choices=("val", "test2016"), default="val", help="choose recipes on val alone")
    parser.add_argument("--threads", type=int)
    args, flags = parser.parse_known_args()
    threads = ["--threads", args.threads] if args.threads else []
    pairs = catalogue_pairs(args.catalogue)
    test, train = pairs[:TEST_PAIRS], pairs[TEST_PAIRS : TEST_PAIRS + args.pairs]
    if args.mix:
        train = 10 * train + list(zip(*(lines_of("train", "raw", each) for each in ("en", "de")), strict=True))[::5]
    if args.replay:
        flags += ["--replay", *(multi30k("train", "raw", each) for each in ("en", "de"))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sources, targets = (write_lines(folder / side, lines) for side, lines in zip("st", zip(*train), strict=True))  # noqa: B905
        model = folder / "model"
        run = measure(
            ours("train", "--params", args.parent, "-s", sources, "-t", targets, "-o", model, *threads, *flags)
        )
        new = bleu(model, *zip(*test, strict=True), folder, threads)
        old = bleu(model, *(lines_of(args.split, "raw", each) for each in ("en", "de")), folder, threads)
    print(f"{len(train)} pairs, {run.seconds:.0f} s: BLEU {new:.1f} on the catalogue and {old:.1f} on {args.split}")
    print(run.output.splitlines()[-1])


if __name__ == "__main__":
    main()
