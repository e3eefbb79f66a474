"""Speed and peak memory of training, beside other toolkits and other checkouts.

  tiny, mid     Transformers with 4 + 4 layers of width 128 and 6 + 6 of 256, on Multi30k in subwords
  quick         the preset, on the same text
  lexicon       eight small convolutional and recurrent models, on 800 Icelandic words
  t5, t5-lora   fine-tuning t5-small, whole or with adapters of rank 16
  rnn, cnn      the shapes of the presets with Adam, which Sockeye 1.18 can train too

--flags go to this checkout and to that of --against, unless --against-flags gives that one its own.
The programs are ours, against, pytorch, pytorch-compiled, marian, sockeye and Sockeye 1's, as far as they are at hand.
pytorch-bfloat16 runs only if --programs names it. All are in memory at once, and take short turns.

Speed is target tokens per second, with </s> and without padding. Memory is that of a program's largest process. The
float32 limit is the cores' peak rate of multiply-adds, divided by the work of the dense products for a token.
"""

from functools import partial

from benchmarks import peers
from benchmarks.harness import workloads
from benchmarks.harness.machine import CORES, peak_flops
from benchmarks.harness.processes import Failure


def choose_programs(bench, workload):
    own, others = workload.our_programs(bench), peers.available(bench.peers, workload)
    names = bench.options.programs or [*own, *(name for name in others if name != "pytorch-bfloat16")]
    if missing := [name for name in names if name not in own | others]:
        raise Failure(f"{missing[0]} is not at hand for this workload, which has {', '.join(own | others)}.")
    return {name: own.get(name) or others[name](bench, workload) for name in names}


def compare(name, bench):
    workload = workloads.choose(bench, name)
    results = workload.measure(bench, choose_programs(bench, workload))
    baseline, limit = next(iter(results)), workload.flops and CORES * peak_flops() / workload.flops
    for program, result in results.items():
        ratio = results[baseline].against(result, f"{baseline} / this") if len(results) > 1 else {}
        share = {"% of the limit": 100 * result.speed / limit} if limit else {}
        yield {"program": program, **result.cells, **ratio, **share}
    if limit:
        yield {"float32 limit, tokens/s": limit, "GFLOP/s of a core": peak_flops() / 1e9}


PARTS = {name: partial(compare, name) for name in workloads.WORKLOADS}
OPTIONS = {
    "only": ["tiny", "mid", "quick", "lexicon", "t5", "t5-lora"],
    **dict.fromkeys(("peers", "against", "against_flags", "programs", "updates")),
    "flags": [],
    "rounds": 1,
}
SMOKE = {"only": ["tiny", "lexicon", "t5-lora"]}
