"""Word error of `--config auto` on the lexicons of SIGMORPHON 2021. Further flags go to the trainer."""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

from harness import measure, ours


def word_error(model, lexicon, output):
    measure(ours("translate", "-m", model, "-i", lexicon, "--input-column", 1, "-o", output))
    return json.loads(measure(ours("evaluate", "--lexicon", lexicon, "-i", output, "--json", "-q")).output)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--languages", nargs="+", default=["ice", "ita", "rum"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--split", choices=("dev", "test"), default="dev", help="choose recipes on dev alone")
    args, flags = parser.parse_known_args()
    data, errors = Path(os.environ["SOCKEYE_LITE_DATA"], "pronunciation"), []
    for seed in args.seeds:
        for language in args.languages:
            train, dev, scored = (data / f"{language}_{split}.tsv" for split in ("train", "dev", args.split))
            with tempfile.TemporaryDirectory() as folder:
                model = Path(folder, "model")
                files = ["--parallel", train, "--validation-parallel", dev, "-o", model]
                run = measure(ours("train", "--config", "auto", *files, "--seed", seed, *flags))
                scores = word_error(model, scored, Path(folder, "output"))
            errors.append(scores["word-error"])
            print(
                f"{language}, seed {seed}: word error {errors[-1]:.1f}, phone error {scores['phone-error']:.1f},",
                f"{run.seconds:.0f} s, {run.cpu_seconds:.0f} s of processor time",
                flush=True,
            )
    print(f"Mean word error on {args.split}: {statistics.fmean(errors):.2f}")


if __name__ == "__main__":
    main()
