"""What the benchmarks of cleaning, mining and monolingual text share: Multi30k `raw`, and `quick` runs on it."""

import sys

import sacrebleu
from harness import lines_of, measure, multi30k, write_lines


def run_command(name, *flags):
    return measure([sys.executable, "-m", f"sockeye_lite.cli.{name}", *flags])


def raw_pairs(split):
    return [
        (" ".join(source.split()), " ".join(target.split()))
        for source, target in zip(lines_of(split, "raw", "en"), lines_of(split, "raw", "de"), strict=True)
    ]


def write_sides(stem, sources, targets):
    """Writes STEM.en and STEM.de, and returns the flags that name them."""
    return ["-s", write_lines(stem.with_suffix(".en"), sources), "-t", write_lines(stem.with_suffix(".de"), targets)]


def write_pairs(stem, pairs):
    return write_sides(stem, *zip(*pairs, strict=True))


def train_quick(model, *flags, languages=("en", "de")):
    source, target = (multi30k("val", "raw", language) for language in languages)
    run_command("train", "--config", "quick", "-vs", source, "-vt", target, "-o", model, *flags)
    return model


def raw_bleu(model, split, *flags):
    output = model.with_suffix(f".{split}")
    run_command("translate", "-m", model, "-i", multi30k(split, "raw", "en"), "-o", output, *flags)
    hypotheses = output.read_text(encoding="utf-8").split("\n")[:-1]
    return sacrebleu.corpus_bleu(hypotheses, [lines_of(split, "raw", "de")]).score
