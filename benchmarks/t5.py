"""Fine-tunes t5-small beside a bare PyTorch loop, in full and with LoRA. docs/performance.md defines the workload.

Both speeds are real target tokens over the time of the updates after a warm-up. Peak memory is the whole process's.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import sacrebleu
from harness import lines_of, measure, ours, pytorch_loop, write_lines
from limit import peak_flops

from sockeye_lite.training.history import read_metrics

MODEL, PREFIX, RANK = "google-t5/t5-small", "translate English to German: ", 16
FLOPS = 363e6  # of the dense products per target token, when all weights are trained
# The settings of the PyTorch loop.
RECIPE = """--batch-size 1024 --no-bucketing --optimizer adamw --weight-decay 0.01 --label-smoothing 0
    --initial-learning-rate 0.0003 --learning-rate-scheduler-type linear-decay --learning-rate-decay-fraction 1"""


class Bench:
    def __init__(self, folder, dtype):
        self.folder, self.dtype = folder, dtype
        self.train = [write_lines(folder / f"train.{side}", lines_of("train", "raw", side)) for side in ("en", "de")]
        self.val = [write_lines(folder / f"val.{side}", lines_of("val", "raw", side)[:16]) for side in ("en", "de")]

    def fine_tune(self, updates, *flags):
        """Returns the model folder and the measurement of one run of ours."""
        model = Path(tempfile.mkdtemp(dir=self.folder))
        data = ["-s", self.train[0], "-t", self.train[1], "-vs", self.val[0], "-vt", self.val[1]]
        parent = ["--params", f"hf:{MODEL}", "--source-prefix", PREFIX, "--dtype", self.dtype]
        command = ours("train", *parent, *data, *RECIPE.split(), "--max-updates", updates, "-o", model, *flags)
        return model, measure(command)

    def ours(self, updates, lora):
        """Its speed is that since the last checkpoint but one, so it leaves out the first updates."""
        flags = ["--checkpoint-interval", updates - updates // 2, *(["--lora-rank", RANK] if lora else [])]
        model, measured = self.fine_tune(updates, *flags)
        return read_metrics(model / "metrics")[-1].values["target-tokens-per-second"], measured.megabytes

    def pytorch(self, updates, lora, peers):
        flags = ["--prefix", PREFIX, "--updates", updates, *(["--lora", RANK] if lora else [])]
        flags += ["--bf16"] if self.dtype == "bfloat16" else []
        measured = measure([peers / "bin/python", pytorch_loop("hf_fine_tune"), MODEL, *self.train, *flags])
        return float(measured.output.split()[-2]), measured.megabytes

    def bleu(self, model, split):
        source, output = write_lines(self.folder / "source", lines_of(split, "raw", "en")), self.folder / "output"
        measure(
            ours("translate", "-m", model, "-i", source, "-o", output, "--beam-size", 4, "--max-output-length", 128)
        )
        return sacrebleu.corpus_bleu(output.read_text(encoding="utf-8").splitlines(), [lines_of(split, "raw", "de")])


def compare(bench, args):
    print(f"The float32 limit of dense products on all weights is {peak_flops() / FLOPS:,.0f} tokens/s")
    for kind in args.run:
        results, lora = defaultdict(list), kind == "lora"
        for name in ["ours", "pytorch"] * args.rounds:
            result = bench.ours(args.updates, lora) if name == "ours" else bench.pytorch(args.updates, lora, args.peers)
            results[name].append(result)
            print(f"{kind:4} {name:8} {result[0]:5,.0f} tokens/s {result[1]:6,.0f} MB", flush=True)
        medians = (map(statistics.median, zip(*each, strict=True)) for each in results.values())
        speed, memory = (own / theirs for own, theirs in zip(*medians, strict=True))
        print(f"{kind}: {speed:.2f}x PyTorch's speed, in {memory:.0%} of its memory")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="the environment that holds PyTorch, transformers and PEFT")
    parser.add_argument("--run", nargs="+", choices=("full", "lora"), default=["full", "lora"])
    parser.add_argument("--updates", type=int, default=12, help="of each timed run")
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32", help="of both programs")
    parser.add_argument("--rounds", type=int, default=1, help="ratios use the medians")
    parser.add_argument(
        "--quality", choices=("val", "test2016"), help="instead, train 100 updates and score this split"
    )
    args, flags = parser.parse_known_args()
    if not args.quality and (flags or not args.peers):
        parser.error("the comparison needs --peers, and only --quality takes further flags of sockeye-lite-train")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args.dtype)
        if args.quality:
            model, measured = bench.fine_tune(100, *flags)
            print(f"100 updates in {measured.seconds:.0f} s and {measured.megabytes:,.0f} MB", flush=True)
            print(f"{args.quality}: {bench.bleu(model, args.quality)}")
        else:
            compare(bench, args)


if __name__ == "__main__":
    main()
