"""What is trained when speed is measured, and our program for it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.harness.bench import NATIVE, T5_PREFIX
from benchmarks.harness.processes import PROGRAMS, ours
from benchmarks.harness.turns import Program, take_turns

NEVER = 10**6  # as a number of updates or seconds
T5_RECIPE = "--no-bucketing --optimizer adamw --weight-decay 0.01 --label-smoothing 0 --initial-learning-rate 0.0003"


class Shape(NamedTuple):
    """That of a pre-norm Transformer with one tied embedding, Adam and dropout 0.3, which the peers can train too."""

    layers: int
    width: int
    feed_forward: int
    heads: int

    @property
    def flags(self):
        """Those that we share with Sockeye 3."""
        return f"""--num-layers {self.layers} --transformer-model-size {self.width} --optimizer adam
            --transformer-feed-forward-num-hidden {self.feed_forward} --transformer-attention-heads {self.heads}
            --weight-tying-type src_trg_softmax --label-smoothing 0.1 --transformer-dropout-prepost 0.3
            --transformer-dropout-attention 0 --transformer-dropout-act 0""".split()


@dataclass(frozen=True)
class Workload:
    flags: str
    data: str  # a form of Multi30k, or `lexicon`
    batch_size: int  # in target tokens
    updates: int  # of one measurement
    warm_up: int = 3
    turn: int = 1  # the updates that a program makes before the next takes over
    flops: float | None = None  # of the dense products, for each target token
    shape: Shape | None = None
    is_t5: bool = False
    lora_rank: int | None = None
    suits_sockeye_1: bool = False  # which then takes the same flags

    def model_flags(self):
        return [
            *self.flags.split(),
            *(self.shape.flags if self.shape else ()),
            *("--batch-size", self.batch_size),
            *(("--lora-rank", self.lora_rank) if self.lora_rank else ()),
        ]

    def data_flags(self, bench):
        if self.data == "lexicon":
            train, val = (bench.data.words("pronunciation", "ice", split) for split in ("train", "val"))
            return ["--parallel", train, "--validation-parallel", val]
        parent = ["--params", bench.t5, "--source-prefix", T5_PREFIX] if self.is_t5 else []
        return [*bench.data.training(self.data), *bench.data.validation(self.data), *parent]

    def our_command(self, bench, *flags, **where):
        """Returns a run that announces its updates, and does nothing between them. `where` is as for `ours`."""
        announce = ["--plugin", PROGRAMS / "announce_updates.py", "--extensions", "announce-updates"]
        undisturbed = ["--checkpoint-interval", NEVER, "--save-interval", NEVER]
        own = [*self.model_flags(), *self.data_flags(bench), *announce, *undisturbed, *NATIVE]
        return ours("train", *own, *flags, "-o", bench.new_folder("model"), **where)

    def our_programs(self, bench, *flags, ranks=1):
        """Returns this checkout's program by the name `ours`, and that of --against by the name `against`."""
        options = bench.options
        programs = {"ours": Program(self.our_command(bench, *flags, *options.flags, ranks=ranks))}
        if options.against:
            more = options.flags if options.against_flags is None else options.against_flags
            programs["against"] = Program(self.our_command(bench, *flags, *more, checkout=options.against, ranks=ranks))
        return programs

    def measure(self, bench, programs):
        updates = bench.options.updates or self.updates
        return take_turns(programs, self.warm_up, updates, bench.options.rounds, self.turn)


_T5 = Workload(T5_RECIPE, "raw", 1024, updates=10, warm_up=2, is_t5=True)
_TIED = "--num-embed 128 --shared-vocab --weight-tying --weight-tying-type src_trg_softmax --embed-dropout 0.1"
_RNN = "--encoder rnn --decoder rnn --num-layers 1 --rnn-num-hidden 128 --rnn-attention-type bilinear"
_CNN = "--encoder cnn --decoder cnn --num-layers 3 --cnn-num-hidden 128"
_ENSEMBLE = """--encoder cnn --decoder cnn --num-layers 3:2 --ensemble-size 8
    --ensemble-architectures rnn/1:cnn/2 cnn/3:cnn/2 rnn/1:transformer/2"""
WORKLOADS = {
    "tiny": Workload("--weight-tying", "bpe", 4096, updates=40, flops=15.3e6, shape=Shape(4, 128, 256, 4)),
    "mid": Workload("--weight-tying", "bpe", 4096, updates=10, warm_up=2, flops=81e6, shape=Shape(6, 256, 1024, 8)),
    "quick": Workload("--config quick --subwords none", "bpe", 2048, updates=120, turn=5),
    "lexicon": Workload(f"--config auto {_ENSEMBLE}", "lexicon", 512, updates=100, warm_up=10, turn=5),
    "t5": replace(_T5, flops=363e6),
    "t5-lora": replace(_T5, lora_rank=16),
    "rnn": Workload(f"{_RNN} {_TIED} --max-seq-len 59", "bpe", 2048, updates=30, warm_up=15, suits_sockeye_1=True),
    "cnn": Workload(f"{_CNN} {_TIED} --max-seq-len 59", "bpe", 2048, updates=30, warm_up=15, suits_sockeye_1=True),
}


def choose(bench, name):
    """Returns a workload, with small batches under --smoke."""
    return replace(WORKLOADS[name], batch_size=64, updates=2, warm_up=1) if bench.smoke else WORKLOADS[name]
