"""The length of a run in updates, which follows from its plan and its data."""

import logging
import math
from collections.abc import Collection, Sequence

from sockeye_lite.config.plan import Plan
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of
from sockeye_lite.data_io.batching import Bucket
from sockeye_lite.data_io.iterator import ParallelSampleIter
from sockeye_lite.lr_scheduler import SCHEDULERS, RunLength
from sockeye_lite.training.run_data import RunData

logger = logging.getLogger(__name__)


def create_iterator(plan: Plan, data: RunData) -> ParallelSampleIter:
    return data.iterator(plan.batches, plan.model.seeds.of("data"))


def buckets(plan: Plan, data: RunData) -> list[Bucket]:
    return create_iterator(plan, data).bucket_statistics()


def updates_per_epoch(plan: Plan, buckets: Sequence[Bucket]) -> int:
    return math.ceil(sum(bucket.batches for bucket in buckets) / plan.model.update.update_interval)


def run_length(plan: Plan, data: RunData, per_epoch: int) -> RunLength:
    """Returns the length of the run and of a checkpoint interval, as far as they are known."""
    if (
        data.comparable
        and plan.limits.max_num_epochs
        and SCHEDULERS[plan.rate.learning_rate_scheduler_type].needs_total
    ):
        raise InputError(
            "Epochs grow as pairs are mined, so the learning rate schedule cannot take the run's length from "
            "--max-num-epochs. Give --max-updates, and --max-num-epochs none."
        )
    if plan.batches.batch_type == "word":
        per_token = 1 / (plan.batches.batch_size * plan.model.update.update_interval)
    else:
        per_token = per_epoch / sum(corpus.target_tokens for corpus in data.corpora)
    updates_per = {"updates": 1, "epochs": per_epoch, "tokens": per_token}
    interval = plan.validation.checkpoint_interval
    return RunLength(
        min(_limits_in_updates(plan, per_epoch).values(), default=None),
        interval.length * updates_per[interval.unit] if interval.unit in updates_per else None,
    )


def warn_of_later_limit(plan: Plan, per_epoch: int, flags: Collection[str]) -> None:
    """Warns if a config's limit ends the run before the one that the user gave among `flags`."""
    limits = _limits_in_updates(plan, per_epoch)
    first, *later = sorted(limits, key=limits.__getitem__) or [""]
    if later and later[0] in flags and first not in flags:
        message = "%s has no effect: %s %d ends the run sooner. Lift that limit with %s none."
        logger.warning(message, flag_of(later[0]), flag_of(first), getattr(plan.limits, first), flag_of(first))


def _limits_in_updates(plan: Plan, per_epoch: int) -> dict[str, int]:
    limits = {"max_updates": (plan.limits.max_updates, 1), "max_num_epochs": (plan.limits.max_num_epochs, per_epoch)}
    return {name: limit * unit for name, (limit, unit) in limits.items() if limit is not None}
