"""`auto` against the other presets, with one time budget for all. Further flags go to the trainer."""

import argparse
import random
import runpy
import tempfile
from pathlib import Path

from harness import bleu, lines_of, measure, multi30k, ours, write_lines

PRESETS = ("auto", "quick", "small", "tiny", "rnn", "convs2s")


def multi30k_sample(folder, size):
    """Returns the trainer's flags for so many random pairs, the text to translate, and what scores its translation."""
    pairs = list(zip(lines_of("train", "tok", "en"), lines_of("train", "tok", "de"), strict=True))
    sources, targets = zip(*random.Random(1).sample(pairs, size), strict=True)
    files = ["-s", write_lines(folder / "train.en", sources), "-t", write_lines(folder / "train.de", targets)]
    files += ["-vs", multi30k("val", "tok", "en"), "-vt", multi30k("val", "tok", "de")]
    return files, multi30k("val", "tok", "en"), lambda outputs: f"val BLEU {bleu(outputs, 'val').score:.1f}"


def cmu_dictionary(folder):
    """Does the same for the data of `make demo`."""
    test = runpy.run_path(Path(__file__).parents[1] / "examples" / "pronunciation.py")["write_data"](folder)

    def score(outputs):
        errors = sum(output != sounds for output, (_, sounds) in zip(outputs, test, strict=True))
        return f"word error {100 * errors / len(test):.1f}"

    return ["--parallel", folder / "train.tsv"], folder / "test.words", score


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", help="a number of Multi30k's pairs, or cmu")
    parser.add_argument("budget")
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files, text, score = cmu_dictionary(folder) if args.data == "cmu" else multi30k_sample(folder, int(args.data))
        for preset in args.presets:
            model, output = folder / preset, folder / "output"
            run = measure(ours("train", "--config", preset, "--time-budget", args.budget, *files, "-o", model, *flags))
            measure(ours("translate", "-m", model, "-i", text, "-o", output))
            outputs = output.read_text(encoding="utf-8").splitlines()
            print(f"{args.data}, {' '.join([preset, *flags])}: {run.seconds:.0f} s, {score(outputs)}", flush=True)


if __name__ == "__main__":
    main()
