"""Training from start to end. It resolves the options into a `Plan`, and gives each part of the run its own."""

import contextlib
import functools
import json
import logging
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sockeye_lite import __version__, training
from sockeye_lite import constants as C
from sockeye_lite.config import fitting, length
from sockeye_lite.config.layers import Request
from sockeye_lite.config.members import create_ensemble
from sockeye_lite.config.placement import Placement, check_ranks_agree
from sockeye_lite.config.plan import ModelPlan, Plan
from sockeye_lite.config.resuming import edited_generation, resume
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.backend import Context, return_freed_memory
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, as_private_as
from sockeye_lite.core.log_file import LogFile
from sockeye_lite.core.named_files import inputs_of, require_not_read
from sockeye_lite.data_io import BaseParallelSampleIter
from sockeye_lite.formats.model_folder import base_checksum, describing_files, require_base, split_base
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import parse_generation
from sockeye_lite.lr_scheduler import SCHEDULERS, LearningRateScheduler
from sockeye_lite.mining.comparable import ComparableIter
from sockeye_lite.model import ModelBundle, ModelConfig
from sockeye_lite.model.bundle import originals_among
from sockeye_lite.model.network import Network
from sockeye_lite.training.distributed.communicator import Communicator, connect
from sockeye_lite.training.distributed.shards import WorkerLayout
from sockeye_lite.training.ensemble import Model, TrainingEnsemble
from sockeye_lite.training.extensions.forecast import Forecast, ScheduleCheck
from sockeye_lite.training.extensions.mining import MinedCount, Mining
from sockeye_lite.training.extensions.saving import Saving
from sockeye_lite.training.extensions.validation import FinalScore, Validation
from sockeye_lite.training.fine_tuning import (
    PretrainedOptions,
    inherited_generation,
    inherited_options,
    load_parent,
    pretrained_weights,
    require_parent_tokens,
    require_whole_base,
    warn_of_bare_file,
)
from sockeye_lite.training.run_data import load_run_data
from sockeye_lite.training.run_folder import RunFolder
from sockeye_lite.training.saved_state import TrainingState
from sockeye_lite.training.trainer import log_outcome

__all__ = ["create_training_model", "gradient_compression_params", "run"]

logger = logging.getLogger(__name__)

_ADVICE = (
    " --config auto chooses a model and a schedule that suit the data, and --time-budget 10m says how long it may take."
)


def gradient_compression_params(args: Any) -> dict[str, Any] | None:
    """Returns the compression settings of `args` as `TrainingModel` takes them, or None without compression."""
    if args.gradient_compression_type is None:
        return None
    threshold = args.gradient_compression_threshold
    return {
        "type": args.gradient_compression_type,
        "threshold": "auto" if threshold in (None, "auto") else float(threshold),
    }


def create_training_model(
    model_config: ModelConfig,
    args: Any,
    context: Sequence[Context],
    train_iter: BaseParallelSampleIter,
    lr_scheduler_instance: LearningRateScheduler | None,
    resume_training: bool,
    training_state_dir: StrPath | None,
    *,
    communicator: Communicator | None = None,
    parent: ModelBundle | None = None,
    layout: WorkerLayout | None = None,
) -> training.TrainingModel:
    """Returns a model with the training state's weights if resuming, or else those of `args.params`, or fresh ones.

    `args` needs `no_bucketing`, `params`, `gradient_compression_type` and `gradient_compression_threshold`.
    Any other flag of sockeye-lite-train that it has applies too. `parent` is the model at `args.params`, if the caller
    has read it already. `layout` is the one whose rounding the model keeps, by default that of `context`.
    """
    pretrained = args.pretrained if isinstance(args, ModelPlan) else PretrainedOptions.pick(args)
    if model_config.adapters.lora_rank and not resume_training and not (communicator and communicator.rank):
        require_whole_base(pretrained)
    model = training.TrainingModel(
        config=model_config,
        context=context,
        train_iter=train_iter,
        bucketing=not args.no_bucketing,
        lr_scheduler=lr_scheduler_instance,
        gradient_compression_params=gradient_compression_params(args),
        options=args,
        communicator=communicator,
        layout=layout,
    )
    if resume_training:
        logger.info("Resuming from the training state in %s.", training_state_dir)
        model.load_params_from_file(os.path.join(training_state_dir or "", C.TRAINING_STATE_PARAMS_NAME))
    elif pretrained.name_one_exact_file:
        logger.info("Starting from the pretrained parameters in %s.", args.params)
        model.load_params_from_file(args.params)
        warn_of_bare_file(args.params)
    elif pretrained.are_given:
        logger.info("Starting from pretrained parameters%s.", f" in {args.params}" if args.params else "")
        fresh = model.initial_values
        model.set_params(pretrained_weights(pretrained, model_config, train_iter.tokenizers, fresh, parent))
    else:
        logger.info("Starting from freshly initialised parameters.")
    return model


