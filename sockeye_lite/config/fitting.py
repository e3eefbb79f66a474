"""Completes a run's options with what depends on its data and its machine: `auto`, `adapt` and a time budget.

The run records the values, so it resumes with the same ones.
"""

import functools
import gc
import logging
import math
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from sockeye_lite.config import adapt, auto
from sockeye_lite.config.layers import AUTO, Config, Layers
from sockeye_lite.config.length import Length, schedule
from sockeye_lite.config.plan import Duration, Plan, RunOptions
from sockeye_lite.config.profile import Profile
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.log_file import muted
from sockeye_lite.core.options import flag_of
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.files.pipes import Pipes
from sockeye_lite.data_io.prepared import open_prepared
from sockeye_lite.training.ensemble import Model
from sockeye_lite.training.limits import Progress
from sockeye_lite.training.run_data import RunData, RunDataOptions

logger = logging.getLogger(__name__)

PRESETS = (AUTO, adapt.PRESET)  # those that are fitted
_DESCRIBE_LINES = {
    "word_by_word",
    "subwords",
    "source_vocab",
    "source_factors",
    "guided_alignment",
    "comparable_source",
}
LENGTHS = ("max_updates", "max_num_epochs")
_TYPICAL_EFFORT_PER_SECOND = 15_000  # only a first guess, which the timing corrects
_LEAST_GAIN = 1.02  # a finished run is not continued for less


class Fitter:
    """`before_data` chooses what reading the data needs, and `after_data` the rest."""

    def __init__(self, layers: Layers, inherited: Mapping[str, Any], started: float) -> None:
        """`inherited` are the parent's options. The time budget runs from `started`, by `time.perf_counter`."""
        self._layers, self._inherited, self._started = layers, inherited, started
        self._given = layers.asked()
        self._budget = _budget_of(layers)
        self._preset = next((name for name in PRESETS if name in layers.presets), None)
        if self._preset == adapt.PRESET and not self._given.get("params"):
            raise InputError(f"--config {adapt.PRESET} fine-tunes a model. Name it with --params.")
        self._profile: Profile | None = None
        self.pipes = Pipes(rereadable=self._preset == AUTO)

    def before_data(self) -> Plan:
        if self._preset == AUTO and self._given.get("params"):
            logger.info("auto: The model of --params is adapted, as by --config %s.", adapt.PRESET)
            self._layers = self._with(Config.preset(adapt.PRESET).values)
        elif self._preset == AUTO and (profile := self._read_profile()):  # without one, reading the data says why
            self._profile, self._layers = profile, self._using(auto.for_text(profile, self._given))
            draft = auto.for_training(profile, self._given, auto.expected_tokens(profile))
            return self._plan(self._with(draft.values))
        return self._plan(self._layers)

    def after_data(self, data: RunData, create_model: Callable[[Plan], Model]) -> Layers:
        """Returns all layers. `create_model` is called only under a time budget, for trials."""
        self._data, self._create_model = data, create_model
        if self._profile:
            return self._with_recipe(self._profile)
        if not self._preset:
            return self._within_budget(self._layers)
        plan = self._plan(self._layers)
        with muted():
            draft = self._with(adapt.values(plan, data))
        layers = self._within_budget(draft)
        limits = self._plan(layers).limits if self._budget else plan.limits
        return layers.with_preset_values(self._preset, adapt.values(plan, data, limits))

    def _read_profile(self) -> Profile | None:
        options = RunDataOptions.pick(self._given)
        if options.prepared_data:
            return Profile.of_corpora([open_prepared(Path(folder)) for folder in options.prepared_data])
        for path in options.other_text_paths():  # one process may feed them all
            self.pipes.add(path)
        with muted():
            profile = Profile.of_text(text := options.text(self.pipes))
            if not (profile and profile.is_word_by_word) or self._given.keys() & _DESCRIBE_LINES:
                return profile
            profile = Profile.of_text(text.in_words_if(True))
        reason = "Each word is rewritten by itself, so the model learns single words."
        self._layers = self._using(auto.Recipe({"word-by-word": True}, [reason]))
        return profile

    def _with_recipe(self, profile: Profile) -> Layers:
        """Under a budget, a first trial tells the machine's speed, and a second that of the model which suits it."""
        tokens, cores = self._data.target_tokens, DeviceOptions.pick(self._given).cores
        choose = functools.partial(auto.for_training, profile, cores=1 if self._given.get("reproducible") else cores)
        if not self._budget:
            return self._using(choose(self._given, tokens))
        given = {name: value for name, value in self._given.items() if name not in LENGTHS}
        effort = self._budget.seconds * _TYPICAL_EFFORT_PER_SECOND
        first = choose(given, tokens, effort).values
        updates = self._affordable_updates(self._with(first))
        effort *= updates / first["max-updates"]
        second = choose(given, tokens, effort).values
        if auto.speed_settings(first) != auto.speed_settings(second):
            updates = self._affordable_updates(self._with(second))
        layers = self._using(choose(given | {"max_updates": updates}, tokens, effort))
        return self._ending_at(updates, layers, {})

    def _within_budget(self, layers: Layers) -> Layers:
        """Stretches a run to the budget, with as many checkpoints as it had."""
        if not self._budget:
            return layers
        plan, updates = self._plan(layers), self._affordable_updates(layers)
        values = schedule(updates, checkpoints=_checkpoint_count(plan), warmup=plan.rate.learning_rate_warmup)
        return self._ending_at(updates, layers, values)

    def _affordable_updates(self, layers: Layers) -> int:
        assert self._budget
        plan, deadline = self._plan(layers), self._started + self._budget.seconds
        with muted():
            plan.devices.contexts()  # imports MXNet, which happens only once
            building = time.perf_counter()
            model = self._create_model(plan)
            deadline -= time.perf_counter() - building  # the real model takes as long
            checkpoints = None if "checkpoint_interval" in layers.flags else _checkpoint_count(plan)
            updates = Length(plan, self._data).affordable_updates(model, deadline, checkpoints)
        del model
        gc.collect()  # the real model needs its memory
        return updates

    def _ending_at(self, updates: int, layers: Layers, values: Mapping[str, Any]) -> Layers:
        assert self._budget
        if (spent := time.perf_counter() - self._started) < self._budget.seconds / 2:
            logger.info("On this machine, --time-budget %s has room for %d updates.", self._budget, updates)
        else:
            message = "--time-budget %s is short: reading the data and timing took %s, which leaves %d update(s)."
            logger.warning(message, self._budget, timedelta(seconds=round(spent)), updates)
        return layers.with_budget({**values, "max-updates": updates, "max-num-epochs": None, "length-history": ()})

    def _using(self, recipe: auto.Recipe) -> Layers:
        for reason in recipe.reasons:
            logger.info("auto: %s", reason)
        return self._with(recipe.values)

    def _with(self, values: Mapping[str, Any]) -> Layers:
        return self._layers.with_preset_values(self._preset or AUTO, values)

    def _plan(self, layers: Layers) -> Plan:
        return Plan.resolve(layers.values(), self._inherited)


