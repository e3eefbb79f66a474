"""Completes a new run's options with what depends on its data and its machine: `auto`, `adapt` and a time budget.

The run records the values, so it resumes with the same ones.
"""

import gc
import logging
import math
import statistics
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from sockeye_lite.config import adapt, auto
from sockeye_lite.config.layers import AUTO, BUDGET, Config, Request
from sockeye_lite.config.plan import Plan, RunOptions
from sockeye_lite.config.profile import Profile
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.log_file import muted
from sockeye_lite.core.options import flag_of
from sockeye_lite.data_io.files.pipes import Pipes
from sockeye_lite.training.ensemble import Model
from sockeye_lite.training.run_data import RunData, RunDataOptions
from sockeye_lite.training.training_model import StepReport

logger = logging.getLogger(__name__)

_TRIAL_SHARE, _TRIAL_SECONDS = 0.04, (1, 30)  # of the budget, within these bounds
_TRIAL_UPDATES = 2  # at least
# What a token costs in validation and in a search's hypothesis, against one in training.
_SCORING_COST, _DECODING_COST = 0.5, 0.5
_SAVING_SECONDS_PER_WEIGHT = 3e-8

PRESETS = (AUTO, adapt.PRESET)  # those that are fitted
LENGTHS = ("max_updates", "max_num_epochs")
_TYPICAL_EFFORT_PER_SECOND = 8000  # only a first guess, which the timing corrects


def affordable_updates(model: Model, plan: Plan, data: RunData, deadline: float, checkpoints: int | None) -> int:
    """Returns how many updates fit before the `deadline` of `time.perf_counter`, beside so many `checkpoints`.

    Without that number, checkpoints come at the plan's interval.
    It trains `model`, which is then of no further use. All ranks get the same answer.
    """
    update, token = _time_updates(model, deadline)
    validation, tokens = plan.validation, 0.0
    for each in data.validation_sets.values():
        count = len(each.pairs)
        decoded = count if validation.decode_and_evaluate < 0 else min(count, validation.decode_and_evaluate)
        cost = _SCORING_COST + _DECODING_COST * validation.decode_beam_size * decoded / count
        tokens += cost * (len(each.pairs.target.ids) + count)
    checkpoint = tokens * token + _SAVING_SECONDS_PER_WEIGHT * sum(array.size for array in model.params.values())
    if not checkpoints:
        update += checkpoint / (model.lr_scheduler.length.checkpoint_interval or math.inf)
    left = deadline - time.perf_counter() - (checkpoints or 1) * checkpoint
    return int(model.communicator.broadcast_json(max(1, int(left / update))))


