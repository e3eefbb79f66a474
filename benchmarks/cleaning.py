"""Spoils Multi30k with six kinds of noise, and measures what clean removes and what that gains.

noise   trains quick on the noisy pairs, cleans them with that model, and trains quick on the result
large   the time and memory of the rules alone, on copies of the noisy pairs
"""

import csv
import itertools
import random
from collections import Counter

from benchmarks.harness.processes import measure, ours

SHARE = 0.05  # of each kind of noise
RECIPE = ("--max-updates", 800)
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyzäöüß", "абцдефгхийклмнопщрстувшжызэёюч")


def truncated(pair, chance):
    """One side keeps 30 to 70% of its words."""
    side, pair = chance.randrange(2), list(pair)
    words = pair[side].split()
    pair[side] = " ".join(words[: max(1, int(len(words) * chance.uniform(0.3, 0.7)))])
    return tuple(pair)


def with_noise(pairs):
    """Returns as many pairs as it is given, and the kind of each: `good`, or one of noise."""
    chance, count = random.Random(1), int(SHARE * len(pairs))
    pairs = chance.sample(pairs, len(pairs))
    good = pairs[6 * count :]
    spoilers = {
        "misaligned": lambda pair: (pair[0], chance.choice(pairs)[1]),
        "copy": lambda pair: (pair[0], pair[0]),
        "swapped": lambda pair: pair[::-1],
        "script": lambda pair: (pair[0], pair[1].lower().translate(CYRILLIC)),
        "truncated": lambda pair: truncated(pair, chance),
        "duplicate": lambda _: chance.choice(good),
    }
    spoiled = [spoil(pair) for n, spoil in enumerate(spoilers.values()) for pair in pairs[n * count : (n + 1) * count]]
    unseen = dict(zip(spoiled, (kind for kind in spoilers for _ in range(count)), strict=True))
    unseen |= dict.fromkeys(good, "good")
    noisy = chance.sample(good + spoiled, len(pairs))
    return noisy, [unseen.pop(pair, "duplicate") for pair in noisy]  # of equal pairs, the later ones are the noise


def count_kinds(kinds):
    counts = Counter(kinds)
    return {**dict(sorted(counts.items())), "all noise": counts.total() - counts["good"]}


def clean(bench, text, kinds, *flags):
    """Returns the flags that name the kept pairs, how many of each kind were removed, and the CPU time."""
    source, target, rejects = map(bench.new_path, ("kept-source", "kept-target", "rejects"))
    run = measure(ours("clean", *text, "-o", source, target, "--rejects", rejects, *flags))
    with rejects.open(encoding="utf-8", newline="") as file:
        removed = count_kinds(kinds[int(row["line"]) - 1] for row in csv.DictReader(file, dialect="excel-tab"))
    return ["-s", source, "-t", target], removed, run.cpu_seconds


def noise(bench):
    pairs, kinds = with_noise(bench.data.pairs("train", "raw"))
    text = bench.write_pairs(pairs)
    model = bench.train_quick(
        "on-noisy", *text, *RECIPE, smoke_updates=200
    ).model  # clean refuses a model that knows nothing
    _, by_rules, _ = clean(bench, text, kinds)
    kept, by_model, seconds = clean(bench, text, kinds, "-m", model)
    for kind, count in count_kinds(kinds).items():
        rules, both = (100 * removed.get(kind, 0) / count for removed in (by_rules, by_model))
        yield {"kind": kind, "pairs": count, "% removed by the rules": rules, "% removed with -m": both}
    yield {"CPU seconds of cleaning with -m": seconds}
    for name, each in {"noisy": model, "cleaned": bench.train_quick("on-cleaned", *kept, *RECIPE).model}.items():
        yield {"trained on": name, "BLEU": bench.bleu(each, bench.options.split)}


def large(bench):
    pairs, _ = with_noise(bench.data.pairs("train", "raw"))
    for size in bench.sizes(58_000, 580_000):
        # Its number keeps a copy from being a duplicate.
        copies = ((f"{number} {one}", f"{number} {other}") for number in itertools.count() for one, other in pairs)
        run = measure(ours("clean", *bench.write_pairs(itertools.islice(copies, size)), "-o", bench.new_path("kept")))
        yield {"pairs": size, **run.cells}


PARTS = {"noise": noise, "large": large}
OPTIONS = {"only": list(PARTS), "split": "test", "sizes": None, "flags": []}
SMOKE = {"sizes": [1000]}
