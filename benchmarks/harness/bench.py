"""`Bench`: the options, the data and the working folder of a benchmark, and the steps that most of them take."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import smoke_data
from benchmarks.harness.data import Data, bleu
from benchmarks.harness.peer_environment import PeerEnvironment
from benchmarks.harness.processes import ROOT, Failure, Measured, measure, ours

T5_PREFIX = "translate English to German: "
# A checkout that is not built must fail, rather than be timed with the reference operators.
NATIVE = ("--kernels", "native")
_SMOKE_MODEL = ("--num-layers", 1, "--transformer-model-size", 32, "--transformer-feed-forward-num-hidden", 48)


@dataclass(frozen=True)
class Run(Measured):
    model: Path


class Bench:
    def __init__(self, options, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.options, self.folder, self.smoke = options, folder, options.smoke
        self.data = smoke_data.generate(folder / "data") if self.smoke else Data.real()
        self.peers = PeerEnvironment(getattr(options, "peers", None))
        self.quick = ["--config", "quick", *(_SMOKE_MODEL if self.smoke else ())]
        self.t5 = str(ROOT / "tests/fixtures/pretrained/t5") if self.smoke else "hf:google-t5/t5-small"

    def scaled(self, count, least=2):
        """Returns a number of pairs or lines, which shrinks with the data under --smoke."""
        return max(least, count // smoke_data.SCALE) if self.smoke else count

    def sizes(self, *usual):
        return self.options.sizes or list(map(self.scaled, usual))

    def new_path(self, name):
        """Returns a path in the working folder at which there is nothing yet."""
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(self.folder / each for each in names if not (self.folder / each).exists())

    def new_folder(self, name):
        (path := self.new_path(name)).mkdir()
        return path

    def write(self, name, lines):
        with (path := self.new_path(name)).open("w", encoding="utf-8") as file:
            file.writelines(line + "\n" for line in lines)
        return path

    def write_sides(self, sources, targets):
        """Writes a corpus, and returns the flags that name it."""
        return ["-s", self.write("source", sources), "-t", self.write("target", targets)]

    def write_pairs(self, pairs):
        return self.write_sides(*zip(*pairs, strict=True))

    def train(self, name, *flags, ranks=1, is_measured=True, smoke_updates=8):
        """Runs sockeye-lite-train. A run that `is_measured` gets --flags too."""
        model, more = self.new_path(name), self.options.flags if is_measured else ()
        if self.smoke:
            flags += ("--max-updates", smoke_updates, "--batch-size", 256, "--threads", 1)
        return Run(**vars(measure(ours("train", *NATIVE, *flags, *more, "-o", model, ranks=ranks))), model=model)

    def train_quick(self, name, *flags, **keywords):
        """Trains the preset `quick` on raw text."""
        return self.train(name, *self.quick, *self.data.validation("raw"), *flags, **keywords)

    @functools.cached_property
    def model(self):
        """The folder of `quick`, trained on all the raw text."""
        return self.options.model or self.train_quick("quick", *self.data.training("raw"), is_measured=False).model

    def load(self, model, **flags):
        import sockeye_lite  # only now that `processes` has a copy of the environment

        try:
            return sockeye_lite.load(model, **flags)
        except sockeye_lite.InputError as error:
            raise Failure(error) from None

    def bleu(self, model, split, form="raw", **flags):
        """Translates a split of Multi30k, and returns its BLEU."""
        sources, references = self.data.sides(split, form)
        return bleu(self.load(model, **flags).translate(sources), references, form)
