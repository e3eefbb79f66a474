"""Several contexts and ranks."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.toy import ROOT, assert_close, command_line, metrics_of, outcome, weights_of, write_lines

# Under SGD a difference in rounding stays one. Adam would blow up those of gradients near zero.
SGD = {"optimizer": "sgd", "initial_learning_rate": 0.1, "dtype": "float32"}
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
ON_THIS_HOST = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
needs_mpi = pytest.mark.skipif(MPIEXEC is None, reason="the extra mpi is not installed")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"update_interval": 3, "batch_size": 50},
        {"batch_size": 1},
        {"word_dropout": 0.3, "concatenation": 0.3},
        {"kernels": "reference", "dropout": 0, "batch_size": 1300},
        {"kvstore": "device"},
        {"kvstore": "local"},
    ],
)
def test_any_number_of_contexts_makes_the_same_updates(toy, tmp_path, options):
    toy.train(tmp_path / "1", **{**SGD, **options, "kvstore": None})
    for contexts in (2, 3):
        toy.train(tmp_path / str(contexts), **SGD, **options, threads=contexts, device_ids=list(range(contexts)))
        assert_close(weights_of(tmp_path / "1"), weights_of(tmp_path / str(contexts)), 1e-5)


def test_an_update_interval_equals_a_larger_batch(toy, tmp_path):
    whole_epochs = {**SGD, "dropout": 0, "batch_type": "sentence", "no_bucketing": True, "max_updates": 2}
    toy.train(tmp_path / "large", **whole_epochs, batch_size=1500)
    toy.train(tmp_path / "summed", **whole_epochs, batch_size=400, update_interval=4, threads=2)
    assert_close(weights_of(tmp_path / "large"), weights_of(tmp_path / "summed"), 1e-5)


@pytest.mark.parametrize("mxnet_first", [False, True])
def test_a_users_own_process_neither_hangs_nor_differs(toy, tmp_path, mxnet_first):
    """Concurrent products with several OpenMP threads each hang in MXNet's OpenBLAS."""
    options = {
        **SGD,
        "dropout": 0,
        "batch_size": 700,
        "max_updates": 2,
        "transformer_model_size": 128,
        "num_layers": "1:3",
        "max_seq_len": 8,
    }
    toy.train(tmp_path / "plain", **options)
    script = f"""
        import os
        if {mxnet_first}:
            import sockeye_lite  # only to make MXNet importable
            del os.environ["MXNET_ENGINE_TYPE"]
            import mxnet
            (mxnet.nd.ones(3) + 1).asnumpy()
        from sockeye_lite import train
        for kernels in ("native", "reference"):
            options = { ({name: str(value) for name, value in toy.options("", **options).items()})!r}
            train.run({{**options, "output": {str(tmp_path)!r} + "/" + kernels, "kernels": kernels, "threads": 3}})
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MXNET")}
    subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**environment, "OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"},
        cwd=ROOT,
        check=True,
        timeout=240,
    )
    for kernels in ("native", "reference"):
        assert_close(weights_of(tmp_path / "plain"), weights_of(tmp_path / kernels), 1e-4)


def run_ranks(*rank_flags):
    """One rank for each list of flags. They talk through shared memory."""
    ranks = [word for flags in rank_flags for word in (":", "-n", "1", *command_line("train", *flags))][1:]
    command = [MPIEXEC, *ON_THIS_HOST, *ranks]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, stdin=subprocess.DEVNULL)


def stop_rank_1(folder, update, number):
    """A plugin that sends rank 1 a signal, once."""
    source = f"""
        import os, pathlib
        from sockeye_lite.training import EXTENSIONS, Extension

        @EXTENSIONS.register("stop")
        class Stop(Extension):
            def __call__(self, trainer):
                done = pathlib.Path(__file__).with_suffix(".done")
                if trainer.model.communicator.rank == 1 and trainer.progress.updates == {update} and not done.exists():
                    done.touch()
                    os.kill(os.getpid(), {int(number)})
    """
    return {"plugin": write_lines(folder / f"stop{update}.py", [textwrap.dedent(source)]), "extensions": "stop"}


@needs_mpi
def test_two_ranks_equal_one_and_hand_over_to_other_layouts(toy, tmp_path):
    options = {**SGD, "decode_and_evaluate": 3, "decode_beam_size": 1}
    toy.train(tmp_path / "alone", **options)
    toy.train(tmp_path / "job", **options, max_updates=4)
    result = run_ranks(*(toy.flags(tmp_path / name, **options, max_updates=8) for name in ("job", "not shared")))
    assert result.returncode == 0 and result.stderr.count("2 rank(s)") == 1, result.stderr
    assert not (tmp_path / "not shared").exists()
    toy.train(tmp_path / "job", **options, threads=3)
    assert_close(weights_of(tmp_path / "alone"), weights_of(tmp_path / "job"), 1e-5)
    for alone, job in zip(metrics_of(tmp_path / "alone"), metrics_of(tmp_path / "job"), strict=True):
        assert job == pytest.approx(alone, rel=1e-4)


@needs_mpi
def test_a_compressed_job_survives_a_signal_and_a_dead_rank(toy, tmp_path):
    def job(name, **more):
        return run_ranks(*[toy.flags(tmp_path / name, gradient_compression_type="2bit", **more)] * 2)

    assert job("unbroken").returncode == 0
    stopped = job("broken", **stop_rank_1(tmp_path, 2, signal.SIGTERM))
    assert stopped.returncode == 143 and "Saved the state of update 3" in stopped.stderr
    assert job("broken", **stop_rank_1(tmp_path, 7, signal.SIGKILL)).returncode not in (0, 143)
    assert "Going on after update 4" in job("broken", plugin=[], extensions=[]).stderr
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


@needs_mpi
@pytest.mark.parametrize("difference", ["batch_size", "validation_target", "source"])
def test_ranks_that_differ_or_fail_end_the_job_with_the_cause(toy, tmp_path, difference):
    value, message = {
        "batch_size": (64, "--batch-size is 128 on rank 0, but 64 on rank 1"),
        "validation_target": (toy.val_source, "the validation data is"),
        "source": ("missing", "Cannot read missing"),
    }[difference]
    result = run_ranks(toy.flags(tmp_path / "run"), toy.flags(tmp_path / "run", **{difference: value}))
    assert result.returncode == 2 and message in result.stderr, result.stderr


@needs_mpi
def test_an_array_that_is_too_large_for_one_message_travels_in_pieces(tmp_path):
    script = """
        import numpy as np
        from sockeye_lite.training.distributed import communicator

        class Limited:
            def __init__(self, world):
                self.world = world

            def __getattr__(self, name):
                def call(*arguments):
                    assert all(each.nbytes <= 64 for each in arguments if isinstance(each, np.ndarray))
                    return getattr(self.world, name)(*arguments)
                return call

        communicator.MAX_MESSAGE_BYTES = 64
        job, first = communicator.connect(), np.arange(70.0).reshape(7, 10)
        job._world = Limited(job._world)
        assert np.array_equal(job.sum(first * (job.rank + 1)), 3 * first)
        assert np.array_equal(job.gather(first * (job.rank + 1)), [first, 2 * first])
        assert job.broadcast_bytes(bytes(range(200)) * job.rank, 1) == bytes(range(200))
        assert job.sum(np.zeros((0, 3))).shape == (0, 3) and job.broadcast_bytes(b"") == b""
        assert job.local_rank() == job.rank
    """
    ranks = ["-n", "2", sys.executable, "-m", "mpi4py", "-c", textwrap.dedent(script)]
    subprocess.run([MPIEXEC, *ON_THIS_HOST, *ranks], cwd=ROOT, check=True, timeout=120, stdin=subprocess.DEVNULL)
