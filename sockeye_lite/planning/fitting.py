"""Completes the request of a new run with what depends on its data and its machine: `auto`, `adapt` and a time budget.

The run records the values, so it resumes with the same ones.
"""

import gc
import logging
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.log_file import muted
from sockeye_lite.core.options import flag_of
from sockeye_lite.data_io.pipes import Pipes
from sockeye_lite.planning import adapt, budget
from sockeye_lite.planning.auto import rules
from sockeye_lite.planning.auto.profile import Profile
from sockeye_lite.planning.plan import Plan, RunOptions
from sockeye_lite.planning.request import AUTO, BUDGET, Request
from sockeye_lite.recipes.configs import Config
from sockeye_lite.training.run_data import RunData, RunDataOptions
from sockeye_lite.training.training_ensemble import Model

logger = logging.getLogger(__name__)

PRESETS = (AUTO, adapt.PRESET)  # those that are fitted
LENGTHS = ("max_updates", "max_num_epochs")
_TYPICAL_EFFORT_PER_SECOND = 8000  # only a first guess, which the timing corrects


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
        self._request = self._using(rules.for_text(profile, self._given))
        draft = rules.for_training(profile, self._given, rules.expected_tokens(profile))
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
            return self._using(rules.for_training(profile, self._given, tokens))
        given = {name: value for name, value in self._given.items() if name not in LENGTHS}
        effort = self._budget.seconds * _TYPICAL_EFFORT_PER_SECOND
        first = rules.for_training(profile, given, tokens, effort).values
        updates = self._affordable_updates(self._request.with_preset_values(AUTO, first))
        effort *= updates / first["max-updates"]
        second = rules.for_training(profile, given, tokens, effort).values
        if rules.speed_settings(first) != rules.speed_settings(second):
            updates = self._affordable_updates(self._request.with_preset_values(AUTO, second))
        request = self._using(rules.for_training(profile, given | {"max_updates": updates}, tokens, effort))
        return self._noting_budget(request, {"max-updates": updates, "max-num-epochs": None})

    def _using(self, recipe: rules.Recipe) -> Request:
        for reason in recipe.reasons:
            logger.info("auto: %s", reason)
        return self._request.with_preset_values(AUTO, recipe.values)

    def _within_budget(self, request: Request) -> Request:
        if not (self._budget and self._has_free_length()):
            return request
        return self._noting_budget(request, budget.stretched(self.plan(request), self._affordable_updates(request)))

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
            checkpoints = None if "checkpoint_interval" in request.flags else budget.checkpoint_count(plan)
            updates = budget.affordable_updates(model, plan, self._data, deadline, checkpoints)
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
