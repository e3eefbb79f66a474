"""Writes tests/fixtures/release-VERSION from the installed package.

Usage: RELEASE_ENVIRONMENT/bin/python tests/release/record.py RELEASE_CHECKOUT NEW_FOLDER

The runs are made in NEW_FOLDER and record its path, so choose a neutral one, such as /data/run.
"""

import ast
import importlib
import json
import pkgutil
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import surface
import yaml

import sockeye_lite
from sockeye_lite import constants

FOLDER = Path(__file__).resolve().parents[1] / "fixtures" / f"release-{sockeye_lite.__version__}"
COMMANDS = ("train", "prepare-data", "translate", "score", "evaluate", "average", "export", "cross-validate", "report")
WORDS = ("ab", "abc", "ba", "cab", "cc", "bca")

_COMMON = (
    "-s train.src -t train.trg -vs val.src -vt val.trg --num-layers 1 --batch-size 96 --keep-last-params 1 "
    "--threads 1 --kernels native --decode-and-evaluate 0 "
)
# The flags that a run always has, those that stop it halfway, and those that finish it.
RUNS = {
    "transformer": (
        "--config quick --subwords bpe:16 --softmax-samples 8 --transformer-model-size 16 "
        "--transformer-attention-heads 2 --transformer-feed-forward-num-hidden 16 --max-updates 160 "
        "--checkpoint-interval 140",
        "--max-checkpoints 1",
        "--max-checkpoints 2",
    ),
    "rnn": (
        "--encoder rnn --decoder rnn --rnn-num-hidden 8 --num-embed 8 -sf train.case -vsf val.case "
        "--source-factors-num-embed 2 --initial-learning-rate 0.02 --dropout 0.1 --checkpoint-interval 100",
        "--max-updates 200",
        "--max-updates 220",
    ),
    "cnn": (
        "--encoder cnn --decoder cnn --cnn-num-hidden 8 --num-embed 8 --max-seq-len 9 --initial-learning-rate 0.01 "
        "--dropout 0.1 --checkpoint-interval 100 --max-updates 200",
        None,  # SIGTERM, between the two checkpoints
        "",
    ),
}


def public_names():
    """Returns every name in an `__all__`, and the constants. Together they cover docs/python.md."""
    modules = ["sockeye_lite", *(each.name for each in pkgutil.walk_packages(sockeye_lite.__path__, "sockeye_lite."))]
    modules = [importlib.import_module(name) for name in modules if "operators_" not in name]  # MXNet's to load
    names = [f"{module.__name__}.{name}" for module in modules for name in getattr(module, "__all__", ())]
    names += [f"sockeye_lite.constants.{name}" for name in vars(constants) if name.isupper()]
    return sorted(names)


def write_data(folder):
    """Writes a task of reversing words. A source factor tells the words' lengths apart."""
    generator = random.Random(1)
    for split, count in (("train", 150), ("val", 10)):
        lines = [generator.choices(WORDS, k=generator.randint(1, 4)) for _ in range(count)]
        cases = [["long" if len(word) > 2 else "short" for word in line] for line in lines]
        files = {"src": lines, "trg": [line[::-1] for line in lines], "case": cases}
        if split == "val":
            files["factored"] = [map("{}|{}".format, *pair) for pair in zip(lines, cases, strict=True)]
        for suffix, rows in files.items():
            (folder / f"{split}.{suffix}").write_text("".join(" ".join(row) + "\n" for row in rows), encoding="utf-8")


def command_line(command, flags):
    return [Path(sys.executable).with_name(f"sockeye-lite-{command}"), *flags.split()]


def run(folder, command, flags):
    return subprocess.check_output(command_line(command, flags), cwd=folder, text=True, timeout=120).splitlines()


def interrupt_after_first_checkpoint(folder, name, flags):
    with subprocess.Popen(command_line("train", flags), cwd=folder) as process:
        while not (folder / name / "params.best").exists() and process.poll() is None:
            time.sleep(0.001)
        time.sleep(0.05)
        process.terminate()
    if process.returncode != 143 or len((folder / name / "metrics").read_text().splitlines()) != 1:
        sys.exit("The signal missed the time between the two checkpoints. Try again.")


def record_run(folder, name):
    """Leaves a half-trained model in `folder`, and returns commands for it with the results that they gave."""
    always, stop, finish = RUNS[name]
    flags = f"{_COMMON}{always} -o {name}"
    if stop:
        run(folder, "train", f"{flags} -q {stop}")
    else:
        interrupt_after_first_checkpoint(folder, name, f"{flags} -q")
    (folder / name / "log").unlink()
    for spare in ("tensorboard", "training_state.previous"):
        shutil.rmtree(folder / name / spare, ignore_errors=True)

    source = "val.factored" if "-sf" in always else "val.src"
    commands = {
        "translate": f"-m {name} -i {source} --threads 1",
        "score": f"-m {name} -s {source} -t val.trg --threads 1",
        "train": f"{flags} {finish}".strip(),
    }
    copy = shutil.copytree(folder, folder.with_name("resumed"))
    translations, scores, _ = (run(copy, command, flags) for command, flags in commands.items())
    rows = [line.split("\t")[1:] for line in (copy / name / "metrics").read_text().splitlines()]
    shutil.rmtree(copy)
    metrics = [{key: ast.literal_eval(value) for key, value in (cell.split("=") for cell in row)} for row in rows]
    for row in metrics:
        del row["converged"], row["time-elapsed"], row["target-tokens-per-second"]
    return {"commands": commands, "translations": translations, "scores": list(map(float, scores)), "metrics": metrics}


def write_yaml(name, values):
    text = yaml.safe_dump(json.loads(json.dumps(values)), default_flow_style=None, sort_keys=False, width=200)
    (FOLDER / name).write_text(text, encoding="utf-8")


def main(checkout, runs):
    shutil.rmtree(FOLDER, ignore_errors=True)
    shutil.copytree(checkout / "examples", FOLDER / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    write_yaml("flags.yaml", {command: surface.flags_of(command) for command in COMMANDS})
    write_yaml("presets.yaml", sorted(path.stem for path in checkout.glob("configs/*.yaml")))
    names = {name: surface.describe(surface.look_up(name)) for name in public_names()}
    write_yaml("names.yaml", {**names, "sockeye_lite.__version__": {}})  # it exists, but its value changes
    runs.mkdir(parents=True)
    write_data(runs)
    write_yaml("runs.yaml", {name: record_run(runs, name) for name in RUNS})
    shutil.move(runs, FOLDER / "runs")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
