"""The length of a run, in updates and in seconds."""

import functools
import logging
import math
import statistics
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from sockeye_lite.config.plan import Plan
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of
from sockeye_lite.data_io.iterator import ParallelSampleIter
from sockeye_lite.lr_scheduler import SCHEDULERS, LearningRateScheduler, RunLength
from sockeye_lite.training.ensemble import Model
from sockeye_lite.training.run_data import RunData
from sockeye_lite.training.training_model import StepReport

logger = logging.getLogger(__name__)

_TRIAL_SHARE, _TRIAL_SECONDS = 0.01, (1, 10)  # of a time budget, within these bounds
_DRY_RUN_SECONDS = 1.5
_DRY_RUN_WORK, _DRY_RUN_TOKENS = 2e10, 128  # weights x tokens of a batch, and the fewest tokens
# What a token costs in validation and in a search's hypothesis, against one in training.
_SCORING_COST, _DECODING_COST = 0.5, 0.5
_SAVING_SECONDS_PER_WEIGHT = 3e-8


def schedule(updates: int, *, checkpoints: int | None, warmup: float) -> dict[str, Any]:
    """Returns the options that spread so many checkpoints over a run, and keep its warm-up within a tenth of it."""
    interval = {"checkpoint-interval": max(1, math.ceil(updates / checkpoints))} if checkpoints else {}
    return {"learning-rate-warmup": min(int(warmup), updates // 10), **interval}


class Estimate(NamedTuple):
    parameters: int
    pairs: int
    updates_per_epoch: int
    seconds_per_epoch: float
    updates: int | None  # None if only validation or time ends the run
    seconds: float | None


class Length:
    """What follows for a run's length from its plan and its data."""

    def __init__(self, plan: Plan, data: RunData) -> None:
        self._plan, self._data = plan, data
        self.buckets = self.iterator().bucket_statistics()
        batches = sum(bucket.batches for bucket in self.buckets)
        self.per_epoch = math.ceil(batches / plan.update.update_interval)
        self.batch_tokens = self._epoch_tokens / batches
        units = {"max_updates": 1, "max_num_epochs": self.per_epoch}
        limits = {name: getattr(plan.limits, name) for name in units}
        self._limits = {name: limit * units[name] for name, limit in limits.items() if limit is not None}
        self.updates: int | None = min(self._limits.values(), default=None)

    def iterator(self) -> ParallelSampleIter:
        return self._data.iterator(self._plan.batches, self._plan.seeds.of("data"))

    @property
    def checkpoint_updates(self) -> float | None:
        """The interval between checkpoints, unless that is in seconds."""
        plan, interval = self._plan, self._plan.validation.checkpoint_interval
        per_token = self.per_epoch / self._data.target_tokens
        if plan.batches.batch_type == "word":
            per_token = 1 / (plan.batches.batch_size * plan.update.update_interval)
        updates_per = {"updates": 1, "epochs": self.per_epoch, "tokens": per_token}
        return interval.length * updates_per[interval.unit] if interval.unit in updates_per else None

    def scheduler(self) -> LearningRateScheduler:
        plan, kind = self._plan, SCHEDULERS[self._plan.rate.learning_rate_scheduler_type]
        if self._data.comparable and plan.limits.max_num_epochs and kind.needs_total:
            raise InputError(
                "Epochs grow as pairs are mined, so the learning rate schedule cannot take the run's length from "
                "--max-num-epochs. Give --max-updates, and --max-num-epochs none."
            )
        return kind(
            plan.rate, plan.schedule, RunLength(self.updates, self.checkpoint_updates, plan.limits.planned_lengths)
        )

    def warn_of_later_limit(self, flags: Collection[str]) -> None:
        """Warns if a config's limit ends the run before the one that the user gave among `flags`."""
        first, *later = sorted(self._limits, key=self._limits.__getitem__) or [""]
        if later and later[0] in flags and first not in flags:
            message = "%s has no effect: %s %d ends the run sooner. Lift that limit with %s none."
            sooner = flag_of(first)
            logger.warning(message, flag_of(later[0]), sooner, getattr(self._plan.limits, first), sooner)

    def affordable_updates(self, model: Model, deadline: float, checkpoints: int | None) -> int:
        """Returns how many updates fit before the `deadline` of `time.perf_counter`, beside so many `checkpoints`.

        Without that number, checkpoints come at the plan's interval. It trains `model`, which is then of no further
        use. All ranks get the same answer.
        """
        trial = min(max(_TRIAL_SHARE * (deadline - time.perf_counter()), _TRIAL_SECONDS[0]), _TRIAL_SECONDS[1])
        update = statistics.fmean(step.seconds for step in _trial(model, trial))
        total = self.fitting_total(model, deadline - time.perf_counter(), update, 0, None, checkpoints)
        return int(model.communicator.broadcast_json(total))

    def fitting_total(
        self,
        model: Model,
        seconds: float,
        update: float,
        done: int,
        translating: float | None,
        checkpoints: int | None = None,
    ) -> int:
        """Returns the length at which a run ends in so many more `seconds`. It has `done` updates, and makes one more.

        `update` is the time of one, and `translating` the share that the end of the run adds by that, if it is known.
        Without a number of `checkpoints`, they come at the plan's interval.
        """
        checkpoint = self._checkpoint_seconds(model, update * self.per_epoch / self._epoch_tokens)
        ending = update * self._plan.ending.cost(self._data, translating)  # for each update of the whole run
        each = update + ending + (0 if checkpoints else checkpoint / (self.checkpoint_updates or math.inf))
        return done + max(1, int((seconds - (checkpoints or 1) * checkpoint - done * ending) / each))

    def estimate(self, model: Model) -> Estimate:
        """Times a few updates of `model`, a large one on smaller batches, and works out the run's time."""
        plan, weights = self._plan, sum(member.weights.size for member in model.members)
        tokens = self._epoch_tokens / self.per_epoch
        share = min(1, max(_DRY_RUN_TOKENS, _DRY_RUN_WORK / weights) * plan.update.update_interval / tokens)
        smaller = replace(plan.batches, batch_size=math.ceil(share * plan.batches.batch_size))
        for member in model.members:
            member.train_iter = self._data.iterator(smaller, plan.seeds.of("data"))
        steps = _trial(model, _DRY_RUN_SECONDS)
        fixed = statistics.fmean(step.optimizer_seconds for step in steps)
        token = sum(step.seconds - step.optimizer_seconds for step in steps) / sum(step.tokens for step in steps)
        update, seconds = fixed + tokens * token, plan.limits.max_seconds
        if self.updates is not None:
            checkpoints = max(1, math.ceil(self.updates / (self.checkpoint_updates or math.inf)))
            whole = self.updates * update * (1 + plan.ending.cost(self._data))
            whole += checkpoints * self._checkpoint_seconds(model, token)
            seconds = whole if seconds is None else min(whole, seconds)
        parameters = sum(array.size for array in model.params.values())
        pairs = sum(map(len, self._data.corpora))
        return Estimate(parameters, pairs, self.per_epoch, self.per_epoch * update, self.updates, seconds)

    @functools.cached_property
    def _epoch_tokens(self) -> float:
        weighted = zip(self._data.corpora, self._data.weights, strict=True)
        return sum(weight * corpus.target_tokens for corpus, weight in weighted)

    def _checkpoint_seconds(self, model: Model, token: float) -> float:
        """`token` is the time of a target token in training."""
        validation, tokens = self._plan.validation, 0.0
        for each in self._data.validation_sets.values():
            count = len(each.pairs)
            decoded = count if validation.decode_and_evaluate < 0 else min(count, validation.decode_and_evaluate)
            cost = _SCORING_COST + _DECODING_COST * validation.decode_beam_size * decoded / count
            tokens += cost * (len(each.pairs.target.ids) + count)
        return tokens * token + _SAVING_SECONDS_PER_WEIGHT * sum(each.size for each in model.checkpoint_params.values())


def _trial(model: Model, seconds: float) -> list[StepReport]:
    """Trains for so long, and for at least two updates. The first half is left out, as it builds the graphs."""
    end = time.perf_counter() + seconds
    steps: list[StepReport] = []
    while model.communicator.broadcast_json(len(steps) < 2 or time.perf_counter() < end):
        steps.append(model.update())
    return steps[len(steps) // 2 :]
