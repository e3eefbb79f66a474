"""Kills real training runs at random moments, and compares each finished run with an unbroken twin.

Each restart draws another number of cores, contexts or ranks. Between the kills, writes fail and the newest state is
damaged. The runs have no --reproducible, but for the scenario of that name. It fails if any ends with other bits.
"""

import contextlib
import itertools
import random
import resource
import signal
import time
from collections import Counter
from typing import NamedTuple

from benchmarks.harness.processes import ROOT, Failure, Process, failure, measure, ours, send_signal

# Short updates, a checkpoint every five and a state every other, so that many kills land inside a save.
OFTEN = "--checkpoint-interval 5 --save-interval 0.03 --keep-last-params 2"
SAVES = f"{OFTEN} --validation-split 20"
RUN = f"""{SAVES} --batch-size 128 --initial-learning-rate 0.01 --learning-rate-warmup 20 --ema-decay 0.9
    --learning-rate-reduce-num-not-improved 2 --max-num-checkpoint-not-improved -1 --max-updates 100
    --decode-and-evaluate 0"""
SMALL = f"{RUN} --num-layers 1 --transformer-model-size 32 --transformer-feed-forward-num-hidden 48"
LARGE_BATCHES = f"{SMALL} --batch-size 2048 --no-bucketing"
SCENARIOS = {  # words in capitals stand for files
    "transformer": f"{SMALL} --decode-and-evaluate 5",
    "rnn": f"{RUN} --encoder rnn --decoder rnn --num-layers 1 --rnn-num-hidden 32 --num-embed 32",
    "cnn-muon": f"{RUN} --encoder cnn --decoder cnn --num-layers 1 --cnn-num-hidden 32 --num-embed 32 --optimizer muon",
    "bfloat16": f"{SMALL} --dtype bfloat16",
    "compression": f"{LARGE_BATCHES} --gradient-compression-type 2bit",
    "sampled-softmax": f"{RUN} --params T5 --softmax-samples 1",
    "lora": f"{RUN} --params T5 --lora-rank 2",
    "ensemble": f"{SAVES} --config auto --ensemble-size 2 --max-updates 80",
    "budget": f"{SAVES} --config auto --time-budget 8s",
    "copy": f"{SMALL} --copy --coverage-loss 0.1",
    "transducer": f"{SMALL} --transducer --copy",
    "concatenation": f"{SMALL} --config JOINING",
    "languages": f"{SMALL} -s A.en B.en -t A.de B.fr",
    "held-out": f"{OFTEN} --config auto --ensemble-size 2 --max-updates 100",
    "choosing": f"{LARGE_BATCHES} --config CHOOSING --validation-split 100",
    "comparable": f"{SMALL} --comparable-source SOURCE --comparable-target TARGET",
    "reference": f"{SMALL} --kernels reference",
    "reproducible": f"{LARGE_BATCHES} --reproducible",
}
CONFIGS = {
    "JOINING": ["concatenation: 0.4"],
    "CHOOSING": [f"choose-{each}: true" for each in ("length-penalty", "beam-size", "weights")],
}
ENDING = ("held-out", "choosing")  # half of their kills wait for the last update
EVENTS = ("SIGKILL", "SIGTERM", "failed writes", "damaged states", "runs", "different results")
TIMINGS = ("time-elapsed", "target-tokens-per-second")


class Layout(NamedTuple):
    threads: int
    device_ids: str = "-1"  # a context for each thread. It is always given, or a resumed run would keep the last one
    ranks: int = 1

    def command(self, flags, folder):
        devices = ["--threads", self.threads, "--device-ids", *self.device_ids.split()]
        yielding = ["env", "MPIR_CVAR_ENABLE_HEAVY_YIELD=1"]  # or a waiting rank would spin on the core of another
        return [*yielding, *ours("train", *flags, *devices, "-o", folder, ranks=self.ranks)]


LAYOUTS = {  # with their weights: a job of several ranks takes longer to start
    **{Layout(1): 5, Layout(2): 5, Layout(3): 2, Layout(4): 2, Layout(2, "0"): 2, Layout(2, "0 1 2"): 1},
    **{Layout(1, ranks=2): 2, Layout(1, ranks=3): 1},
}


def finish(flags, folder, layout):
    """Trains to the end, and returns all that an interruption must not change."""
    measure(layout.command(flags, folder))
    paths = [*folder.glob("params.*"), folder / "training_state/params", folder / "config"]
    files = {path.name: path.read_bytes() for path in paths}
    return files, [cell for cell in (folder / "metrics").read_text().split() if not cell.startswith(TIMINGS)]


