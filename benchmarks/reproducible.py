"""The cost of --reproducible. Two models take turns update by update, so a machine's drift slows both alike."""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness import CORES, multi30k
from t5 import MODEL, PREFIX

from sockeye_lite import train

WORKLOADS = {  # the form of the text, the timed updates and the options
    "tiny": ("bpe", 40, {"config": "tiny"}),
    "quick": ("tok", 120, {"config": "quick"}),
    "t5": ("raw", 10, {"params": f"hf:{MODEL}", "source_prefix": PREFIX, "batch_size": 1024, "no_bucketing": True}),
}


def untrained_model(folder, form, options):
    data = {"source": multi30k("train", form, "en"), "target": multi30k("train", form, "de"), "validation_split": 2}
    return train.run({**options, **data, "output": folder, "max_updates": 0, "decode_and_evaluate": 0}).model


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=CORES)
    args = parser.parse_args()
    for name in args.run:
        form, updates, options = WORKLOADS[name]
        with tempfile.TemporaryDirectory() as folder:
            models = [
                untrained_model(
                    Path(folder, str(fixed)), form, {**options, "reproducible": fixed, "threads": args.threads}
                )
                for fixed in (False, True)
            ]
        _, *turns = ([model.update().seconds for model in models] for _ in range(updates + 1))  # the first warms up
        plain, fixed = map(sum, zip(*turns, strict=True))
        quartiles = ", ".join(f"{each:+.1%}" for each in statistics.quantiles(new / old - 1 for old, new in turns))
        print(f"{name}: {plain:.1f} s, reproducible {fixed:.1f} s, {fixed / plain - 1:+.1%}; quartiles {quartiles}")


if __name__ == "__main__":
    main()
