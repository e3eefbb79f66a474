"""Creates the members of an ensemble, each with its own seeds, contexts and parent."""

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.config.plan import ModelPlan
from sockeye_lite.core.log_file import muted
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.core.workers import Workers
from sockeye_lite.data_io.iterator import ParallelSampleIter
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.training.distributed.shards import WorkerLayout
from sockeye_lite.training.ensemble import TrainingEnsemble
from sockeye_lite.training.fine_tuning import PretrainedOptions
from sockeye_lite.training.training_model import TrainingModel

logger = logging.getLogger(__name__)


def create_ensemble(
    create: Callable[..., TrainingModel],
    configs: Sequence[ModelConfig],
    plan: ModelPlan,
    layout: WorkerLayout,
    batches: Callable[[], ParallelSampleIter],
    parent: ModelBundle | None,
    state_folder: Path | None,
) -> TrainingEnsemble:
    """Returns an ensemble with the weights of the state to resume from, or else with those that `create` gives.

    The first member has the run's own seeds. A `parent` that is an ensemble too hands down member by member.
    """
    contexts, parents = plan.devices.contexts(), parent.members if parent else [None]
    workers = Workers(contexts, plan.devices.cores)
    share = max(1, len(contexts) // len(configs))
    plan = replace(plan, devices=replace(plan.devices, threads=share if workers.count > 1 else plan.devices.cores))
    if state_folder:
        plan = replace(plan, pretrained=PretrainedOptions())
    create, members = functools.partial(create, layout=layout.of_member(len(configs))), []
    for number, config in enumerate(configs):
        own_contexts = [contexts[(number * share + place) % len(contexts)] for place in range(share)]
        with muted(bool(number or state_folder)):
            own = _reseeded(plan, number)
            members.append(create(config, own, own_contexts, batches(), parent=parents[number % len(parents)]))
    ensemble = TrainingEnsemble(members, workers)
    logger.info(
        "The ensemble has %d members, of which %d train at a time.", len(members), min(workers.count, len(members))
    )
    if state_folder:
        logger.info("Resuming from the training state in %s.", state_folder)
        ensemble.load_params_from_file(state_folder / C.TRAINING_STATE_PARAMS_NAME)
    return ensemble


def _reseeded(plan: ModelPlan, member: int) -> ModelPlan:
    init, model = (derive_seed(plan.seeds.of(stream), "member", member) for stream in ("init", "model"))
    return replace(plan, seeds=replace(plan.seeds, init_seed=init, model_seed=model)) if member else plan
