"""The commands as processes: closed streams, signals, a terminal that hangs up, and too little memory."""

import functools
import os
import pty
import resource
import select
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.toy import call, command_line, read_lines, refusal, spawn, write_lines


def in_shell(redirection, *command):
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh", *command_line(*command)]
    return subprocess.run(shell, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("closed", "code", "message"),
    [("<&-", 2, "Cannot read standard input"), (">&-", 1, "Cannot write standard output")],
)
def test_a_closed_stream_that_is_needed_is_one_message(toy, closed, code, message):
    hypotheses = ["-i", toy.val_source] if closed == ">&-" else []
    result = in_shell(closed, "evaluate", "-r", toy.val_target, *hypotheses)
    assert result.returncode == code and message in result.stderr and result.stderr.count("\n") == 1, result.stderr


def test_results_that_cannot_be_written_are_no_success(toy, tmp_path):
    result = in_shell(">&-", "train", "-q", *toy.flags(tmp_path, dry_run=True))
    assert result.returncode == 1 and "Cannot write standard output" in result.stderr


def test_closed_streams_that_are_not_needed_do_no_harm(toy, tmp_path):
    assert in_shell("<&- >&- 2>&-", "train", *toy.flags(tmp_path / "model")).returncode == 0
    translate = ["translate", "-m", tmp_path / "model", "-i", toy.val_source, "--threads", 1]
    result = in_shell("2>&-", *translate)
    assert (result.returncode, result.stdout) == (0, call(*translate).stdout)


def test_ctrl_c_during_the_imports_is_quiet(tmp_path):
    write_lines(
        tmp_path / "numpy.py", ["import os, time", f"os.kill(os.getpid(), {signal.SIGINT:d})", "time.sleep(60)"]
    )
    result = spawn("train", "--help", env={**os.environ, "PYTHONPATH": tmp_path})
    assert (result.returncode, result.stderr) == (130, "")


def test_a_program_that_imports_the_package_keeps_its_signals():
    script = "import signal, sockeye_lite.cli.report; assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_sigterm_does_not_wait_until_subwords_are_learned(tmp_path):
    words = np.random.default_rng(1).choice(list("abcdefghijk"), (2000, 10, 8))
    text = write_lines(tmp_path / "text", [" ".join(map("".join, line)) for line in words])
    plugin = f"""
import os, pathlib, threading, sentencepiece
train = sentencepiece.SentencePieceTrainer.train
def signalled(**options):
    threading.Timer(0.2, os.kill, [os.getpid(), {signal.SIGTERM:d}]).start()
    del options["model_writer"]  # so that the trainer's C++ writes a file when it has finished
    train(**options, model_prefix=str(pathlib.Path(__file__).with_name("learned")))
sentencepiece.SentencePieceTrainer.train = signalled
"""
    flags = ["--subwords", "unigram:2000", "--plugin", write_lines(tmp_path / "plugin.py", [plugin])]
    result = spawn("prepare-data", "-s", text, "-t", text, "-o", tmp_path / "data", *flags)
    assert result.returncode == 143 and "Traceback" not in result.stderr
    assert not (tmp_path / "learned.model").exists()


def test_a_terminal_that_hangs_up_saves_the_run(toy, tmp_path):
    terminal, its_end = pty.openpty()
    line = command_line("train", *toy.flags(tmp_path, max_updates=10**6, checkpoint_interval=10**6))
    environment = {**os.environ, "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    without_nohup = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # which the tests may run under
    with subprocess.Popen(line, **streams, env=environment, preexec_fn=without_nohup) as process:
        try:
            os.close(its_end)
            shown, deadline = b"", time.monotonic() + 120
            while b"tokens/s" not in shown:
                assert select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0]
                shown += os.read(terminal, 4096)
            os.close(terminal)
            process.send_signal(signal.SIGHUP)
            assert process.wait(60) == 129
        finally:
            process.kill()
    saved, stopped = read_lines(tmp_path / "log")[-2:]
    assert "Saved the state" in saved and "Stopped by a signal" in stopped


def test_under_nohup_a_hangup_is_ignored(toy, tmp_path):
    outer = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert toy.train(tmp_path, [lambda _: os.kill(os.getpid(), signal.SIGHUP)]).finished
    finally:
        signal.signal(signal.SIGHUP, outer)


@pytest.mark.parametrize(("own", "spins"), [({}, "1000"), ({"OMP_WAIT_POLICY": "passive"}, "0")])
def test_waiting_threads_soon_give_up_their_cores(toy, reverser, own, spins):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= {"OMP_DISPLAY_ENV": "verbose", **own}
    result = spawn(
        "translate", "-m", reverser, "-i", toy.val_source, "--threads", 2, "--device-ids", 0, env=environment
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in result.stderr


def within(gigabytes):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (gigabytes * 10**9,) * 2)


@pytest.mark.parametrize("kernels", ["native", "reference"])
def test_running_out_of_memory_is_one_message(toy, tmp_path, kernels):
    sizes = {"transformer_feed_forward_num_hidden": 200000, "batch_size": 8000, "no_bucketing": True}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}  # each thread of a BLAS reserves address space
    plugin = tmp_path / "unaware.py"  # or the batch would be split to fit
    plugin.write_text("from sockeye_lite.training import memory\nmemory.memory_limit = lambda _: (10**12, '')")
    flags = toy.flags(tmp_path / "run", **sizes, kernels=kernels, plugin=plugin)
    result = spawn("train", "-q", *flags, preexec_fn=within(2), env=environment)
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    assert "error: Out of memory. Lower --batch-size" in result.stderr.splitlines()[-1]


def test_more_weights_than_mxnet_can_hold_are_refused(toy, tmp_path):
    message = refusal(call("train", *toy.flags(tmp_path, transformer_model_size=65536, dry_run=True)))
    assert "MXNet's limit is 2,147,483,646" in message and "--transformer-model-size" in message


@pytest.mark.parametrize("limit", ["ulimit -v leaves it", "the container or job may use", "the machine has"])
def test_a_model_that_cannot_fit_is_refused(toy, tmp_path, monkeypatch, limit):
    if "ulimit" in limit:
        monkeypatch.setattr(resource, "getrlimit", lambda _: (7 * 10**8,) * 2)
    elif "container" in limit:
        monkeypatch.setattr("sockeye_lite.core.workers.cgroup_memory_limits", lambda *_: [10**8])
    else:
        monkeypatch.setattr(os, "sysconf", lambda _: 10**4)
    message = refusal(call("train", *toy.flags(tmp_path / "run", transformer_model_size=1024)))
    # The program, and 12.8 million weights with a gradient and Adam's two moments.
    assert f"about 0.52 GB, but {limit} 0.10 GB" in message
    assert "--lora-rank" in message and "--optimizer" in message
    assert not (tmp_path / "run").exists()
