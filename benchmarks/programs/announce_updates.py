"""A plugin of sockeye-lite-train that prints the target tokens of each update."""

from sockeye_lite.training import EXTENSIONS, Extension


@EXTENSIONS.register("announce-updates")
class AnnounceUpdates(Extension):
    def __call__(self, trainer):
        if trainer.output:  # only the first rank has one
            print(f"update {trainer.step.tokens}", flush=True)