def _time_updates(model: Model, deadline: float) -> tuple[float, float]:
    """Returns the seconds of an update and of a target token. The first half is left out, as it builds the graphs."""
    started = time.perf_counter()
    end = started + min(max(_TRIAL_SHARE * (deadline - started), _TRIAL_SECONDS[0]), _TRIAL_SECONDS[1])
    steps: list[StepReport] = []
    while model.communicator.broadcast_json(len(steps) < _TRIAL_UPDATES or time.perf_counter() < end):
        steps.append(model.update())
    del steps[: len(steps) // 2]
    update = statistics.fmean(step.seconds for step in steps)
    return update, update / statistics.fmean(step.tokens for step in steps)


def stretched(plan: Plan, updates: int) -> dict[str, Any]:
    """Returns the values that make a run this long, with as many checkpoints as it had and a warm-up that fits."""
    values = {"max-updates": updates, "max-num-epochs": None}
    values["learning-rate-warmup"] = min(plan.rate.learning_rate_warmup, updates // 10)
    if checkpoints := checkpoint_count(plan):
        values["checkpoint-interval"] = math.ceil(updates / checkpoints)
    return values


def checkpoint_count(plan: Plan) -> int | None:
    """Returns how many checkpoints a run has, or None if that is not known."""
    interval, updates = plan.validation.checkpoint_interval, plan.limits.max_updates
    return math.ceil(updates / interval.length) if updates and interval.unit == "updates" else None


class Fitter:
    """`before_data` chooses what reading the data needs, and `after_data` the rest."""

    def __init__(self, request: Request, inherited: Mapping[str, Any], started: float) -> None:
        """`inherited` are the parent's options. The time budget runs from `started`, by `time.perf_counter`."""
        self._request, self._inherited, self._started = request, inherited, started
        self._given = request.asked()
        self._budget = RunOptions.pick(self._given).time_budget
        self._preset = next(filter(request.uses_preset, PRESETS), None)
        if self._preset == adapt.PRESET and not self._given.get("params"):
            raise InputError(f"--config {adapt.PRESET} fine-tunes a model. Name it with --params.")
        self._profile: Profile | None = None
        self.pipes = Pipes(rereadable=self._preset == AUTO)

    def before_data(self) -> Request:
        if self._preset != AUTO:
            return self._request
        if self._given.get("params"):
            logger.info("auto: The model of --params is adapted, as by --config %s.", adapt.PRESET)
            self._request = self._request.with_preset_values(AUTO, Config.preset(adapt.PRESET).values)
            return self._request
        self._profile = profile = self._read_profile()
        if not profile:  # reading the data says why
            return self._request
        self._request = self._using(auto.for_text(profile, self._given))
        draft = auto.for_training(profile, self._given, auto.expected_tokens(profile))
        return self._request.with_preset_values(AUTO, draft.values)

    def _read_profile(self) -> Profile | None:
        options = RunDataOptions.pick(self._given)
        if options.prepared_data:
            return Profile.of_prepared(options.prepared_data)
        for path in options.other_text_paths():  # one process may feed them all
            self.pipes.add(path)
        with muted():
            return Profile.of_text(options.text(self.pipes))

    def after_data(self, data: RunData, create_model: Callable[[Plan], Model]) -> Request:
        """Returns the whole request. `create_model` is called only under a time budget, for trials."""
        self._data, self._create_model = data, create_model
        if self._profile:
            return self._with_recipe(self._profile)
        if not self._preset:
            return self._within_budget(self._request)
        plan = self.plan(self._request)
        with muted():
            draft = self._request.with_preset_values(self._preset, adapt.values(plan, data))
        request = self._within_budget(draft)
        length = self.plan(request).limits if self._budget else plan.limits
        return request.with_preset_values(self._preset, adapt.values(plan, data, length))

    def plan(self, request: Request) -> Plan:
        """Resolves a request again, without repeating its warnings."""
        with muted():
            return request.plan(self._inherited)

    def _with_recipe(self, profile: Profile) -> Request:
        """Under a budget, a first trial tells the machine's speed, and a second that of the model which suits it."""
        tokens = sum(corpus.target_tokens for corpus in self._data.corpora)
        if not (self._budget and self._has_free_length()):
            return self._using(auto.for_training(profile, self._given, tokens))
        given = {name: value for name, value in self._given.items() if name not in LENGTHS}
        effort = self._budget.seconds * _TYPICAL_EFFORT_PER_SECOND
        first = auto.for_training(profile, given, tokens, effort).values
        updates = self._affordable_updates(self._request.with_preset_values(AUTO, first))
        effort *= updates / first["max-updates"]
        second = auto.for_training(profile, given, tokens, effort).values
        if auto.speed_settings(first) != auto.speed_settings(second):
            updates = self._affordable_updates(self._request.with_preset_values(AUTO, second))
        request = self._using(auto.for_training(profile, given | {"max_updates": updates}, tokens, effort))
        return self._noting_budget(request, {"max-updates": updates, "max-num-epochs": None})

    def _using(self, recipe: auto.Recipe) -> Request:
        for reason in recipe.reasons:
            logger.info("auto: %s", reason)
        return self._request.with_preset_values(AUTO, recipe.values)

    def _within_budget(self, request: Request) -> Request:
        if not (self._budget and self._has_free_length()):
            return request
        return self._noting_budget(request, stretched(self.plan(request), self._affordable_updates(request)))

    def _has_free_length(self) -> bool:
        """Says whether the budget may choose the run's length. A limit on the command line comes first."""
        for name in LENGTHS:
            if self._request.flags.get(name) is not None:
                logger.warning("%s has no effect: %s sets the length of the run.", BUDGET, flag_of(name))
                return False
        return True

    def _affordable_updates(self, request: Request) -> int:
        assert self._budget
        plan, deadline = self.plan(request), self._started + self._budget.seconds
        with muted():
            plan.model.devices.contexts()  # imports MXNet, which happens only once
            building = time.perf_counter()
            model = self._create_model(plan)
            deadline -= time.perf_counter() - building  # the real model takes as long
            checkpoints = None if "checkpoint_interval" in request.flags else checkpoint_count(plan)
            updates = affordable_updates(model, plan, self._data, deadline, checkpoints)
        del model
        gc.collect()  # the real model needs its memory
        return updates

    def _noting_budget(self, request: Request, values: Mapping[str, Any]) -> Request:
        assert self._budget
        request = request.with_budget_values({**values, "time-budget": str(self._budget)})
        updates, spent = self.plan(request).limits.max_updates, time.perf_counter() - self._started
        if spent < self._budget.seconds / 2:
            logger.info("On this machine, %s %s has room for %d updates.", BUDGET, self._budget, updates)
        else:
            message = "%s %s is short: reading the data and timing took %s, which leaves room for %d update(s)."
            logger.warning(message, BUDGET, self._budget, timedelta(seconds=round(spent)), updates)
        return request
