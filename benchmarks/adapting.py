"""Adapts a model of Multi30k to 500 messages of a program (default: git), and scores both domains.

parent    the model as it is
adapt     --config adapt
replay    the same, with --replay of the parent's training data
by-hand   150 updates of quick
mix       250 such updates, on ten copies of the new pairs and every fifth old pair
"""

import random

from benchmarks.harness.data import bleu, read_catalogue

BY_HAND = ("--extend-vocab", "--batch-size", 1024, "--initial-learning-rate", 0.003)


def messages(bench):
    """Returns pairs to train on and to test on: one-line messages of 3 to 25 words."""
    pairs = {
        " ".join(source.split()): " ".join(target.split())
        for path in bench.options.catalogues or [bench.data.catalogues / "git.mo"]
        for source, target in read_catalogue(path).items()
        if "\n" not in source.strip() and 3 <= len(source.split()) <= 25
    }
    shuffled, held_out = random.Random(0).sample(sorted(pairs.items()), len(pairs)), bench.scaled(200)
    return shuffled[held_out:][: bench.scaled(500, least=30)], shuffled[:held_out]


def scores(bench, model):
    sources, references = zip(*messages(bench)[1], strict=True)
    new, old = bleu(bench.load(model).translate(sources), references), bench.bleu(model, bench.options.split)
    return {"BLEU on the messages": new, "BLEU on Multi30k": old}


def fine_tune(bench, pairs, *flags):
    run = bench.train("adapted", "--params", bench.model, *bench.write_pairs(pairs), *flags)
    yield {**scores(bench, run.model), "pairs": len(pairs), **run.cells}


def parent(bench):
    yield scores(bench, bench.model)


def adapt(bench):
    return fine_tune(bench, messages(bench)[0], "--config", "adapt")


def replay(bench):
    return fine_tune(bench, messages(bench)[0], "--config", "adapt", "--replay", *bench.data.files("train", "raw"))


def by_hand(bench):
    return fine_tune(bench, messages(bench)[0], *bench.quick, *BY_HAND, "--max-updates", 150)


def mix(bench):
    pairs = 10 * messages(bench)[0] + bench.data.pairs("train", "raw")[::5]
    return fine_tune(bench, pairs, *bench.quick, *BY_HAND, "--max-updates", 250)


PARTS = {"parent": parent, "adapt": adapt, "replay": replay, "by-hand": by_hand, "mix": mix}
OPTIONS = {"only": list(PARTS), "model": None, "catalogues": None, "split": "test", "flags": []}
SMOKE = {"only": ["parent", "replay", "mix"]}
