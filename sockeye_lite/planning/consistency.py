"""Checks that a plan agrees with the run that it resumes, and with the plans of the other MPI ranks."""

import contextlib
import logging
from collections.abc import Mapping

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import options_by_name
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.planning.plan import Plan
from sockeye_lite.training.distributed.communicator import Communicator

logger = logging.getLogger(__name__)


def check_resumed_options(stored: Mapping[str, object], plan: Plan) -> None:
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


def check_resumed_data(stored: Mapping[str, str], fingerprints: Mapping[str, str]) -> None:
    """Refuses training or validation data whose content differs from the `stored` fingerprints."""
    for name, old in stored.items():
        if old != fingerprints[name]:
            raise _cannot_resume(f"the {name}", old, fingerprints[name])


def check_ranks_agree(plan: Plan, fingerprints: Mapping[str, str], communicator: Communicator) -> None:
    """Refuses ranks that differ in more than their devices and where their files lie."""
    local = options_by_name([DeviceOptions, PluginOptions])
    own = {each.flag: value for each, value in plan.flags() if not each.path and each.name not in local}
    first, *others = communicator.gather_json(own | {f"the {name}": value for name, value in fingerprints.items()})
    for rank, other in enumerate(others, 1):
        for key, value in first.items():
            if other.get(key) != value:
                raise InputError(f"The ranks differ: {key} is {value} on rank 0, but {other.get(key)} on rank {rank}.")


def _cannot_resume(what: str, old: object, new: object) -> InputError:
    return InputError(
        f"The run in --output cannot be resumed: {what} was {old} and is now {new}. "
        "Restore it, or leave the flag out to continue the run as it was begun. "
        "To go on from its weights in a new run, pass its folder as --params, with a new --output."
    )
