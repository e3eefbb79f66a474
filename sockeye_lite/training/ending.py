"""The end of a run. It chooses on the validation pairs, calibrates the confidence, and may then train on those pairs.

All of that follows from the last training state, which it leaves as it is. So an interruption only repeats it, and a
run that is made longer still has pairs that it has never seen.
"""

import contextlib
import json
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.formats import params_file
from sockeye_lite.inference import Translation
from sockeye_lite.inference.confidence import calibrate
from sockeye_lite.inference.options import SearchOptions, parse_generation
from sockeye_lite.lr_scheduler import LearningRateScheduler
from sockeye_lite.model.ensemble import split_members
from sockeye_lite.training.averaging import mean_weights
from sockeye_lite.training.choosing import Chooser, Trial
from sockeye_lite.training.ensemble import Model
from sockeye_lite.training.extension import TrainerState
from sockeye_lite.training.extensions.validation import Validation
from sockeye_lite.training.final_score import report_score
from sockeye_lite.training.run_data import RunData
from sockeye_lite.training.run_folder import RunFolder

logger = logging.getLogger(__name__)

OUTCOME_KEY = "outcome"  # of `config`

_PAIRS_PER_LINE = 100  # trained pairs for one that is translated. No clock decides that, or results would depend on it
_CHOOSING_COST = 0.04  # its usual share of the run
_FEWEST_LINES, _USUAL_LINES, _MOST_LINES = 20, 200, 1000
_FEWEST_TO_CHOOSE = 100  # lines
_USUAL_TRIALS, _MOST_TRIALS = 6, 9
_REHEARSED_SHARE, _REHEARSED_LINES = 0.05, (8, 32)  # of the lines, within these bounds
_HELD_OUT_RATE = 0.25  # of the initial learning rate


