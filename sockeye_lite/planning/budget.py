"""Times a few updates of a trial model, and works out how many a run has time for."""

import math
import statistics
import time
from typing import Any

from sockeye_lite.planning.plan import Plan
from sockeye_lite.training.run_data import RunData
from sockeye_lite.training.training_ensemble import Model
from sockeye_lite.training.training_model import StepReport

_TRIAL_SHARE, _TRIAL_SECONDS = 0.04, (1, 30)  # of the budget, within these bounds
_TRIAL_UPDATES = 2  # at least
# What a token costs in validation and in a search's hypothesis, against one in training.
_SCORING_COST, _DECODING_COST = 0.5, 0.5
_SAVING_SECONDS_PER_WEIGHT = 3e-8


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
