"""Accuracy on the shared tasks of SIGMORPHON, with no flag but the data.

pronunciation   word error on the lexicons of 2021, with the development set for validation
inflection      exact matches on the small training sets of 2022, and on Navajo of 2018
segmentation    the F1 of the Czech sentences of 2022
"""

import itertools
import json
import statistics
from functools import partial

from benchmarks.harness.processes import measure, ours

# Each task's languages, seeds and metrics. The first metric is averaged.
TASKS = {
    "pronunciation": (["ice", "ita", "rum"], [1, 2, 3], ["word-error", "phone-error"]),
    "inflection": (["ara", "hun", "kor", "pol", "tur"], [13], ["exact-match", "character-error-rate"]),
    "segmentation": (["ces"], [13], ["segmentation-f1", "character-error-rate"]),
}


def run_task(task, bench):
    (languages, seeds, metrics), options, results = TASKS[task], bench.options, []
    for language, seed in itertools.product(options.languages or languages, options.seeds or seeds):
        train, val, test = (bench.data.words(task, language, split) for split in ("train", "val", options.split))
        validation = ["--validation-parallel", val] if task == "pronunciation" else []
        run, output = bench.train(language, "--parallel", train, *validation, "--seed", seed), bench.new_path("output")
        measure(ours("translate", "-m", run.model, "-i", test, "-o", output))
        references = "--lexicon" if task == "pronunciation" else "-r"
        scores = json.loads(
            measure(ours("evaluate", references, test, "-i", output, "--metrics", *metrics, "--json", "-q")).output
        )
        results.append(scores[metrics[0]])
        yield {"language": language, "seed": seed, **run.cells, **{name: scores[name] for name in metrics}}
    yield {f"mean {metrics[0]}": statistics.fmean(results)}


PARTS = {task: partial(run_task, task) for task in TASKS}
OPTIONS = {"only": list(PARTS), "languages": None, "seeds": None, "split": "test", "flags": []}
SMOKE = {"languages": ["ice"], "seeds": [1], "flags": ["--ensemble-size", "2"]}
