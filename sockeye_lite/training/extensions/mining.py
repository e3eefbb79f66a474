"""Self-supervised training on comparable text (Ruiter et al., 2019): the model mines its own further training pairs."""

import logging
import math
from collections.abc import Callable, Iterable

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.cleaning.cleaner import HeldOutText
from sockeye_lite.core import files
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.data_io.validation_set import ValidationSet
from sockeye_lite.inference import Translator
from sockeye_lite.mining.comparable import ComparableIter, ComparableOptions
from sockeye_lite.mining.margins import NO_LINKS, Links
from sockeye_lite.mining.miner import MAX_EXAMPLES, Miner, spread
from sockeye_lite.model import ModelBundle
from sockeye_lite.training.extension import Extension, Priority, TrainerState, Trigger, at_checkpoint
from sockeye_lite.training.run_data import RunData

logger = logging.getLogger(__name__)


class Mining(Extension):
    """Between two epochs, replaces the mined pairs by those that the present model finds."""

    priority = Priority.REACT  # after a checkpoint, which may end the run
    saved = ("rounds", "last_epoch")

    def __init__(
        self,
        data: ComparableIter,
        model: ModelBundle,
        translator: Callable[[], Translator],
        held_out: Iterable[ValidationSet],
        options: ComparableOptions,
    ) -> None:
        """`model` holds the live weights. No pair with a sentence of the `held_out` sets is trained on."""
        self.options = options
        self.rounds = self.last_epoch = 0
        self._data, self._model, self._translator = data, model, translator
        self._held_out = HeldOutText(line for each in held_out for line in (*each.sources, *each.references))

    @property
    def trigger(self) -> Trigger:
        def due(trainer: TrainerState) -> bool:
            epochs = trainer.progress.epochs
            # A run that ends here mines when it is resumed, before its next update.
            goes_on = not (trainer.signal or trainer.stop_reason)
            return goes_on and epochs == int(epochs) >= self.last_epoch + self.options.comparable_interval

        return due

    def start(self, trainer: TrainerState) -> None:
        self._publish(trainer)  # a kill may have left the file ahead of the state

    def __call__(self, trainer: TrainerState) -> None:
        communicator = trainer.model.communicator
        with trainer.model.averaged():
            mined = NO_LINKS if communicator.rank else self._mine(trainer)
        sources, targets, scores = communicator.broadcast_json([array.tolist() for array in mined])
        self._data.replace_mined(Links(np.array(sources, np.int64), np.array(targets, np.int64), np.array(scores)))
        self.rounds, self.last_epoch = self.rounds + 1, int(trainer.progress.epochs)
        self._publish(trainer)

    def _mine(self, trainer: TrainerState) -> Links:
        text, earlier, translator = self._data.text, self._data.mined, self._translator()
        translator.set_weights(trainer.model.checkpoint_params)
        miner = Miner(self._model, translator, text, self._examples())  # on one thread, so that any count agrees
        matches, threshold = miner.mine(self.options.comparable_threshold)
        if threshold is None:
            logger.warning("There are too few comparable sentences to infer a threshold. Give --comparable-threshold.")
        threshold = math.inf if threshold is None else threshold + self.rounds * self.options.comparable_threshold_step
        accepted = matches.take(matches.values >= threshold)
        mined = accepted.take(~np.logical_or(*map(self._held_out.holds, text.lines(accepted))))
        new = set(zip(mined.sources, mined.targets, strict=True)) - set(zip(*earlier[:2], strict=True))
        logger.info(
            "Mined %s pairs after epoch %d, of which %s are new, from %s candidates with the threshold %.2f.",
            *(f"{len(mined.values):,}", trainer.progress.epochs, f"{len(new):,}", f"{len(matches.values):,}"),
            threshold,
        )
        if left_out := len(accepted.values) - len(mined.values):
            logger.info("Left out %d more, which share a sentence with the validation data.", left_out)
        return mined

    def _examples(self) -> Pairs:
        """Returns parallel pairs and mined ones, which bring the words that only the comparable text has."""
        parallel, mined = self._data.parallel, self._data.mined
        given = parallel.take(parallel.draw(min(len(parallel), MAX_EXAMPLES)))
        return Pairs.join([given, self._data.text.pairs(mined.take(spread(len(mined.values), MAX_EXAMPLES)))])

    def _publish(self, trainer: TrainerState) -> None:
        if trainer.output:
            files.write_if_changed(
                trainer.output / C.MINED_NAME, "".join(self._data.text.table(self._data.mined)).encode()
            )


class MinedCount(Extension):
    """Reports at each checkpoint how many mined pairs are being trained on."""

    def __init__(self, data: ComparableIter) -> None:
        self._data = data

    @property
    def trigger(self) -> Trigger:
        return at_checkpoint

    def __call__(self, trainer: TrainerState) -> None:
        trainer.report({"mined-pairs": len(self._data.mined.values)})


def mining_extensions(
    trainer: TrainerState,
    data: RunData,
    model: ModelBundle,
    translator: Callable[[], Translator],
    options: ComparableOptions,
) -> list[Extension]:
    """Returns the extensions of a run on comparable text, and none for any other."""
    if not isinstance(batches := trainer.model.train_iter, ComparableIter):
        return []
    return [Mining(batches, model, translator, data.validation_sets.values(), options), MinedCount(batches)]
