"""`TrainingEnsemble`: several models that a `Trainer` trains as if they were one."""

import contextlib
import dataclasses
import logging
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import DeviceOptions, Workers
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.model.ensemble import join_members
from sockeye_lite.training.training_model import Evaluation, StepReport, TrainingModel

logger = logging.getLogger(__name__)

T = TypeVar("T", bound=Evaluation)


class TrainingEnsemble(Stateful):
    """Its members see the same batches, and differ in their initial weights, dropout and perhaps architecture.

    The losses and accuracies that it reports are the members' means.
    """

    def __init__(self, members: Sequence[TrainingModel], devices: DeviceOptions) -> None:
        self.members, self._workers = list(members), Workers(devices.contexts(), devices.cores)
        at_once = min(self._workers.count, len(members))
        logger.info("The ensemble has %d members, of which %d train at a time.", len(members), at_once)
        first = self.members[0]
        self.config, self.train_iter, self.communicator = first.config, first.train_iter, first.communicator
        self.lr_scheduler = first.lr_scheduler  # all members share it, and the iterator

    @property
    def updates(self) -> int:
        return self.members[0].updates

    @property
    def params(self) -> dict[str, np.ndarray]:
        """Live views of all members' weights, by their names in a params file."""
        return join_members([member.params for member in self.members])

    @property
    def checkpoint_params(self) -> dict[str, np.ndarray]:
        return self.params

    def update(self) -> StepReport:
        """Trains each member on the next batch."""
        started, batches = time.perf_counter(), self.members[0].next_batches()
        report = self._mean(lambda member: member.update(batches), "gradient_norm", "optimizer_seconds")
        return dataclasses.replace(report, seconds=time.perf_counter() - started)

    def evaluate(self, pairs: Pairs) -> Evaluation:
        return self._mean(lambda member: member.evaluate(pairs))

    def _mean(self, task: Callable[[TrainingModel], T], *more_fields: str) -> T:
        """Runs a task on each member. Several ranks must all take the members in one order, so they use no threads."""
        alone = self.communicator.size == 1
        results = self._workers.map_small(task, self.members) if alone else list(map(task, self.members))
        fields = ("loss", "nll", "correct", *more_fields)
        means: dict[str, Any] = {name: statistics.fmean(getattr(each, name) for each in results) for name in fields}
        return dataclasses.replace(results[0], **means)

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for member in self.members:
                stack.enter_context(member.averaged())
            yield

    def reset_optimizer(self) -> None:
        for member in self.members:
            member.reset_optimizer()

    def state_dict(self) -> State:
        return {"members": [member.state_dict() for member in self.members]}

    def load_state_dict(self, state: State) -> None:
        for member, own in zip(self.members, state["members"], strict=True):
            member.load_state_dict(own)


Model = TrainingModel | TrainingEnsemble  # both have `members`