@dataclass(frozen=True)
class EndingOptions(Options):
    """Validation"""

    choose_length_penalty: bool = option(False, "At the end, try others on the validation pairs.", config_only=True)
    choose_repetition_penalty: bool = option(False, "The same for a penalty on repeated tokens.", config_only=True)
    choose_beam_size: bool = option(False, "The same for the beam.", config_only=True)
    choose_weights: bool = option(False, "The same for the last checkpoint, and means of several.", config_only=True)
    held_out_training: float = option(
        0.0,
        "At the very end, train for this share of the run's length with the pairs that a small corpus held out.",
        minimum=0,
        maximum=1,
        config_only=True,
    )

    @property
    def chooses(self) -> bool:
        return any(
            (self.choose_length_penalty, self.choose_repetition_penalty, self.choose_beam_size, self.choose_weights)
        )

    def cost(self, data: RunData, translating: float | None = None) -> float:
        """Returns about how long the end takes, as a share of all updates. Its `translating` may have been timed."""
        translating = _CHOOSING_COST * self.chooses if translating is None else translating
        return translating + self.held_out_training * data.misses_held_out

    def workload(self, validation: Validation, samples: int) -> tuple[np.ndarray, int]:
        """Returns the validation pairs that a run of so many `samples` translates, and in how many further ways."""
        allowed = samples // _PAIRS_PER_LINE
        count = min(_MOST_LINES, max(_FEWEST_LINES, min(_USUAL_LINES, allowed), allowed // _USUAL_TRIALS))
        numbers = validation.draw(max(count, len(validation.decoded)))
        return numbers, max(0, allowed // len(numbers) - 1) if self.chooses and len(numbers) >= _FEWEST_TO_CHOOSE else 0

    def rehearse(self, validation: Validation, trainer: TrainerState) -> float:
        """Times a few lines, and returns the seconds that the end of the run will spend on translating."""
        progress, (fewest, most) = trainer.progress, _REHEARSED_LINES
        samples = progress.samples * (trainer.limits.max_updates or 0) // progress.updates
        numbers, trials = self.workload(validation, samples)
        lines, translator = len(numbers) * min(1 + trials, _MOST_TRIALS), validation.live_translator(trainer)
        for count in (1, min(most, max(fewest, int(_REHEARSED_SHARE * lines)))):  # the first only warms up
            drawn, started = validation.draw(count), time.perf_counter()
            validation.scores(drawn, [each.text for each in validation.translate(translator, drawn)])
        return (time.perf_counter() - started) * lines / len(drawn)


@dataclass(frozen=True)
class Outcome:
    """What the end of a run has found, as the model's `config` records it."""

    origin: str  # a checksum of all that it follows from
    decoding: Mapping[str, Any]
    params: str  # the checksum of `params.best`, if that is not the best checkpoint
    summary: str

    @classmethod
    def read(cls, folder: Path) -> "Outcome | None":
        with contextlib.suppress(InputError, TypeError, ValueError, KeyError):
            stored = cls(**safe_yaml.load_mapping(folder / C.CONFIG_NAME)[OUTCOME_KEY])
            return replace(stored, decoding=parse_generation(dict(stored.decoding), C.CONFIG_NAME))
        return None


class Ending:
    def __init__(
        self,
        options: EndingOptions,
        trainer: TrainerState,
        validation: Validation,
        folder: RunFolder | None,
        with_held_out: Callable[[], BaseParallelSampleIter] | None,
        edited: Collection[str],
    ) -> None:
        """`with_held_out` makes the batches of a corpus that misses them. The user has `edited` some settings."""
        self._options, self._trainer, self._validation, self._folder = options, trainer, validation, folder
        self._with_held_out, self._edited = with_held_out, edited
        self.outcome = self._stored_outcome(folder) if folder and trainer.finished else None

    def _origin(self) -> str:
        best, last = self._trainer.history.best_first()[0], self._trainer.history.checkpoints[-1]
        facts = [best.checksum, last.checksum, self._options.plain(), self._validation.options.plain()]
        return f"{files.checksum(json.dumps(facts).encode()):08x}"

    def _stored_outcome(self, folder: RunFolder) -> Outcome | None:
        outcome, weights = Outcome.read(folder.path), folder.path / C.PARAMS_BEST_NAME
        if not outcome or outcome.origin != self._origin():
            return None
        if outcome.params and not (weights.is_file() and _checksum(files.read_blocks(weights)) == outcome.params):
            return None
        folder.has_final_weights = bool(outcome.params)
        return outcome

    def run(self) -> None:
        """Sets `outcome` on the rank that has the folder, and writes any new weights. All ranks must call it."""
        model, folder = self._trainer.model, self._folder
        if model.communicator.broadcast_json(bool(self.outcome or not (folder and folder.best))):
            if self.outcome:
                logger.info("%s", self.outcome.summary)
            return
        with _Weights(self._trainer, folder) as weights:
            outcome = self._measure(weights, folder) if folder else None
            if updates := self._held_out_updates():
                self._train_with_held_out(updates)
            if folder and outcome and (updates or not weights.are_the_best):
                content = params_file.encode_weights(model.checkpoint_params)
                files.write_atomically(folder.path / C.PARAMS_BEST_NAME, content)
                outcome, folder.has_final_weights = replace(outcome, params=_checksum(content)), True
        self.outcome = outcome

    def _measure(self, weights: "_Weights", folder: RunFolder) -> Outcome:
        """Leaves the chosen weights in the model."""
        validation = self._validation
        numbers, trials = self._options.workload(validation, self._trainer.progress.samples)
        translator = validation.live_translator(self._trainer)
        accepted, words = list(map(validation.data.accepted, numbers)), translator.translates_words

        def translate(trial: Trial) -> Sequence[Translation]:
            weights.load(trial.weights)
            return validation.translate(translator, numbers, **trial.search)

        best = Trial({}, weights.best)
        best = replace(best, outputs=translate(best))
        if trials:
            best = self._choose(Chooser(best, translate, accepted, words, trials), translator.options, weights)
            weights.load(best.weights)
        elif self._options.chooses:
            logger.info("The run is too small to choose its search settings or weights on the validation pairs.")
        chosen = [f"{flag_of(name)} {value:g}" for name, value in best.search.items()]
        chosen += [] if weights.are_the_best else [" averaged with ".join(path.name for path in best.weights)]
        if chosen:
            logger.info("The validation pairs favour %s.", " and ".join(chosen))
        assert folder.best
        texts = [each.text for each in best.outputs]
        summary = report_score(validation, translator, numbers, texts, folder.best.values["accuracy-val"])
        if not (calibration := calibrate(best.outputs, accepted, translator.judges_words)):
            logger.info("There are too few validation pairs to say how far an output can be trusted.")
        return Outcome(self._origin(), {**best.search, "calibration": calibration}, "", summary)

    def _choose(self, chooser: Chooser, search: SearchOptions, weights: "_Weights") -> Trial:
        """Tries first what gains most, as the trials may run out."""
        if self._options.choose_repetition_penalty and "repetition_penalty" not in self._edited:
            chooser.choose_repetition_penalty()
        if self._options.choose_length_penalty and "length_penalty_alpha" not in self._edited and search.is_beam_search:
            chooser.choose_length_penalty(search.length_penalty_alpha)
        if self._options.choose_weights:
            chooser.choose_weights(weights.candidates())
        if self._options.choose_beam_size and "beam_size" not in self._edited:
            chooser.choose_beam_size(search.beam_size)
        return chooser.best

    def _held_out_updates(self) -> int:
        """A run that another limit has cut short gets none."""
        is_due = self._with_held_out and self._trainer.has_decayed
        return int(self._options.held_out_training * self._trainer.progress.updates) if is_due else 0

    def _train_with_held_out(self, updates: int) -> None:
        assert self._with_held_out
        logger.info("The held-out pairs have served, so %d more updates learn them too.", updates)
        model = self._trainer.model
        own = model.train_iter, model.lr_scheduler, model.updates
        batches, schedule = self._with_held_out(), _LastDecay(model.lr_scheduler.base_rate, model.updates, updates)
        for member in model.members:
            member.synchronize()
            member.train_iter, member.lr_scheduler = batches, schedule
        for _ in range(updates):
            model.update()
        for member in model.members:
            member.train_iter, member.lr_scheduler, member.updates = own


class _LastDecay(LearningRateScheduler):
    """Falls from a share of the initial rate to zero, over so many `updates` after the `start`."""

    def __init__(self, rate: float, start: int, updates: int) -> None:
        super().__init__()
        self.base_rate, self._end, self._updates = _HELD_OUT_RATE * rate, start + updates, updates

    def factor(self, update: int) -> float:
        return (self._end - update + 1) / self._updates


class _Weights(contextlib.ExitStack):
    """Puts checkpoints or their means into the trainer's model. On exit, that has its own weights again."""

    def __init__(self, trainer: TrainerState, folder: RunFolder | None) -> None:
        super().__init__()
        self._model = trainer.model
        paths = [folder.params_of(each) for each in trainer.history.checkpoints] if folder else []
        self._kept = list(filter(Path.is_file, paths))
        self.best = [folder.params_of(folder.best)] if folder and folder.best else []
        self._loaded: Sequence[Path] = paths[-1:]  # which spares a large model a second copy of its weights
        self._own: dict[str, np.ndarray] = {}
        self.enter_context(self._model.averaged())

    @property
    def are_the_best(self) -> bool:
        return self._loaded == self.best

    def candidates(self) -> Iterator[list[Path]]:
        yield self._kept[-1:]
        yield from (self._kept[-count:] for count in (2, 4) if count <= len(self._kept))

    def load(self, paths: Sequence[Path]) -> None:
        if paths == self._loaded:
            return
        if not self._own:
            self._own = {name: array.copy() for name, array in self._model.checkpoint_params.items()}
            self.callback(_set_weights, self._model, self._own)
        _set_weights(self._model, mean_weights(paths) if len(paths) > 1 else params_file.load_weights(paths[0]))
        self._loaded = paths


def _set_weights(model: Model, weights: Mapping[str, np.ndarray]) -> None:
    for member, values in zip(model.members, split_members(weights), strict=True):
        member.set_params(values)


def _checksum(content: files.Content) -> str:
    return f"{files.checksum(content):08x}"
