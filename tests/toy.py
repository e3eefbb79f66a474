"""A task that a tiny model learns in seconds, and ways to run the commands on it."""

import contextlib
import importlib
import io
import random
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

import numpy as np
import yaml

from sockeye_lite import train
from sockeye_lite.config.plan import all_groups
from sockeye_lite.core.options import flags_by_name
from sockeye_lite.formats import params_file
from sockeye_lite.training.history import read_metrics

_CONFIGS = tempfile.TemporaryDirectory()
ROOT = Path(__file__).parents[1]
TIMINGS = ("time-elapsed", "target-tokens-per-second")

# A tiny size for each architecture.
SIZES = {
    "transformer": {
        "transformer_model_size": 32,
        "transformer_attention_heads": 4,
        "transformer_feed_forward_num_hidden": 48,
    },
    "rnn": {"rnn_num_hidden": 32, "num_embed": 32},
    "cnn": {"cnn_num_hidden": 32, "num_embed": 32},
}


def write_lines(path, lines):
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def read_lines(path):
    return Path(path).read_text(encoding="utf-8").splitlines()


def reversal_pairs(count, seed, alphabet="abcdefghij", longest=7):
    generator = random.Random(seed)
    sources = [generator.choices(alphabet, k=generator.randint(2, longest)) for _ in range(count)]
    return [" ".join(words) for words in sources], [" ".join(reversed(words)) for words in sources]


class ToyTask:
    """Reversing a few letters."""

    LEARNS = MappingProxyType(
        {
            "dropout": 0,
            "max_updates": 500,
            "checkpoint_interval": 125,
            "batch_size": 256,
            "no_bucketing": True,
            "optimizer": "muon",
            "initial_learning_rate": 0.01,
            "learning_rate_scheduler_type": "linear-decay",
        }
    )

    def __init__(self, folder, pairs=1500):
        training = reversal_pairs(pairs, 1)
        unseen = [pair for pair in zip(*reversal_pairs(100, 2), strict=True) if pair[0] not in training[0]][:40]
        for name, sides in (("train", training), ("val", zip(*unseen, strict=True))):
            for side, lines in zip(("src", "trg"), sides, strict=True):
                write_lines(folder / f"{name}.{side}", lines)
        self.source, self.target = folder / "train.src", folder / "train.trg"
        self.val_source, self.val_target = folder / "val.src", folder / "val.trg"

    def options(self, output, **overrides):
        """A short run with dropout on one context. An override of None removes an option."""
        encoder, decoder = (overrides.get(side) or "transformer" for side in ("encoder", "decoder"))
        options = {
            "source": self.source,
            "target": self.target,
            "validation_source": self.val_source,
            "validation_target": self.val_target,
            "output": output,
            "num_layers": 1,
            **SIZES[encoder],
            **SIZES[decoder],
            "batch_size": 128,
            "initial_learning_rate": 0.003,
            "max_updates": 12,
            "checkpoint_interval": 4,
            "decode_and_evaluate": 0,
            "threads": 1,
            **overrides,
        }
        return {name: value for name, value in options.items() if value is not None}

    def train(self, output, extensions=(), /, **overrides):
        return train.run(self.options(output, **overrides), extensions=extensions)

    def flags(self, output, **overrides):
        return as_flags(self.options(output, **overrides))


def as_flags(options):
    """Returns a command line. Options that have no flag go into a config file."""
    declared = flags_by_name(all_groups())
    details = {name: value for name, value in options.items() if name in declared and declared[name].config_only}
    flags = []
    if details:
        with tempfile.NamedTemporaryFile("w", suffix=".yaml", dir=_CONFIGS.name, delete=False) as file:
            yaml.safe_dump(details, file)
        flags += ["--config", file.name]
    for name, value in options.items():
        if name in details:
            continue
        values = [] if value is True else value if isinstance(value, list | tuple) else [value]
        flags += ["--" + name.replace("_", "-"), *map(str, values)]
    return flags


@dataclass
class Result:
    returncode: int
    stdout: str
    stderr: str


def call(command, *arguments):
    """Runs a command's `main` in this process, which saves importing MXNet again."""
    main = importlib.import_module(f"sockeye_lite.cli.{command.replace('-', '_')}").main
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    with contextlib.redirect_stdout(io.StringIO()) as stdout, contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            code = main([str(each) for each in arguments])
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Result(code, stdout.getvalue(), stderr.getvalue())


def command_line(command, *arguments):
    return [sys.executable, "-m", f"sockeye_lite.cli.{command.replace('-', '_')}", *map(str, arguments)]


def spawn(command, *arguments, **keywords):
    """Runs a command as a process of its own."""
    return subprocess.run(
        command_line(command, *arguments), capture_output=True, encoding="utf-8", timeout=240, **keywords
    )


def isolate_plugins(monkeypatch, *registries):
    """Makes what a test's plugins add to these registries end with the test."""
    for registry in registries:
        monkeypatch.setattr(registry, "_parts", dict(registry._parts))
    for name in [name for name in sys.modules if name.startswith("_sockeye_lite_plugin_")]:
        monkeypatch.delitem(sys.modules, name)


def refusal(result):
    """The one message of a command that refused its input."""
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    (message,) = [line for line in result.stderr.splitlines() if ": error: " in line]
    return message


def weights_of(folder, name="training_state/params"):
    return params_file.load_weights(Path(folder) / name)


def metrics_of(folder):
    """The rows of `metrics`, without timings."""
    rows = read_metrics(Path(folder) / "metrics")
    return [
        {"number": row.number, **{key: row.values[key] for key in row.values if key not in TIMINGS}} for row in rows
    ]


def outcome(folder):
    """All that an interruption must not change."""
    files = [*Path(folder).glob("params.*"), Path(folder) / "training_state" / "params"]
    return {path.name: path.read_bytes() for path in files}, metrics_of(folder)


def snapshot(folder):
    paths = [path for path in Path(folder).rglob("*") if path.suffix != ".pyc"]  # importing a plugin may write one
    return {str(path): path.read_bytes() for path in paths if path.is_file()}


def assert_close(left, right, tolerance):
    """Two mappings of arrays agree. Each array may be off by `tolerance` times its own largest value."""
    assert left.keys() == right.keys()
    for name, array in left.items():
        np.testing.assert_allclose(right[name], array, rtol=0, atol=tolerance * np.abs(array).max(), err_msg=name)
