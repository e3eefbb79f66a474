"""BLEU on test2016 against training time, for our presets and Sockeye 3.

Each run leaves its model and its points in FOLDER, and the plot shows all that are there.
"""

import argparse
import json
import time
from pathlib import Path

from harness import (
    CORES,
    SOCKEYE_ENVIRONMENT,
    bleu,
    data_flags,
    lines_of,
    measure,
    multi30k,
    ours,
    sockeye_train,
    tokenized,
    write_lines,
)
from matplotlib.figure import Figure

from sockeye_lite.data_io import read_corpus

# The shape, batch size, dropout and schedule of `quick`. Sockeye has no Muon, rotary positions or sampled softmax.
# Without the last, it gets half the subwords.
SOCKEYE_RECIPE = f"""--num-layers 3:2 --transformer-model-size 128 --transformer-attention-heads 4
    --transformer-feed-forward-num-hidden 256 --shared-vocab --batch-size {2048 // CORES} --use-cpu
    --transformer-dropout-prepost 0.1 --transformer-dropout-attention 0 --transformer-dropout-act 0
    --optimizer-betas 0.9:0.98 --initial-learning-rate 0.005 --learning-rate-warmup 100
    --learning-rate-scheduler-type linear-decay --max-updates 900 --checkpoint-interval 300 --decode-and-evaluate 0"""
SOCKEYE_SEARCH = "--use-cpu --beam-size 5 --batch-size 32 --length-penalty-alpha 1.3"


def points(model, started, translate):
    """(seconds, BLEU) for each checkpoint that training has left."""
    files = sorted(model.glob("params.[0-9]*"))
    return [
        (file.stat().st_mtime - started, bleu(translate(number), "test2016").score)
        for file in files
        if (number := int(file.suffix[1:]))
    ]


def run_preset(preset, folder, flags):
    model, output, started = folder / "model", folder / "output", time.time()
    run = measure(ours("train", "--config", preset, *data_flags("tok"), "-o", model, *flags))

    def translate(*choice):
        measure(ours("translate", "-m", model, *choice, "-i", multi30k("test2016", "tok", "en"), "-o", output))
        return output.read_text(encoding="utf-8").splitlines()

    print(f"{preset}: {run.seconds:.0f} s, {run.megabytes:.0f} MB, {bleu(translate(), 'test2016')}", flush=True)
    return points(model, started, lambda number: translate("-c", number))


def run_sockeye(peers, folder):
    """Learning the subwords and preparing the data are not charged to it."""
    training = (multi30k("train", "tok", language) for language in ("en", "de"))
    tokenizer = read_corpus(*training, subwords="bpe:4000").tokenizers.source
    python, data, model, output = peers / "bin/python", folder / "data", folder / "model", folder / "output"

    def pieces(split, language):
        return write_lines(folder / f"{split}.{language}", tokenized(tokenizer, lines_of(split, "tok", language)))

    def translate(number):
        flags = ["-m", model, "-c", number, "-i", pieces("test2016", "en"), "-o", output, *SOCKEYE_SEARCH.split()]
        measure([python, "-m", "sockeye.translate", *flags], **SOCKEYE_ENVIRONMENT)
        return [tokenizer.detokenize(line.split()) for line in output.read_text(encoding="utf-8").splitlines()]

    text = ["-s", pieces("train", "en"), "-t", pieces("train", "de")]
    measure([python, "-m", "sockeye.prepare_data", *text, "--shared-vocab", "-o", data])
    validation, started = ["-vs", pieces("val", "en"), "-vt", pieces("val", "de")], time.time()
    sockeye_train(peers, "-d", data, *validation, "-o", model, *SOCKEYE_RECIPE.split())
    return points(model, started, translate)


def plot(folder, path):
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for file in sorted(folder.glob("*/points.json")):
        name, (seconds, scores) = file.parent.name, zip(*json.loads(file.read_text()), strict=True)
        minutes = [each / 60 for each in seconds]
        axes.plot(minutes, scores, "o-", label="Sockeye 3" if name == "sockeye" else f"sockeye-lite, {name}")
        axes.annotate(f"{scores[-1]:.1f}", (minutes[-1], scores[-1]), (6, -3), textcoords="offset points")
    axes.margins(0.08)
    axes.set(xlabel=f"Minutes of training on {CORES} cores", ylabel="BLEU on Multi30k test2016", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, epilog="Further flags go to our trainer.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peers", type=Path, help="the environment that holds Sockeye 3")
    parser.add_argument("--run", nargs="*", default=["quick", "small", "sockeye"], help="presets, or sockeye")
    args, flags = parser.parse_known_args()
    if "sockeye" in args.run and not args.peers:
        parser.error("--peers is needed for sockeye")
    if existing := [name for name in args.run if (args.folder / name).exists()]:
        parser.error(f"{args.folder / existing[0]} exists, and a resumed run would be timed short")
    for name in args.run:
        folder = args.folder / name
        folder.mkdir(parents=True)
        found = run_sockeye(args.peers, folder) if name == "sockeye" else run_preset(name, folder, flags)
        (folder / "points.json").write_text(json.dumps(found))
        print(f"{name}:", ", ".join(f"{score:.1f} after {seconds:.0f} s" for seconds, score in found), flush=True)
    plot(args.folder, args.folder / "bleu-against-time.png")


if __name__ == "__main__":
    main()
