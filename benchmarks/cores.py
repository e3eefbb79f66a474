"""All cores against one, on `tiny`. Two models take turns update by update, so a machine's drift slows both alike.

Between them, the same cores run evenly split matrix products. What those gain is all that the machine has to give.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl
from harness import CORES, multi30k

from sockeye_lite.config.layers import Layers
from sockeye_lite.config.plan import Plan
from sockeye_lite.data_io import ParallelSampleIter, read_corpus
from sockeye_lite.training import TrainingModel


def tiny(corpus, cores):
    plan = Plan.resolve(Layers.read({"config": "tiny", "threads": cores}).values(), {})
    config, contexts = plan.model_configs(corpus)[0], plan.model.devices.contexts()
    return TrainingModel(config, contexts, ParallelSampleIter(corpus), True, None, None, options=plan.model)


def seconds_for_products(cores):
    left, right = np.ones((2, 2048, 2048), np.float32)
    with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        started = time.perf_counter()
        list(pool.map(np.matmul, [left] * CORES, [right] * CORES))
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=40)
    updates = parser.parse_args().updates
    corpus = read_corpus(*(multi30k("train", "bpe", language) for language in ("en", "de")), shared_vocab=True)
    models = tiny(corpus, 1), tiny(corpus, CORES)
    turns = {"training": [], "products": []}
    for _ in range(updates + 1):
        turns["training"].append([model.update().seconds for model in models])
        turns["products"].append([seconds_for_products(cores) for cores in (1, CORES)])
    for name, (_, *timed) in turns.items():  # the first turn also builds the graphs
        one, several = np.sum(timed, axis=0)
        quartiles = ", ".join(f"{each:.2f}" for each in statistics.quantiles(alone / shared for alone, shared in timed))
        print(f"{name}: 1 core {one:.1f} s, {CORES} cores {several:.1f} s, {one / several:.2f}x; quartiles {quartiles}")


if __name__ == "__main__":
    main()