def run(
    options: Mapping[str, Any],
    *,
    extensions: Iterable[training.Extension] = (),
    layout: WorkerLayout | None = None,
    legacy_data: bool = False,
) -> training.Trainer:
    """Trains or resumes as sockeye-lite-train does. The keys of `options` are its flags, `config` too.

    With a `layout`, a new run has the bits of one that began on those workers. With `legacy_data`, it reads its files
    by the rules of the first releases.
    """
    request = Request.read(options)
    request = replace(request, flags={**request.flags, "legacy": True}) if legacy_data else request
    given = request.values()
    if not given.get("output"):
        raise InputError("--output is required: the folder for the model.")
    communicator, output = connect(), Path(given["output"])
    with LogFile() as log, contextlib.ExitStack() as stack:
        logger.info("sockeye-lite %s", __version__)
        folder = None
        if communicator.rank == 0:
            folder = stack.enter_context(RunFolder(output, overwrite=given.get("overwrite_output", False)))
        built = _Run(request, folder, communicator, extensions, layout)
        if folder:
            withheld = stack.enter_context(as_private_as(built.inputs, output))
            folder.begin(built.files())
            folder.withhold(withheld)
            folder.write_base(split_base(built.trainer.model.params)[0])
            log.open(output / C.LOG_NAME)
        if isinstance(model := built.trainer.model, training.TrainingModel):
            model.halve_base()  # only now that its exact values are saved
        return_freed_memory()
        already_finished = built.trainer.finished
        built.trainer.run()
        if folder:
            log_outcome(built.trainer, folder.best, already_finished)
        return built.trainer


@dataclass(frozen=True)
class Estimate:
    parameters: int
    pairs: int
    updates_per_epoch: int
    seconds_per_epoch: float


def dry_run(options: Mapping[str, Any]) -> Estimate:
    """Makes every check of a new run and times a few updates. It writes nothing."""
    built = _Run(Request.read(options), None, connect(), ())
    model = built.trainer.model
    steps = [model.update() for _ in range(6)][1:]  # the first one also builds the graphs
    return Estimate(
        sum(array.size for array in model.params.values()),
        sum(map(len, built.data.corpora)),
        built.updates_per_epoch,
        built.updates_per_epoch * statistics.mean(step.seconds for step in steps),
    )


