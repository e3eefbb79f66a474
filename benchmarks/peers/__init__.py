"""Other toolkits' training programs. This module makes their commands, and the scripts beside it run in --peers."""

import json
from collections import Counter
from functools import partial

from benchmarks.harness.bench import T5_PREFIX
from benchmarks.harness.data import read_lines
from benchmarks.harness.machine import CORES
from benchmarks.harness.peer_environment import PEERS
from benchmarks.harness.processes import measure
from benchmarks.harness.turns import Program
from benchmarks.harness.workloads import NEVER, WORKLOADS

SOCKEYE_3_VARIABLES = ("env", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1")  # or it cannot load what it saved
_SOCKEYE_RUN = ("--max-updates", NEVER, "--checkpoint-interval", NEVER, "--decode-and-evaluate", 0, "--use-cpu")
_SOCKEYE_1_THREADS = {  # any of them can be its fastest
    "sockeye1": f"OMP_NUM_THREADS={CORES} MXNET_ENGINE_TYPE=NaiveEngine",
    "sockeye1-no-mkldnn": f"OMP_NUM_THREADS={CORES} MXNET_ENGINE_TYPE=NaiveEngine MXNET_MKLDNN_ENABLED=0",
    "sockeye1-workers": f"OMP_NUM_THREADS=1 MXNET_CPU_WORKER_NTHREADS={CORES}",
}


def available(peers, workload):
    """Returns a function for each program that can train the workload. It takes the bench and the workload."""
    found = {}
    has_t5 = peers.has("transformers") and (peers.has("peft") or not workload.lora_rank)
    if peers.has("torch") and (workload.shape or (workload.is_t5 and has_t5)):
        found |= {f"pytorch{mode}": partial(pytorch, mode[1:] or "plain") for mode in ("", "-compiled", "-bfloat16")}
    if workload.shape and peers.has("pymarian"):
        found["marian"] = marian
    if workload.shape and peers.has("sockeye", "3."):
        found["sockeye"] = sockeye_3
    if workload.suits_sockeye_1 and peers.has("sockeye", "1."):
        found |= {name: partial(sockeye_1, variables) for name, variables in _SOCKEYE_1_THREADS.items()}
    return found


def pytorch(mode, bench, workload):
    source, target = _plain_text(bench, workload)
    settings = {"source": source, "target": target, "batch_size": workload.batch_size, "mode": mode}
    if workload.is_t5:
        settings |= {"name": bench.t5.removeprefix("hf:"), "prefix": T5_PREFIX, "lora_rank": workload.lora_rank}
        command = [bench.peers.python, PEERS / "hf_fine_tune.py"]
    else:
        settings |= workload.shape._asdict()
        command = bench.peers.torchrun(PEERS / "torch_tiny.py")
    # The compiler may start again when it meets the next few shapes.
    return Program([*command, json.dumps(settings, default=str)], more_warm_up=3 if mode == "compiled" else 0)


def marian(bench, workload):
    source, target = _plain_text(bench, workload)
    words = Counter(word for side in bench.data.sides("train", workload.data) for line in side for word in line.split())
    vocab = bench.new_folder("marian") / "vocab.txt"
    bench.write("vocab", ["</s>", "<unk>", *(word for word, _ in words.most_common())]).rename(vocab)
    command = _marian_command(bench, (source, target), vocab, workload.shape, workload.batch_size, 0.3, "--disp-freq 1")
    return Program(command, update=r"Up\. .* \* ([\d,]+) ")


def marian_outputs(bench, train, test, seconds):
    """Trains `tiny`'s shape until SIGTERM makes it save, and translates with the moving average of the weights."""
    vocab, output = bench.new_folder("marian") / "vocab.spm", bench.new_path("output")
    recipe = """--dim-vocabs 8000 8000 --sentencepiece-max-lines 100000 --learn-rate 0.003 --lr-warmup 400
        --lr-decay-inv-sqrt 1500 --optimizer-params 0.9 0.98 1e-9 --clip-norm 0 --exponential-smoothing 0.005"""
    command = _marian_command(bench, train, vocab, WORKLOADS["tiny"].shape, 2048, 0, recipe)
    measure(["timeout", "--foreground", seconds, *command], exit_code=124)
    measure([bench.peers.python, PEERS / "marian_translate.py", vocab.parent, test, output])
    return read_lines(output)


def _marian_command(bench, text, vocab, shape, batch_size, dropout, more):
    layers, width, feed_forward, heads = shape
    flags = f"""--type transformer --cpu-threads {CORES} --sync-sgd --mini-batch-words {batch_size}
        --maxi-batch 100 --mini-batch 1000 --tied-embeddings-all --transformer-preprocess n --transformer-postprocess da
        --transformer-postprocess-top n --transformer-ffn-activation relu --transformer-dropout {dropout}
        --label-smoothing 0.1 --enc-depth {layers} --dec-depth {layers} --dim-emb {width} --transformer-heads {heads}
        --transformer-dim-ffn {feed_forward} --max-length 100 --workspace 512 --cost-type ce-sum {more}
        --train-sets {text[0]} {text[1]} --vocabs {vocab} {vocab} --model {vocab.with_name("model.npz")}"""
    script = "import pymarian, sys; pymarian.Trainer(sys.argv[1]).train()"
    return [bench.peers.python, "-c", script, " ".join(flags.split())]


def sockeye_3(bench, workload):
    flags = [*workload.shape.flags, *bench.data.validation(workload.data), *_SOCKEYE_RUN]
    text, model = bench.data.training(workload.data), bench.new_path("sockeye")
    return Program(sockeye_3_command(bench, text, workload.batch_size, *flags, "-o", model))


def sockeye_3_command(bench, text, batch_size, *flags):
    """Prepares the text that some flags name, and returns the command that trains on it with all cores."""
    data = bench.new_path("sockeye-data")
    measure([bench.peers.python, "-m", "sockeye.prepare_data", *text, "--shared-vocab", "-o", data])
    flags = ["--dist", "-d", data, "--shared-vocab", "--batch-size", batch_size // CORES, *flags]
    return [*SOCKEYE_3_VARIABLES, *bench.peers.torchrun(PEERS / "sockeye3_train.py", *flags)]


def sockeye_1(variables, bench, workload):
    flags = [*workload.model_flags(), "--batch-type", "word", *workload.data_flags(bench), *_SOCKEYE_RUN]
    command = ["env", *variables.split(), bench.peers.python, PEERS / "sockeye1_train.py"]
    return Program([*command, *flags, "-o", bench.new_folder("sockeye") / "model"])


def _plain_text(bench, workload):
    return [bench.write("text", side) for side in bench.data.sides("train", workload.data)]
