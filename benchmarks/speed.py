"""Training speed beside PyTorch, Sockeye 3, Marian and an older version of ours, which all take turns.

A toolkit's speed is the real target tokens of an epoch, less one update's, over the time of a one-epoch run less that
of a one-update run. The PyTorch loop times itself after a warm-up. docs/performance.md defines the workloads.
"""

import argparse
import json
import re
import statistics
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from compare_commits import ISOLATED, environment_of
from harness import CORES, lines_of, measure, ours, pytorch_loop, sockeye_train, torchrun, write_lines
from limit import has_bfloat16, peak_flops


class Workload(NamedTuple):
    batch: int
    shape: tuple[int, int, int, int] | None = None  # layers, width, feed-forward width and heads; None for a preset
    flops: float | None = None  # of the dense products, per target token


WORKLOADS = {
    "tiny": Workload(4096, (4, 128, 256, 4), 15.3e6),
    "mid": Workload(4096, (6, 256, 1024, 8), 81e6),
    "quick": Workload(2048),
}


class Bench:
    def __init__(self, folder, args):
        self.folder, self.peers, self.name = folder, args.peers, args.workload
        self.old = args.old and environment_of(args.old, folder)
        self.batch, self.shape, _ = WORKLOADS[args.workload]
        sides = [lines_of("train", "bpe", language) for language in ("en", "de")]
        self.tokens = sum(len(line.split()) + 1 for line in sides[1][: args.pairs])
        self.whole = [write_lines(folder / f"whole.{n}", side) for n, side in enumerate(sides)]
        self.train = [write_lines(folder / f"train.{n}", side[: args.pairs]) for n, side in enumerate(sides)]
        self.valid = [write_lines(folder / f"valid.{n}", side[:8]) for n, side in enumerate(sides)]
        # Always the whole corpus's, so that a shorter run has the same output layer.
        self.words = [word for word, _ in Counter(" ".join(sides[0] + sides[1]).split()).most_common()]
        self.vocab = folder / "vocab.json"
        self.vocab.write_text(json.dumps({w: n for n, w in enumerate(["<pad>", "<unk>", "<s>", "</s>", *self.words])}))

    def timed(self, run):
        """Returns the speed and peak memory of a toolkit. run(True) trains an epoch, and run(False) one update."""
        start, epoch = run(False), run(True)
        return (self.tokens - self.batch) / (epoch.seconds - start.seconds), epoch.megabytes

    def _model_flags(self):
        if not self.shape:
            return ["--config", self.name, "--subwords", "none"]
        layers, width, inner, heads = self.shape
        return f"""--num-layers {layers} --transformer-model-size {width} --transformer-attention-heads {heads}
            --transformer-feed-forward-num-hidden {inner} --weight-tying-type src_trg_softmax --label-smoothing 0.1
            --transformer-dropout-prepost 0.3 --transformer-dropout-attention 0 --transformer-dropout-act 0
            --optimizer adam""".split()

    def _sockeye_flags(self, whole):
        limit = ["--max-num-epochs" if whole else "--max-updates", 1]
        validation = ["-vs", self.valid[0], "-vt", self.valid[1], "--decode-and-evaluate", 0]
        model = Path(tempfile.mkdtemp(dir=self.folder), "model")
        return [*self._model_flags(), *limit, *validation, "--use-cpu", "-o", model]

    def _text_flags(self):
        return ["-s", self.train[0], "-t", self.train[1], "--source-vocab", self.vocab, "--target-vocab", self.vocab]

    def _our_flags(self, whole):
        return [*self._text_flags(), *self._sockeye_flags(whole), "--weight-tying", "-b", self.batch]

    def ours(self, *flags, ranks=1):
        return self.timed(lambda whole: measure(ours("train", *self._our_flags(whole), *flags, ranks=ranks)))

    def older(self):
        program = self.old / "bin" / "sockeye-lite-train"
        return self.timed(lambda whole: measure([program, *self._our_flags(whole)], **ISOLATED))

    def pytorch(self, *flags):
        """The loop reads the whole corpus, for its vocabulary, and stops after as many tokens as the others."""
        updates = min(30, self.tokens // self.batch)
        measured = torchrun(self.peers, pytorch_loop("torch_tiny"), *self.whole, "--updates", updates, *flags)
        return float(re.findall(r"^\d+$", measured.output, re.MULTILINE)[-1]), measured.megabytes

    def sockeye(self, whole):
        data = self.folder / "prepared"
        if not data.exists():
            flags = [*self._text_flags(), "--shared-vocab", "-o", data]
            measure([self.peers / "bin/python", "-m", "sockeye.prepare_data", *flags])
        flags = ["-d", data, "--shared-vocab", "--batch-size", self.batch // CORES, *self._sockeye_flags(whole)]
        return sockeye_train(self.peers, *flags)

    def marian(self, whole):
        vocab = write_lines(self.folder / "vocab.txt", ["</s>", "<unk>", *self.words])
        layers, width, inner, heads = self.shape
        flags = f"""--type transformer --cpu-threads {CORES} --sync-sgd --mini-batch-words {self.batch} --maxi-batch 100
            --mini-batch 1000 --tied-embeddings-all --transformer-preprocess n --transformer-postprocess da
            --transformer-postprocess-top n --transformer-ffn-activation relu --transformer-dropout 0.3
            --label-smoothing 0.1 --enc-depth {layers} --dec-depth {layers} --dim-emb {width}
            --transformer-dim-ffn {inner} --transformer-heads {heads} --max-length 100 --workspace 512
            --train-sets {self.train[0]} {self.train[1]} --vocabs {vocab} {vocab} --after {"1e" if whole else "1u"}
            --model {tempfile.mkdtemp(dir=self.folder)}/model.npz"""
        script = "import pymarian, sys; pymarian.Trainer(sys.argv[1]).train()"
        return measure([self.peers / "bin/python", "-c", script, " ".join(flags.split())])


PEERS = {
    "pytorch": Bench.pytorch,
    "pytorch-compiled": lambda bench: bench.pytorch("--compile"),
    "pytorch-bfloat16": lambda bench: bench.pytorch("--bf16"),
    "sockeye": lambda bench: bench.timed(bench.sockeye),
    "marian": lambda bench: bench.timed(bench.marian),
}
CONTENDERS = {
    "ours": Bench.ours,
    "ours-bfloat16": lambda bench: bench.ours("--dtype", "bfloat16"),
    "old": Bench.older,
    "reference": lambda bench: bench.ours("--kernels", "reference"),
    "one-core": lambda bench: bench.ours("--threads", 1),
    "ranks": lambda bench: bench.ours(ranks=CORES),
    **PEERS,
}


def obstacle(name, args):
    """Returns why a contender cannot run, or None."""
    if name in PEERS and not args.peers:
        return "needs --peers"
    if name.startswith("pytorch") and args.workload != "tiny":
        return "knows only --workload tiny"
    if name in PEERS and not WORKLOADS[args.workload].shape:
        return "cannot train our presets"
    return "needs --old" if name == "old" and not args.old else None


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="the environment that holds PyTorch, Sockeye 3 and pymarian")
    parser.add_argument("--old", help="an older commit of ours, or an environment that holds one")
    parser.add_argument("--workload", choices=WORKLOADS, default="tiny")
    parser.add_argument("--pairs", type=int, help="use only the first pairs of the corpus")
    parser.add_argument(
        "--run", nargs="+", choices=CONTENDERS, help="default: ours, old and the peers; bfloat16 only if it is native"
    )
    parser.add_argument("--rounds", type=int, default=1, help="of all that --run names; ratios use the medians")
    args = parser.parse_args()
    usual = [name for name in ("ours", "ours-bfloat16", "old", *PEERS) if has_bfloat16() or "bfloat16" not in name]
    args.run = args.run or [name for name in usual if not obstacle(name, args)]
    for name in args.run:
        if reason := obstacle(name, args):
            parser.error(f"{name} {reason}")
    return args


def main():
    args, peak, results = parse_arguments(), peak_flops(), defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), args)
        print(f"{args.workload}: {bench.tokens:,} target tokens")
        for name in args.run * args.rounds:
            speed, megabytes = CONTENDERS[name](bench)
            results[name].append(speed)
            print(f"{name:17} {speed:7,.0f} tokens/s {megabytes:6,.0f} MB", flush=True)
    speeds = {name: statistics.median(each) for name, each in results.items()}
    fastest_peer = max(PEERS.keys() & speeds.keys(), key=speeds.get, default=None)
    baselines = {name: speeds[name] for name in (fastest_peer, "old", "one-core") if name in speeds}
    if flops := WORKLOADS[args.workload].flops:
        baselines["the float32 limit"] = peak / flops
    for baseline, speed in baselines.items():
        ratios = (f"{name} {each / speed:.2f}x" for name, each in speeds.items() if name != baseline)
        print(f"Against {baseline} ({speed:,.0f} tokens/s): {', '.join(ratios)}")


if __name__ == "__main__":
    main()
