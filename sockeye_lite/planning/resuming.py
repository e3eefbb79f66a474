"""Makes the plan and the data of a stored run again, and refuses what may not have changed since."""

import contextlib
import logging
from collections.abc import Mapping
from pathlib import Path

from sockeye_lite.checkpoints.training_state import TrainingState
from sockeye_lite.core.errors import InputError
from sockeye_lite.planning.plan import Plan, RunOptions
from sockeye_lite.planning.request import AUTO, BUDGET, Request
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.training.run_data import RunData, load_run_data

logger = logging.getLogger(__name__)


def resume(request: Request, state: TrainingState) -> tuple[Plan, RunData]:
    """Takes a `request` that is `resuming` this state. A resumed run needs no parent."""
    stored = request.stored
    _check_fitted(request)
    plan = request.plan(stored.get("inherited", {}))
    _check_options(stored["options"], plan)
    tokenizers = TokenizerSet.from_files(state.files, Path(plan.run.output or ""))
    recipe, copying = stored.get("data_recipe"), plan.architecture.copy
    data = load_run_data(plan.data, resumed=tokenizers, parent=None, extend=False, recipe=recipe, copying=copying)
    _check_data(stored.get("data", {}), data.fingerprints)
    return plan, data


def _check_fitted(request: Request) -> None:
    """Refuses or warns of what only the start of a run can choose."""
    if request.needs_fitting(AUTO):
        raise InputError(
            f"The run in --output was not begun with --config {AUTO}. Give --output alone to continue it, "
            "or choose another --output."
        )
    given, begun = request.flags.get("time_budget"), RunOptions.pick(request.values_of(BUDGET)).time_budget
    if given and not (begun and begun.seconds == given.seconds):
        logger.warning("%s has no effect: the run chose its length at its start. Change it with --max-updates.", BUDGET)


def _check_options(stored: Mapping[str, object], plan: Plan) -> None:
    """Logs each option that differs from the `stored` one, and refuses those that may not change."""
    for each, new in plan.flags():
        old = stored.get(each.name, each.default)
        with contextlib.suppress(InputError):  # it may name a part of a plugin that is no longer in use
            old = each.plain(each.parse(old))
        if old == new:
            continue
        if each.fixed:
            raise _cannot_resume(each.flag, old, new)
        if each.name == "optimizer" and not plan.run.reset_optimizer:
            raise InputError(f"The run used --optimizer {old}, not {new}. To switch, add --reset-optimizer.")
        logger.info("Changed on resume: %s was %s and is now %s.", each.flag, old, new)


def _check_data(stored: Mapping[str, str], fingerprints: Mapping[str, str]) -> None:
    """Refuses training or validation data whose content differs from the `stored` fingerprints."""
    for name, old in stored.items():
        if old != fingerprints[name]:
            raise _cannot_resume(f"the {name}", old, fingerprints[name])


def _cannot_resume(what: str, old: object, new: object) -> InputError:
    return InputError(
        f"The run in --output cannot be resumed: {what} was {old} and is now {new}. "
        "Restore it, or leave the flag out to continue the run as it was begun. "
        "To go on from its weights in a new run, pass its folder as --params, with a new --output."
    )
