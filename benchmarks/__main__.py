"""Measures sockeye-lite on this machine. SOCKEYE_LITE_DATA names the folder with the data."""

import argparse
import importlib
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import machine, report
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import Failure
from benchmarks.harness.workloads import WORKLOADS

NAMES = (
    *("training", "scaling", "decoding", "serving", "quality", "corpora", "words", "adapting", "real-text"),
    *("memory", "cleaning", "mining", "alignment", "large-data", "soak"),
)
BENCHMARKS = {name: importlib.import_module(f"benchmarks.{name.replace('-', '_')}") for name in NAMES}


def count(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def path(text):
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def option(help, metavar, type=str, **more):
    return {"help": help, "metavar": metavar, "type": type, **more}


OPTIONS = {
    "only": option("The parts to run.", "PART", nargs="+"),
    "flags": option("More flags for the command of ours that is measured, in quotes.", "FLAGS", shlex.split),
    "peers": option("A virtual environment with other toolkits. Those that it has take part.", "ENV", path),
    "against": option("Another built checkout of ours, which takes part too.", "CHECKOUT", path),
    "against_flags": option("What that checkout gets in place of --flags.", "FLAGS", shlex.split),
    "programs": option("Run only these, such as ours and pytorch. The first is the baseline.", "NAME", nargs="+"),
    "workloads": option("What to train, as in the benchmark training.", "NAME", nargs="+", choices=WORKLOADS),
    "updates": option("The timed updates of one measurement. Default: by the workload.", "N", count),
    "rounds": option("Measure so many times, and give the median.", "N", count),
    "threads": option("The numbers of threads to compare. They may exceed the cores.", "N", count, nargs="+"),
    "ranks": option("The number of MPI ranks.", "N", count),
    "megabits": option("Join the ranks by a link of this speed. It needs root and iproute2.", "N", count),
    "model": option("A model of quick, trained on the raw text. Default: one is trained first.", "FOLDER", path),
    "tuned": option("t5-small, fine-tuned on the memory. Default: that is done first.", "FOLDER", path),
    "presets": option("The presets to train.", "NAME", nargs="+"),
    "budgets": option("The time budgets, in minutes.", "N", float, nargs="+"),
    "form": option("The form of Multi30k's text.", "{tok,raw}", choices=("tok", "raw")),
    "split": option("The split to score. Choose recipes on val alone.", "{val,test}", choices=("val", "test")),
    "sizes": option("The numbers of pairs or lines. Default: by the part.", "N", count, nargs="+"),
    "seeds": option("One run is made with each.", "N", int, nargs="+"),
    "languages": option("The languages, as the files name them.", "CODE", nargs="+"),
    "catalogues": option("German message catalogues. Default: the system's.", "FILE.mo", path, nargs="+"),
    "requests": option("The number of requests.", "N", count),
    "scenarios": option("What to train.", "NAME", nargs="+", choices=BENCHMARKS["soak"].SCENARIOS),
    "kills": option("The least number of kills, which the scenarios share evenly.", "N", count),
}


def create_parser():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = parser.add_subparsers(dest="name", metavar="NAME")
    for name, module in BENCHMARKS.items():
        summary, as_written = module.__doc__.partition("\n")[0], argparse.RawDescriptionHelpFormatter
        own = names.add_parser(name, help=summary, description=module.__doc__, formatter_class=as_written)
        own.add_argument("--smoke", action="store_true", help="Try it in seconds, on a little generated data.")
        own.add_argument("--json", action="store_true", help="Write the machine and each row as a line of JSON.")
        own.add_argument("--keep", type=Path, metavar="FOLDER", help="A new folder for the models and other files.")
        for key, default in module.OPTIONS.items():
            settings = {**OPTIONS[key], **({"choices": module.PARTS} if key == "only" else {})}
            if default:
                settings["help"] += f" Default: {shlex.join(map(str, default)) if 'nargs' in settings else default}."
            own.add_argument(f"--{key.replace('_', '-')}", default=argparse.SUPPRESS, **settings)
    return parser


def join_flags(arguments):
    """Joins --flags with its value, or argparse would take a value such as --reproducible for an option."""
    words = iter(arguments)
    return [f"{word}={next(words, '')}" if word in ("--flags", "--against-flags") else word for word in words]


def run(module, options, folder):
    bench, output = Bench(options, folder), report.JsonLines() if options.json else report.Tables()
    output.begin(machine.description())
    for part in options.only:
        output.write(options.name, part, module.PARTS[part](bench))


def main():
    parser = create_parser()
    given = parser.parse_args(join_flags(sys.argv[1:]))
    if not given.name:
        return parser.print_help()
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists, and a resumed run would be timed short")
    module = BENCHMARKS[given.name]
    options = argparse.Namespace(**module.OPTIONS | (module.SMOKE if given.smoke else {}) | vars(given))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that no paused program is left behind
    try:
        with tempfile.TemporaryDirectory() as temporary:
            run(module, options, Path(given.keep or temporary).resolve())
    except Failure as failure:
        sys.exit(f"{given.name}: {failure}")


if __name__ == "__main__":
    main()