class Soak:
    """The runs of one scenario with one seed, on the task of reversing letters."""

    def __init__(self, bench, name, seed, kills):
        self.bench, self.counts, self.chance = bench, Counter(), random.Random(f"{seed} {name}")
        words = [self.chance.choices("abcdefghij", k=self.chance.randint(2, 8)) for _ in range(800)]
        sources, targets = [" ".join(each) for each in words], [" ".join(reversed(each)) for each in words]
        files = {"SOURCE": bench.write("unaligned", sources[700:]), "TARGET": bench.write("unaligned", targets[700:])}
        files["T5"] = ROOT / "tests/fixtures/pretrained/t5"
        files |= {word: bench.write("config", lines) for word, lines in CONFIGS.items()}
        for word, lines in {"A.en": sources, "A.de": targets, "B.en": sources[:200], "B.fr": sources[:200]}.items():
            files[word] = (path := bench.write("text", lines)).rename(f"{path}-{word}")
        flags = [files.get(word, word) for word in SCENARIOS[name].split()]
        data = [] if "-s" in flags else bench.write_sides(sources[:700], targets[:700])
        self.flags = [*data, *flags, *bench.options.flags]
        self._kills, self._twins, self._has_ending = kills, {}, name in ENDING

    def has_kills_left(self):
        return self.counts["SIGKILL"] + self.counts["SIGTERM"] < self._kills

    def draw_layout(self):
        return self.chance.choices(list(LAYOUTS), list(LAYOUTS.values()))[0]

    def run(self):
        """Interrupts one run until it finishes or the kills are used up, and compares it with its twin."""
        folder, first = self.bench.new_path("run"), self.draw_layout()

        def next_layout():  # a run that has saved no state begins anew, so it must begin as its twin does
            return self.draw_layout() if (folder / "training_state").exists() else first

        while self.has_kills_left() and self.interrupt(folder, next_layout()):
            if self.chance.random() < 0.08:
                self.damage_newest_state(folder)
        is_different = finish(self.flags, folder, next_layout()) != self.twin(folder, first)
        self.counts.update({"runs": 1, "different results": is_different})

    def twin(self, folder, layout):
        if "--time-budget" in self.flags:  # each run has timed the machine for itself
            return finish(["--config", folder / "args.yaml"], self.bench.new_path("twin"), layout)
        layout = Layout(1) if "--reproducible" in self.flags else layout
        if layout not in self._twins:
            self._twins[layout] = finish(self.flags, self.bench.new_path("twin"), layout)
        return self._twins[layout]

    def interrupt(self, folder, layout):
        """Starts the command and ends it. Returns False if it had finished by then."""
        chance, is_alone = self.chance, layout.ranks == 1
        event = "failed writes" if is_alone and chance.random() < 0.08 else chance.choice(["SIGKILL", "SIGTERM"])
        with Process(layout.command(self.flags, folder), timeout=600) as process:
            if event != "failed writes" and is_alone and chance.random() < 0.1:  # while it starts
                time.sleep(chance.uniform(0, 1))
            elif self._has_ending and chance.random() < 0.5:
                process.wait_for(r"after (update 100,|100 updates)")
                time.sleep(chance.uniform(0, 1))
            else:
                process.wait_for(r"^(Contexts:|The ensemble has)")
                time.sleep(chance.uniform(0, 0.3))
            pids = process.family()
            victim = pids[0] if is_alone else chance.choice(pids[-layout.ranks :])  # ranks come after their launcher
            if event == "failed writes":  # they stop halfway through a file, as on a full disk
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(victim, resource.RLIMIT_FSIZE, (chance.randrange(10_000),) * 2)
            else:
                send_signal([victim], getattr(signal, event))
            code, log = process.wait(), process.output
        is_refused_write = event == "failed writes" and code == 1 and "File too large" in log
        if "Traceback" in log or (": error: " in log and not is_refused_write):
            raise failure(process.command, f"failed after {event}", log)
        if "Finished: " in log or "Already finished: " in log:
            return False
        self.counts[event] += 1
        return True

    def damage_newest_state(self, folder):
        """Changes a byte of one of its files, or cuts that short, if an older state is there to fall back on."""
        if {path.name for path in folder.glob("training_state*")} != {"training_state", "training_state.previous"}:
            return
        path = self.chance.choice(sorted(each for each in (folder / "training_state").iterdir() if each.stat().st_size))
        content = bytearray(path.read_bytes())
        place = self.chance.randrange(len(content))
        content[place] ^= 0xFF
        path.write_bytes(content[: self.chance.choice([place, None])])
        self.counts["damaged states"] += 1


def kills(bench):
    options, totals = bench.options, Counter()
    for seed, name in itertools.product(options.seeds, options.scenarios):
        soak = Soak(bench, name, seed, options.kills / len(options.scenarios))
        while soak.has_kills_left():
            soak.run()
        totals.update(soak.counts)
        yield {"scenario": name, **{event: soak.counts[event] for event in EVENTS}}
    yield {"scenario": "all", **{event: totals[event] for event in EVENTS}}
    if totals["different results"]:
        raise Failure("A run differs from its unbroken twin. --keep leaves both to compare.")


PARTS = {"kills": kills}
OPTIONS = {"only": list(PARTS), "scenarios": list(SCENARIOS), "kills": 1000, "seeds": [1], "flags": []}
SMOKE = {"scenarios": ["transformer"], "kills": 2}
