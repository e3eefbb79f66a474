"""How well mine finds translations in unaligned text, and what such text gains in training.

hidden             300 pairs among 1,000 unrelated sentences a side, all unknown to the model
large              100,000 lines a side, of which a tenth are pairs. Each joins two training sentences
comparable         5,000 pairs of Multi30k, with and without half of each side of the rest as comparable text
back-translation   the same pairs, with and without that German text back-translated
"""

import functools
import random

from benchmarks.harness.data import read_lines
from benchmarks.harness.processes import measure, ours

# On so few pairs, perplexity turns long before BLEU does.
FEW_PAIRS = ("--max-updates", 900, "--optimized-metric", "accuracy")


def read_pairs(path):
    return {tuple(line.split("\t")[:2]) for line in read_lines(path)}


def accuracy(mined, true):
    right = len(mined & true)
    scores = {"precision": right / max(1, len(mined)), "recall": right / len(true)}
    return {"true pairs": len(true), "mined": len(mined), **scores, "F1": 2 * right / (len(mined) + len(true))}


@functools.cache
def miner(bench):
    """Returns a model, the pairs that it was trained on, and those that were held out."""
    pairs, count = bench.data.pairs("train", "raw"), bench.scaled(2300, least=230)
    pairs = random.Random(1).sample(pairs, len(pairs))
    run = bench.train_quick("miner", *bench.write_pairs(pairs[count:]), smoke_updates=200)
    return run.model, pairs[count:], pairs[:count]


def mine(bench, model, true, unrelated):
    """Each of the `unrelated` pairs gives a line to only one side."""
    sides = [[pair[side] for pair in true + unrelated[side::2]] for side in (0, 1)]
    chance, output = random.Random(1), bench.new_path("mined")
    text = bench.write_sides(*(chance.sample(side, len(side)) for side in sides))
    run = measure(ours("mine", "-m", model, *text, "-o", output))
    return {"lines a side": len(sides[0]), **accuracy(read_pairs(output), set(true)), **run.cells}


def hidden(bench):
    (model, _, held_out), count = miner(bench), bench.scaled(300, least=30)
    yield mine(bench, model, held_out[:count], held_out[count:])


def large(bench):
    (model, known, _), chance = miner(bench), random.Random(1)

    def joined(count):
        return [tuple(map(" ".join, zip(*chance.sample(known, 2), strict=True))) for _ in range(count)]

    for size in bench.sizes(100_000):
        yield mine(bench, model, joined(size // 10), joined(2 * (size - size // 10)))


@functools.cache
def split_corpus(bench):
    """Returns the pairs that stay parallel, the unaligned sides, and the pairs that are hidden in those."""
    chance, pairs, count = random.Random(1), bench.data.pairs("train", "raw"), bench.scaled(5000)
    chance.shuffle(pairs)
    parallel, rest = pairs[:count], pairs[count:]
    sides = [chance.sample([pair[side] for pair in rest], len(rest) // 2) for side in (0, 1)]
    sources, targets = map(set, sides)
    return parallel, sides, {pair for pair in rest if pair[0] in sources and pair[1] in targets}


def scores(bench, name, run):
    return {"text": name, "BLEU": bench.bleu(run.model, bench.options.split), "CPU seconds": run.cpu_seconds}


@functools.cache
def baseline(bench):
    run = bench.train_quick("parallel", *bench.write_pairs(split_corpus(bench)[0]), *FEW_PAIRS)
    return scores(bench, "the pairs alone", run)


def comparable(bench):
    parallel, (sources, targets), true = split_corpus(bench)
    yield baseline(bench)
    text = ["--comparable-source", bench.write("en", sources), "--comparable-target", bench.write("de", targets)]
    run = bench.train_quick("comparable", *bench.write_pairs(parallel), *text, *FEW_PAIRS)
    yield scores(bench, "with comparable text", run)
    yield accuracy(read_pairs(run.model / "mined.tsv"), true)


def back_translation(bench):
    parallel, (_, targets), _ = split_corpus(bench)
    yield baseline(bench)
    english, german = bench.data.files("val", "raw")
    backwards = [*bench.write_pairs(pair[::-1] for pair in parallel), "-vs", german, "-vt", english]
    reverse = bench.load(bench.train("reverse", *bench.quick, *backwards, *FEW_PAIRS).model)
    synthetic = bench.write_sides([f"<BT> {line}" for line in reverse.translate(targets)], targets)
    run = bench.train_quick("back-translated", *bench.write_pairs(parallel), *synthetic, "--byte-fallback", *FEW_PAIRS)
    yield scores(bench, "with back-translated text", run)


PARTS = {"hidden": hidden, "large": large, "comparable": comparable, "back-translation": back_translation}
OPTIONS = {"only": list(PARTS), "split": "test", "sizes": None, "flags": []}
SMOKE = {"sizes": [150]}
