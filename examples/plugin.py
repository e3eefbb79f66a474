"""Adds a schedule and an extension. examples/plugin.yaml selects them."""

from dataclasses import dataclass

from sockeye_lite import Options, option
from sockeye_lite.lr_scheduler import SCHEDULERS, LearningRateScheduler
from sockeye_lite.training import EXTENSIONS, Extension


@dataclass(frozen=True)
class HalvingOptions(Options):
    """Halving schedule"""

    halve_every: int = option(1000, "Updates between two halvings of the rate.", minimum=1)


@SCHEDULERS.register("halving")
class Halving(LearningRateScheduler):
    options_type = HalvingOptions

    def factor(self, update):
        return 0.5 ** (update // self.options.halve_every)


@EXTENSIONS.register("largest-gradient")
class LargestGradient(Extension):
    saved = ("largest",)  # survives a resume
    largest = 0.0

    def __call__(self, trainer):
        self.largest = max(self.largest, trainer.step.gradient_norm)
        trainer.report({"largest-gradient-norm": self.largest})