def refitted(layers: Layers, plan: Plan, data: RunData) -> Layers:
    """Returns the layers of a resumed run, with the length that a changed --time-budget gives it in all."""
    budget, stored = _budget_of(layers), layers.stored
    begun = RunOptions.pick(stored).time_budget
    if not budget or (begun and begun.seconds == budget.seconds):
        return layers
    progress = Progress(**stored["trainer"]["progress"])
    spent = progress.seconds + stored["trainer"]["extensions"].get("Pacing", {}).get("set_up", 0)
    done, planned = progress.updates, Length(plan, data).updates
    if done:  # a first guess, which the run corrects
        total = int(done * (1 + (budget.seconds - spent) / progress.seconds) / (1 + plan.ending.cost(data)))
    else:
        total = planned or 1
    if total <= _LEAST_GAIN * done and (planned or 0) <= done:
        logger.info("--time-budget %s is used up: the run has taken %s.", budget, timedelta(seconds=round(spent)))
        return layers
    limits = plan.limits.replanned(done, max(total, done + 1))
    values = {name: limits.plain()[name] for name in ("max_updates", "max_num_epochs", "length_history")}
    logger.info("With --time-budget %s, the run goes on to about update %d.", budget, limits.max_updates)
    if count := _checkpoint_count(plan):
        values["checkpoint_interval"] = math.ceil(values["max_updates"] / count)
    if AUTO in layers.presets and not plan.inherited:
        epochs = values["max_updates"] / Length(plan, data).per_epoch
        profile, rate = Profile.of_corpora(data.corpora), plan.rate.initial_learning_rate
        chosen = auto.regularization(profile, values["max_updates"], epochs, rate, plan.recorded())
        values |= {name.replace("-", "_"): value for name, value in chosen.items()}
    asked = {*stored["asked"], *layers.asked()} - {*LENGTHS, "length_history"}
    asked |= {"dropout", "embed_dropout"} if any("dropout" in name for name in asked - {"word_dropout"}) else set()
    asked |= {"parameter_groups"} if asked & {"weight_decay", "freeze", "fixed_param_names"} else set()
    return layers.with_budget({name: value for name, value in values.items() if name not in asked})


def _budget_of(layers: Layers) -> Duration | None:
    budget = RunOptions.pick(layers.asked()).time_budget
    if budget and (limit := next((name for name in LENGTHS if layers.flags.get(name) is not None), None)):
        logger.warning("--time-budget has no effect: %s sets the length of the run.", flag_of(limit))
        return None
    return budget


def _checkpoint_count(plan: Plan) -> int | None:
    interval, updates = plan.validation.checkpoint_interval, plan.limits.max_updates
    return math.ceil(updates / interval.length) if updates and interval.unit == "updates" else None
