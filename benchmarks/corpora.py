"""What auto reaches on real corpora within a time budget, and how well it keeps that.

kyoto         484,000 pairs, Japanese to English, with each of --budgets
marian        the same in Marian, with four times the first of them
americasnlp   8,000 pairs, Spanish to Bribri and to Wixarika, with no budget. They are scored on val
longer        Multi30k with the first of --budgets and then on to four times that, beside a run that has it all at once
punctuality   runs with a budget of a minute. In every other one, each core gets another job halfway
"""

import contextlib
import sys

import sacrebleu

from benchmarks import peers
from benchmarks.harness.data import bleu, read_lines
from benchmarks.harness.machine import CORES
from benchmarks.harness.processes import ROOT, Failure, Process, measure, ours

BUSY = "import sys, time\ntime.sleep(float(sys.argv[1]))\nwhile True: pass"
TOLERANCE = 0.07


def scores(outputs, references):
    ratio = len(" ".join(outputs).split()) / len(" ".join(references).split())
    return {
        "BLEU": bleu(outputs, references),
        "chrF": sacrebleu.corpus_chrf(outputs, [references]).score,
        "length": ratio,
    }


def unpacked(bench, *corpus):
    return [bench.write("text", read_lines(path)) for path in bench.data.corpus(*corpus)]


def our_rows(bench, train, test, *flags):
    """Trains and translates with this checkout, and with that of --against."""
    for name, checkout in {"ours": ROOT, "against": bench.options.against}.items():
        if checkout:
            model, output = bench.new_path(name), bench.new_path("output")
            more = ["--config", "auto", *flags, *bench.options.flags]
            run = measure(ours("train", "-s", train[0], "-t", train[1], *more, "-o", model, checkout=checkout))
            measure(ours("translate", "-m", model, "-i", test[0], "-o", output, checkout=checkout))
            yield {"program": name, "seconds": run.seconds, **scores(read_lines(output), read_lines(test[1]))}


def kyoto_splits(bench):
    return [unpacked(bench, "kyoto/", split, "ja", "en") for split in ("train", bench.options.split)]


def kyoto(bench):
    train, test = kyoto_splits(bench)
    for minutes in bench.options.budgets:
        yield from our_rows(bench, train, test, "--time-budget", f"{minutes * 60:g}s")


def marian(bench):
    if not (bench.peers.has("pymarian") and bench.peers.has("ctranslate2")):
        raise Failure("This part needs --peers with pymarian and ctranslate2.")
    (train, test), seconds = kyoto_splits(bench), 4 * 60 * bench.options.budgets[0]
    outputs = peers.marian_outputs(bench, train, test[0], seconds)
    yield {"program": "marian", "seconds": seconds, **scores(outputs, read_lines(test[1]))}


def americasnlp(bench):
    for language in bench.options.languages:
        train, val = (unpacked(bench, f"americasnlp/{language}-", each, "es", language) for each in ("train", "val"))
        yield from ({"language": language, **row} for row in our_rows(bench, train, val))


def longer(bench):
    first, data = 60 * bench.options.budgets[0], [*bench.data.training("tok"), *bench.data.validation("tok")]
    for name, budgets in {"continued": [first, 4 * first], "at once": [4 * first]}.items():
        model = bench.new_path("model")
        runs = [measure(ours("train", *data, "--time-budget", f"{each:g}s", "-o", model)) for each in budgets]
        yield {"run": name, "seconds": sum(each.seconds for each in runs), "BLEU": bench.bleu(model, "test", "tok")}


def punctuality(bench):
    tasks = {
        "sentences": bench.data.training("raw"),
        "words": ["--parallel", bench.data.words("pronunciation", "ice", "train")],
    }
    budget, misses = 60, []
    for number in range(bench.options.rounds):
        task, is_busy = list(tasks)[number // 2 % 2], number % 2
        with contextlib.ExitStack() as jobs:
            for _ in range(CORES * is_busy):
                jobs.enter_context(Process([sys.executable, "-c", BUSY, budget / 2]))
            run = measure(ours("train", *tasks[task], "--time-budget", f"{budget}s", "-o", bench.new_path("model")))
        misses.append(run.seconds / budget - 1)
        yield {"task": task, "machine": ("idle", "busy")[is_busy], "percent over": 100 * misses[-1]}
    yield {"runs": len(misses), f"within {TOLERANCE:.0%}": sum(abs(each) <= TOLERANCE for each in misses)}


PARTS = {each.__name__: each for each in (kyoto, marian, americasnlp, longer, punctuality)}
OPTIONS = {
    **{"only": ["kyoto"], "budgets": [20], "split": "test", "languages": ["bzd", "hch"], "rounds": 20},
    **{"against": None, "peers": None, "flags": []},
}
SMOKE = {"only": ["kyoto"], "budgets": [0.02]}
