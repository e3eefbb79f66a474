"""Accuracy on pronunciation lexicons, and what --copy gains.

lexicons      the word error of auto on the lexicons of SIGMORPHON 2021
inflection    a small model with and without --copy, on invented inflections of English words
correction    the same, on English sentences into which a program has put errors
translation   the same, on Multi30k
"""

import itertools
import json
import random
import re
import statistics

from benchmarks.harness.data import bleu, percent_equal
from benchmarks.harness.processes import measure, ours

SMALL = """--config quick --transformer-model-size 64 --transformer-feed-forward-num-hidden 128 --num-layers 2
    --validation-split 10 --checkpoint-interval 1000000 --threads 1"""
FOR_SENTENCES = "--batch-size 1024 --max-updates 500"
FOR_WORDS = """--subwords char --batch-size 400 --max-updates 600 --word-dropout 0 --dropout 0.2
    --decode-length-penalty-alpha 1"""
CONFUSED = {"a": "the", "the": "a", "in": "on", "on": "at", "at": "in", "is": "are", "are": "is", "of": "for"}
UMLAUTS = {"a": "ä", "o": "ö", "u": "ü"}


def lexicons(bench):
    options, errors = bench.options, []
    for language, seed in itertools.product(options.languages, options.seeds):
        train, val, test = (bench.data.lexicon(language, split) for split in ("train", "val", options.split))
        data, output = ["--parallel", train, "--validation-parallel", val], bench.new_path("output")
        run = bench.train(language, "--config", "auto", *data, "--seed", seed)
        measure(ours("translate", "-m", run.model, "-i", test, "--input-column", 1, "-o", output))
        scores = json.loads(measure(ours("evaluate", "--lexicon", test, "-i", output, "--json", "-q")).output)
        errors.append(scores["word-error"])
        yield {
            "language": language,
            "seed": seed,
            **run.cells,
            "word error": errors[-1],
            "phone error": scores["phone-error"],
        }
    yield {"mean word error": statistics.fmean(errors)}


def with_and_without_copying(bench, train, test, sizes, recipe):
    sources, references = zip(*test[:500], strict=True)
    for size, copy in itertools.product(sizes, ("no", "yes")):
        run = bench.train("model", *bench.write_pairs(train[:size]), *f"{SMALL} {recipe} --copy {copy}".split())
        outputs = bench.load(run.model).translate(sources)
        scores = {"% right": percent_equal(outputs, references), "BLEU": bleu(outputs, references, "tok")}
        yield {"pairs": size, "copy": copy, **scores, "CPU seconds": run.cpu_seconds}


def inflected(lemma, tag):
    """An invented morphology: suffixes with vowel harmony, a circumfix, and an umlaut in the stem."""
    vowel = "a" if re.search("[aou][^aeiou]*$", lemma) else "e"
    return {
        "P": f"{lemma}l{vowel}r",
        "D": f"{lemma}{'t' if lemma[-1] in 'ptksh' else 'd'}{vowel}",
        "T": f"ge{lemma.rstrip('e')}t",
        "C": re.sub("[aou](?=[^aeiou]*$)", lambda found: UMLAUTS[found[0]], lemma) + "er",
    }[tag]


def inflection(bench):
    chance, lines = random.Random(0), bench.data.sides("train", "tok")[0]
    lemmas = sorted({word for line in lines for word in line.split() if word.isalpha()})
    chance.shuffle(lemmas)
    tagged = [(lemma, chance.choice("PDTC")) for lemma in lemmas]
    pairs, held_out = [(tag + lemma, inflected(lemma, tag)) for lemma, tag in tagged], bench.scaled(500)
    return with_and_without_copying(bench, pairs[held_out:], pairs[:held_out], bench.sizes(100, 1000), FOR_WORDS)


def with_errors(lines):
    """Returns each line with errors and without. Some function words are confused or dropped, and so are endings."""
    chance = random.Random(0)

    def spoiled(word):
        draw = chance.random()
        if draw >= 0.15:
            return [word]
        return [CONFUSED[word]] * (draw < 0.1) if word in CONFUSED else [re.sub("(?<=...)(ing|s)$", "", word)]

    return [(" ".join(each for word in line.split() for each in spoiled(word)), line) for line in lines]


def correction(bench):
    train, test = (with_errors(bench.data.sides(split, "tok")[0]) for split in ("train", "val"))
    yield from with_and_without_copying(bench, train, test, bench.sizes(3000), FOR_SENTENCES)
    yield {"BLEU of the uncorrected input": bleu(*zip(*test[:500], strict=True), "tok")}


def translation(bench):
    train, test = (bench.data.pairs(split, "tok") for split in ("train", "val"))
    return with_and_without_copying(bench, train, test, bench.sizes(3000), FOR_SENTENCES)


PARTS = {part.__name__: part for part in (lexicons, inflection, correction, translation)}
OPTIONS = {
    **{"only": list(PARTS), "languages": ["ice", "ita", "rum"], "seeds": [1, 2, 3]},
    **{"split": "test", "sizes": None, "flags": []},
}
SMOKE = {"only": ["lexicons", "inflection"], "languages": ["ice"], "seeds": [1], "sizes": [60]}
