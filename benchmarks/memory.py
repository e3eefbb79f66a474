"""What a translation memory gains and costs.

matches     t5-small on FileZilla's strings: alone, with matches of 85% pasted in, and with the memory. It is measured
            untuned, and then fine-tuned on the memory. --tuned names a folder in which that has been done
unrelated   quick on Multi30k, with the strings of other programs as its memory, and with ten times as many
"""

import random
import statistics
import time

import sacrebleu
from rapidfuzz import fuzz, process

from benchmarks.harness.bench import T5_PREFIX
from benchmarks.harness.data import bleu, percent_equal, read_pairs
from benchmarks.harness.processes import measure, ours


def chrf(outputs, references):
    return sacrebleu.corpus_chrf(outputs, [references]).score


def matches(bench):
    train, corrections, test = map(bench.data.strings, ("train", "corrections", "test"))
    (sources, references), approved = zip(*read_pairs(test), strict=True), dict(read_pairs(train))
    prefix = ["--source-prefix", T5_PREFIX]
    tuned = bench.options.tuned or bench.train("tuned", "--params", bench.t5, *prefix, "--parallel", train).model
    short = {"max_output_length": 5} if bench.smoke else {}
    for name, path in (("untuned", bench.t5), ("tuned", tuned)):
        alone = bench.load(path, source_prefix=T5_PREFIX, **short).translator.translate_nbest(sources)
        nearest = (process.extractOne(each, list(approved), scorer=fuzz.ratio, score_cutoff=85) for each in sources)
        pasted = [approved[match[0]] if match else best.text for match, (best,) in zip(nearest, alone, strict=True)]
        model = bench.load(path, source_prefix=T5_PREFIX, memory=train, **short)
        guided = model.translator.translate_nbest(sources)
        for source, target in read_pairs(corrections):
            model.learn(source, target)
        known = approved | dict(read_pairs(corrections))
        yield {
            "model": name,
            "chrF alone": chrf([best.text for (best,) in alone], references),
            "pasted": chrf(pasted, references),
            "with the memory": chrf([best.text for (best,) in guided], references),
            "% of approved strings back": percent_equal(model.translate(list(known)), list(known.values())),
        }
    if model.translator.is_calibrated:
        yield from quarters("alone", alone, references)
        yield from quarters("with the memory", guided, references)


def quarters(name, results, references):
    """Sorts the outputs by their confidence, and compares that with their mean chrF."""
    rows = sorted(
        (100 * best.confidence, sacrebleu.sentence_chrf(best.text, [reference]).score)
        for (best,), reference in zip(results, references, strict=True)
    )
    for number in range(4):
        stated, true = map(
            statistics.fmean, zip(*rows[number * len(rows) // 4 : (number + 1) * len(rows) // 4], strict=True)
        )
        yield {"tuned": name, "quarter": number + 1, "stated chrF": stated, "true chrF": true}


def unrelated(bench):
    sources, references = bench.data.sides("test", "raw")
    files, chance = bench.data.other_strings(), random.Random(1)
    pairs = [pair for path in files for pair in read_pairs(path)]
    # Each further copy has one word more, so that its sources are new but have the same words.
    words = [source.split()[0] for source, _ in pairs]
    larger = bench.write("larger", (f"{a} {chance.choice(words)}\t{b}" for a, b in pairs * 9))
    models = {0: bench.load(bench.model), 1: bench.load(bench.model, memory=files)}
    models[10] = bench.load(bench.model, memory=[*files, larger])
    seconds, outputs = {size: [] for size in models}, {}
    for size in [*models] * bench.options.rounds:
        started = time.perf_counter()
        outputs[size] = models[size].translate(sources)
        seconds[size].append(time.perf_counter() - started)
    line = bench.write("line", sources[:1])
    for size, memory in zip(models, ([], ["--memory", *files], ["--memory", *files, larger]), strict=True):
        started = time.perf_counter()
        for pair in pairs[:100]:
            models[size].learn(*pair)
        yield {
            "pairs": size * len(pairs),
            "ms to learn": 1000 * (time.perf_counter() - started) / len(pairs[:100]),
            "BLEU": bleu(outputs[size], references),
            "lines/s": len(sources) / statistics.median(seconds[size]),
            "seconds for one line": measure(ours("translate", "-m", bench.model, "-i", line, *memory)).seconds,
        }


PARTS = {part.__name__: part for part in (matches, unrelated)}
OPTIONS = {"only": list(PARTS), "model": None, "tuned": None, "rounds": 3, "flags": []}
SMOKE = {"rounds": 1}
