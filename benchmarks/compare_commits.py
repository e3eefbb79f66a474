"""Trains and translates Multi30k with two versions, and compares the results bit for bit.

Each version is a commit, which is installed outside the checkout, or the folder of an environment that has one.
Further flags go to the trainer. The exit code is 1 if any result differs.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import data_flags, measure, multi30k

CHECKOUT = Path(__file__).resolve().parents[1]
SHORT = ["--max-updates", 150, "--checkpoint-interval", 50]
CASES = {
    "quick": ["--config", "quick"],
    "rnn": ["--config", "rnn", *SHORT],
    "convs2s": ["--config", "convs2s", *SHORT],
    "resume": ["--config", "quick", *SHORT],  # OLD begins the run that NEW finishes
}
TIMINGS = re.compile(r"\t(time-elapsed|target-tokens-per-second)=[^\t\n]*")
ISOLATED = {"PYTHONPATH": ""}  # or both versions could import the same checkout


def environment_of(version, folder):
    """Returns the environment that `version` names. A commit is installed under `folder`, unless it already is."""
    if Path(version, "bin", "sockeye-lite-train").exists():
        return Path(version).resolve()
    commit = measure(["git", "-C", CHECKOUT, "rev-parse", "--verify", f"{version}^{{commit}}"]).output.strip()
    environment = folder / commit[:12]
    if not (environment / "bin" / "sockeye-lite-train").exists():
        print(f"Installing {version} in {environment}", flush=True)
        measure([sys.executable, "-m", "venv", environment])
        measure([environment / "bin" / "pip", "install", f"git+{CHECKOUT.as_uri()}@{commit}"], **ISOLATED)
    return environment


def train_command(environment, flags, model):
    return [environment / "bin" / "sockeye-lite-train", "--kernels", "native", *data_flags("tok"), *flags, "-o", model]


def begin(environment, flags, model):
    """Trains until shortly after the first checkpoint, and stops the run with SIGTERM."""
    command = ["env", "PYTHONPATH=", *map(str, train_command(environment, flags, model)), "--quiet"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not (model / "params.best").exists():
            time.sleep(0.01)
        time.sleep(0.5)
        process.terminate()
    if process.returncode != 143:
        sys.exit(f"The run ended with code {process.returncode} before SIGTERM could stop it.")


def train_and_translate(environment, flags, model):
    """Returns the seconds that each took, and the results by name."""
    output = model.with_suffix(".de")
    training = measure(train_command(environment, flags, model), **ISOLATED)
    translate = [environment / "bin" / "sockeye-lite-translate", "--output-type", "translation_with_score"]
    translating = measure([*translate, "-m", model, "-i", multi30k("val", "tok", "en"), "-o", output], **ISOLATED)
    weights = [*model.glob("params.*"), model / "training_state" / "params"]
    results = {
        **{str(path.relative_to(model)): path.read_bytes() for path in weights},
        "metrics": TIMINGS.sub("", (model / "metrics").read_text(encoding="utf-8")),
        "translations": output.read_bytes(),
    }
    return (training.seconds, translating.seconds), results


def compare(case, environments, flags, folder, new_first):
    """Prints one case's times and differences, and returns whether the results are the same."""
    seconds, results = {}, {}
    for name in ("new", "old") if new_first else ("old", "new"):
        if (case, name) == ("resume", "new"):
            begin(environments["old"], flags, folder / name)
        seconds[name], results[name] = train_and_translate(environments[name], flags, folder / name)
    old, new = results["old"], results["new"]
    different = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    times = "; ".join(
        f"{step} {before:.1f} s old, {after:.1f} s new"
        for step, before, after in zip(("train", "translate"), seconds["old"], seconds["new"], strict=True)
    )
    verdict = f"DIFFERENT {', '.join(different)}" if different else f"the same {', '.join(sorted(old))}"
    print(f"{case}: {verdict}\n  {times}{' (new trained the rest only)' * (case == 'resume')}", flush=True)
    return not different


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=1, help="repeat each case, with the other version first")
    parser.add_argument("--keep", type=Path, help="a folder for the models, and for environments to use again")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.keep or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        environments = {"old": environment_of(args.old, folder), "new": environment_of(args.new, folder)}
        same = [
            compare(
                case, environments, [*CASES[case], *flags], Path(tempfile.mkdtemp("", f"{case}-", folder)), turn % 2
            )
            for case in args.cases
            for turn in range(args.rounds)
        ]
    return 0 if all(same) else 1


if __name__ == "__main__":
    sys.exit(main())