class _Run:
    """Builds and checks the parts of a run, from its options to its `trainer`. It writes nothing."""

    def __init__(
        self,
        request: Request,
        folder: RunFolder | None,
        communicator: Communicator,
        extensions: Iterable[training.Extension],
        layout: WorkerLayout | None = None,
    ) -> None:
        """Only rank 0 of a real run has a `folder`."""
        started = time.perf_counter()
        self._folder, self._communicator, self._layout = folder, communicator, layout
        self._state = _load_state(folder, communicator)
        self._stored = self._state.values() if self._state else {}
        self._request = request.resuming(self._stored) if self._state else request
        self.inputs = _spared_inputs(self._request, folder) if folder else []
        parent = None
        if self._state:
            self.plan, self.data = resume(self._request, self._state)
            check_ranks_agree(self.plan, self.data.fingerprints, communicator)
        else:
            parent = self._begin(started)
        self._buckets = length.buckets(self.plan, self.data)
        self.updates_per_epoch = length.updates_per_epoch(self.plan, self._buckets)
        length.warn_of_later_limit(self.plan, self.updates_per_epoch, self._request.flags)
        model = self._create_model(self.plan, parent)
        self._habits = self._stored.get("habits") or self._learn_habits()
        self._bundle = self._bundle_of(model, parent)
        self.trainer = self._create_trainer(model, extensions)

    def _begin(self, started: float) -> ModelBundle | None:
        """Sets the `plan` and `data` of a new run, and returns its parent model if it has one."""
        parent = load_parent(self._request.values().get("params"))
        if parent:  # the child would inherit a setting with which it cannot translate
            parse_generation(parent.generation, parent.generation_origin)
        inherited = inherited_options(parent) if parent else {}
        fitter = fitting.Fitter(self._request, inherited, started)
        plan = fitter.before_data().plan(inherited)
        for flag in sorted({"--reset-optimizer", "--reshard"}.intersection(plan.run.changed_flags())):
            logger.warning("%s has no effect: there is no run to resume.", flag)
        self.data = load_run_data(
            replace(plan.data, has_chosen_max_seq_len=self._request.is_users_own("max_seq_len")),
            resumed=None,
            parent=parent.tokenizers if parent else None,
            extend=plan.model.pretrained.extend_vocab,
            copying=plan.architecture.copy,
            pipes=fitter.pipes,
        )
        if parent:
            require_parent_tokens(parent.tokenizers, self.data.tokenizers)
        check_ranks_agree(plan, self.data.fingerprints, self._communicator)
        self._request = fitter.after_data(self.data, lambda trial: self._create_model(trial, parent))
        self.plan = fitter.plan(self._request)
        return parent

    def _create_model(self, plan: Plan, parent: ModelBundle | None) -> Model:
        configs, data, communicator = plan.model_configs(self.data.corpora[0]), self.data, self._communicator
        if any(corpus.has_links for corpus in data.corpora):
            configs = [config.guided() for config in configs]
        elif "guided_alignment_weight" in self._request.flags:
            logger.warning("--guided-alignment-weight has no effect without --guided-alignment.")
        _log_parameter_counts(configs)
        if not data.tokenizers.factors and "--source-factors-combine" in plan.architecture.changed_flags():
            logger.warning("--source-factors-combine has no effect without source factors.")
        state_folder = self._folder.states.loaded_from if self._folder else None
        self._placement = placement = Placement(plan, communicator, self._stored, self._layout)
        own, batches = placement.model, functools.partial(length.create_iterator, plan, data)
        run_length = length.run_length(plan, data, length.updates_per_epoch(plan, length.buckets(plan, data)))
        scheduler = SCHEDULERS[plan.rate.learning_rate_scheduler_type](plan.rate, plan.schedule, run_length)
        create = functools.partial(
            create_training_model,
            lr_scheduler_instance=scheduler,
            resume_training=bool(state_folder) and len(configs) == 1,
            training_state_dir=state_folder,
            communicator=communicator,
        )
        model: Model
        if len(configs) == 1:
            model = create(configs[0], own, own.devices.contexts(), batches(), parent=parent, layout=placement.layout)
        else:
            model = create_ensemble(create, configs, own, placement.layout, batches, parent, state_folder)
        model.synchronize()
        return model

    def _learn_habits(self) -> dict[str, Any]:
        from sockeye_lite.inference.text.habits import learn_habits  # its patterns would slow down --help

        return learn_habits(self.data.corpora[0], self.data.tokenizers, self.plan.inherited.get("generation", {}))

    def _bundle_of(self, model: Model, parent: ModelBundle | None) -> ModelBundle:
        """Returns the bundle whose weights are the live ones of `model`."""
        generation = inherited_generation(self.plan.inherited, self.data.validation_sets["val"].references)
        generation |= self._habits | self.plan.validation.generation_defaults
        if self._state:
            edits = self._folder and edited_generation(self._folder.path, generation, self.plan, self._stored)
            generation |= self._communicator.broadcast_json(edits)
        originals = parent.originals if parent else originals_among(self._state.files if self._state else {})
        members = model.members if isinstance(model, TrainingEnsemble) else [model]
        first, *others = (
            ModelBundle(m.config, self.data.tokenizers, m.weights, generation, originals) for m in members
        )
        return replace(first, others=others)

    def _create_trainer(self, model: Model, extensions: Iterable[training.Extension]) -> training.Trainer:
        plan, validation, placement = self.plan, self.plan.validation, self._placement
        trainer = training.Trainer(
            model,
            plan.limits,
            checkpoint_interval=validation.checkpoint_interval,
            optimized_metric=validation.optimized_metric,
            validate_first=validation.validate_first,
            output=self._folder.path if self._folder else None,
        )
        devices = placement.decoding_devices.plain()
        translator = functools.cache(lambda: Translator([self._bundle], **devices))
        for name, data in self.data.validation_sets.items():
            measure = Validation(name, data, translator, validation, **placement.decoding_batches)
            trainer.extend(measure, name=f"Validation {name}")
            if name == "val":
                trainer.extend(FinalScore(measure, devices))
        if isinstance(model.train_iter, ComparableIter):
            held_out = self.data.validation_sets.values()
            trainer.extend(Mining(model.train_iter, self._bundle, translator, held_out, plan.data))
            trainer.extend(MinedCount(model.train_iter))
        trainer.extend(ScheduleCheck())
        advice = "" if self._request.configs or plan.model.params else _ADVICE
        trainer.extend(Forecast(model.lr_scheduler.length.checkpoint_interval, advice))
        for name, options in plan.extensions.items():
            trainer.extend(training.EXTENSIONS[name](options), name=name)
        for extension in extensions:
            trainer.extend(extension)
        identity = self._identity()
        trainer.extend(Saving(self._folder, identity, self._stored, self._bundle.small_files(), plan.saving))
        if self._state:
            require_base(Path(plan.run.output or ""), identity["base"], self._stored.get("base"))
            trainer.load_state_dict(self._stored["trainer"])
            if plan.run.reset_optimizer:
                model.reset_optimizer()
            logger.info("Going on after update %d, at epoch %.2f.", trainer.progress.updates, trainer.progress.epochs)
        return trainer

    def _identity(self) -> dict[str, Any]:
        """Returns what each training state records of the run, for a resumed one to be checked against."""
        return {
            "options": self.plan.recorded(),
            "inherited": self.plan.inherited,
            "data": self.data.fingerprints,
            "data_recipe": self.data.recipe,
            "habits": self._habits,
            "base": base_checksum(self._bundle.weights),
            **self._placement.record(),
            **self._request.record(),
        }

    def files(self) -> dict[str, bytes]:
        """Returns the files that the model folder holds from the start."""
        flags = {name.replace("_", "-"): value for name, value in self.plan.recorded().items()}
        data = {"pairs": sum(map(len, self.data.corpora)), "buckets": list(map(asdict, self._buckets))}
        return {
            **describing_files(self._bundle),
            C.ARGS_NAME: safe_yaml.dump(flags),
            C.DATA_STATISTICS_NAME: json.dumps(data, indent=1).encode(),
            **({C.MINED_NAME: b""} if self.data.comparable and not self._state else {}),
        }


