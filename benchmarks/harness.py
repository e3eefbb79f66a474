"""What the benchmarks share: the corpus, and running a command under a clock."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import sacrebleu

CORES = len(os.sched_getaffinity(0))
SOCKEYE_ENVIRONMENT = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}  # or Sockeye 3 cannot load what it saved


def multi30k(split, form, language):
    if "SOCKEYE_LITE_DATA" not in os.environ:
        sys.exit("Set SOCKEYE_LITE_DATA to a folder with multi30k/SPLIT.FORM.LANGUAGE.gz: see docs/performance.md.")
    return Path(os.environ["SOCKEYE_LITE_DATA"], "multi30k", f"{split}.{form}.{language}.gz").resolve()


def lines_of(split, form, language):
    with gzip.open(multi30k(split, form, language), "rt", encoding="utf-8", newline="\n") as file:
        return [line.rstrip("\n") for line in file]


def bleu(hypotheses, split):
    return sacrebleu.corpus_bleu(hypotheses, [lines_of(split, "tok", "de")], tokenize="none", force=True)


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def tokenized(tokenizer, lines):
    """The lines with a space between their tokens, as the peers read them."""
    return [" ".join(tokenizer.tokenize(line)) for line in lines]


def data_flags(form):
    splits = {"-s": ("train", "en"), "-t": ("train", "de"), "-vs": ("val", "en"), "-vt": ("val", "de")}
    return [word for flag, (split, language) in splits.items() for word in (flag, multi30k(split, form, language))]


def program(name):
    """One that is installed beside this Python."""
    return Path(sys.executable).with_name(name)


def ours(command, *flags, ranks=1):
    return [*([program("mpiexec"), "-n", ranks] if ranks > 1 else []), program(f"sockeye-lite-{command}"), *flags]


def torchrun(peers, *arguments, **environment):
    """Runs a PyTorch program at its fastest: one process per core."""
    launcher = [peers / "bin/torchrun", "--master-addr", "127.0.0.1", "--nproc_per_node", CORES]
    return measure([*launcher, *arguments], OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", **environment)


def sockeye_train(peers, *flags):
    return torchrun(peers, "-m", "sockeye.train", "--dist", *flags, **SOCKEYE_ENVIRONMENT)


def pytorch_loop(name):
    return Path(os.environ["SOCKEYE_LITE_DATA"], "peers", f"{name}.py")


@dataclass
class Measured:
    seconds: float
    megabytes: float  # the peak of the largest process
    output: str  # stdout and stderr
    cpu_seconds: float


def measure(command, timeout=7200, **environment):
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            ["timeout", str(timeout), *map(str, command)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, **environment},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if status:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{output[-3000:]}")
    return Measured(seconds, usage.ru_maxrss / 1024, output, usage.ru_utime + usage.ru_stime)