def _load_state(folder: RunFolder | None, communicator: Communicator) -> TrainingState | None:
    """Returns the state to resume from, if there is one. Rank 0 reads it for all ranks."""
    state = folder.load_state() if folder else None
    contents = communicator.broadcast_files(state.files if state else {})
    return TrainingState(contents) if contents else None


def _spared_inputs(request: Request, folder: RunFolder) -> list[Path]:
    """Returns the files that the model is made from. It refuses inputs that the run would replace or remove."""
    unread_on_resume = ("params", "params_from", "source_vocab", "target_vocab") if request.stored else ()
    values, written = request.values(), folder.own_files()
    values = {name: value for name, value in values.items() if name not in unread_on_resume}
    require_not_read(written, inputs_of(values, request.declared))
    but_args = [path for path in written if path.name != C.ARGS_NAME]  # that one is made to serve as --config
    require_not_read(but_args, inputs_of({"config": request.configs}, {}))
    return list(inputs_of({**values, "plugin": ()}, request.declared))


def _log_parameter_counts(configs: Sequence[ModelConfig]) -> None:
    counts: Counter[str] = Counter()
    for config in configs:
        for name, parameter in Network(config).parameters.items():
            counts[name.partition(".")[0]] += parameter.size
    parts = (counts.total(), counts["encoder"], counts["decoder"], counts["embedding"], counts["output"])
    logger.info(
        "Parameters: %s (encoder %s, decoder %s, embeddings %s, output layer %s).", *(f"{part:,}" for part in parts)
    )
