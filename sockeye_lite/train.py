"""Training from start to end. It resolves the options into a `Plan`, and gives each part of the run its own."""

import contextlib
import functools
import gc
import json
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from sockeye_lite import __version__, training
from sockeye_lite import constants as C
from sockeye_lite.config.fitting import LENGTHS, Fitter, refitted
from sockeye_lite.config.layers import Layers
from sockeye_lite.config.length import Estimate, Length
from sockeye_lite.config.placement import Placement, check_ranks_agree
from sockeye_lite.config.plan import Plan, RunOptions
from sockeye_lite.config.resuming import edited_generation, resume
from sockeye_lite.core.backend import Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, as_private_as, write_if_changed
from sockeye_lite.core.log_file import LogFile, muted
from sockeye_lite.core.named_files import inputs_of, require_not_read
from sockeye_lite.data_io import BaseParallelSampleIter
from sockeye_lite.formats.model_folder import base_checksum, describing_files, require_base
from sockeye_lite.inference import Translator
from sockeye_lite.inference.options import parse_generation
from sockeye_lite.lr_scheduler import LearningRateScheduler
from sockeye_lite.model import ModelBundle, ModelConfig
from sockeye_lite.model.bundle import originals_among
from sockeye_lite.model.network import Network
from sockeye_lite.training.distributed.communicator import Communicator, connect
from sockeye_lite.training.distributed.shards import WorkerLayout
from sockeye_lite.training.ending import OUTCOME_KEY, Ending
from sockeye_lite.training.ensemble import Model, TrainingEnsemble
from sockeye_lite.training.extensions.forecast import Forecast, ScheduleCheck
from sockeye_lite.training.extensions.mining import mining_extensions
from sockeye_lite.training.extensions.pacing import Pacing
from sockeye_lite.training.extensions.saving import Saving, args_file
from sockeye_lite.training.extensions.validation import Validation
from sockeye_lite.training.fine_tuning import (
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
from sockeye_lite.training.saved_state import SavedState
from sockeye_lite.training.settings import TrainingSettings
from sockeye_lite.training.trainer import log_outcome

__all__ = ["create_training_model", "gradient_compression_params", "run"]

logger = logging.getLogger(__name__)


class TrainingArgs(Protocol):
    """The flags that `create_training_model` needs. Any other flag of sockeye-lite-train that they have applies too."""

    no_bucketing: bool
    params: str | None
    gradient_compression_type: str | None
    gradient_compression_threshold: float | str | None


def gradient_compression_params(args: TrainingArgs) -> dict[str, Any] | None:
    """Returns the compression settings of `args` as `TrainingModel` takes them, or None without compression."""
    if args.gradient_compression_type is None:
        return None
    threshold = args.gradient_compression_threshold
    return {
        "type": args.gradient_compression_type,
        "threshold": "auto" if threshold is None or threshold == "auto" else float(threshold),
    }


def create_training_model(
    model_config: ModelConfig,
    args: TrainingArgs,
    context: Sequence[Context],
    train_iter: BaseParallelSampleIter,
    lr_scheduler_instance: LearningRateScheduler | None,
    resume_training: bool,
    training_state_dir: StrPath | None,
    *,
    communicator: Communicator | None = None,
    parent: ModelBundle | None = None,
    layout: WorkerLayout | None = None,
    member: int | None = None,
) -> training.TrainingModel:
    """Returns a model with the training state's weights if resuming, or else those of `args.params`, or fresh ones.

    `parent` is the model at `args.params`, if the caller has read it already. `layout` is the one whose rounding the
    model keeps, by default that of `context`. `member` is its number in the state of an ensemble.
    """
    pretrained = TrainingSettings.pick(args).pretrained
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
        model.load_params_from_file(os.path.join(training_state_dir or "", C.TRAINING_STATE_PARAMS_NAME), member=member)
    elif args.params and pretrained.name_one_exact_file:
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
    layers = Layers.read(options)
    layers = replace(layers, flags={**layers.flags, "legacy": True}) if legacy_data else layers
    given = layers.values()
    if not given.get("output"):
        raise InputError("--output is required: the folder for the model.")
    communicator, output = connect(), Path(given["output"])
    with LogFile() as log, contextlib.ExitStack() as stack:
        logger.info("sockeye-lite %s", __version__)
        folder = None
        if communicator.rank == 0:
            folder = stack.enter_context(RunFolder(output, overwrite=given.get("overwrite_output", False)))
        built = _Run(layers, folder, communicator, extensions, layout)
        trainer = built.trainer
        if folder:
            withheld = stack.enter_context(as_private_as(built.inputs, output))
            folder.begin(built.files())
            folder.withhold(withheld)
            folder.write_base(trainer.model.members[0].weights.base)
            log.open(output / C.LOG_NAME)
        already_finished = trainer.finished
        trainer.run()
        if trainer.finished:
            built.ending.run()
        if folder:
            if built.ending.outcome:
                write_if_changed(output / C.CONFIG_NAME, built.describing_files()[C.CONFIG_NAME])
            if trainer.finished and trainer.has_decayed:
                folder.states.shrink()
            log_outcome(trainer, folder.best, already_finished, folder.has_final_weights)
        return trainer


def dry_run(options: Mapping[str, Any]) -> Estimate:
    """Makes every check of a new run and times a few updates. It writes nothing."""
    built = _Run(Layers.read(options), None, connect(), ())
    return built.length.estimate(built.trainer.model)


class _Run:
    """Builds and checks the parts of a run, from its options to its `trainer`. It writes nothing."""

    def __init__(
        self,
        layers: Layers,
        folder: RunFolder | None,
        communicator: Communicator,
        extensions: Iterable[training.Extension],
        layout: WorkerLayout | None = None,
    ) -> None:
        """Only rank 0 of a real run has a `folder`."""
        self._started = time.perf_counter()
        self._folder, self._communicator, self._layout = folder, communicator, layout
        self._state = _load_state(folder, communicator)
        self._stored = self._state.values() if self._state else {}
        self._layers = layers.resuming(self._stored) if self._state else layers.beginning()
        self.inputs = _spared_inputs(self._layers, folder) if folder else []
        parent = None
        if self._state:
            self.plan, self.data = resume(self._layers, self._state)
            check_ranks_agree(self.plan, self.data.fingerprints, communicator)
            self._layers = refitted(self._layers, self.plan, self.data)
            self.plan = Plan.resolve(self._layers.values(), self.plan.inherited)
        else:
            parent = self._begin()
        self.plan.warn_of_idle_options(self._layers.asked(), self.data, resumes=bool(self._state))
        self.length = Length(self.plan, self.data)
        self.length.warn_of_later_limit(self._layers.flags)
        model = self._create_model(self.plan, parent)
        self._habits = self._stored.get("habits") or self._learn_habits()
        self._edits: dict[str, Any] = {}  # of the search settings, by hand
        self._bundle = self._bundle_of(model, parent)
        self._base = base_checksum(self._bundle.weights)  # before training rounds it
        self.trainer, validation = self._create_trainer(model, extensions)
        batches = functools.partial(self.data.iterator_with_held_out, self.plan.batches, self.plan.seeds.of("data"))
        self.ending = Ending(
            self.plan.ending,
            self.trainer,
            validation,
            folder,
            batches if self.data.misses_held_out else None,
            self._edits,
        )

    def _begin(self) -> ModelBundle | None:
        """Sets the `plan` and `data` of a new run, and returns its parent model if it has one."""
        parent = load_parent(self._layers.values().get("params"))
        if parent:  # the child would inherit a setting with which it cannot translate
            parse_generation(parent.generation, parent.generation_origin)
        inherited = inherited_options(parent) if parent else {}
        fitter = Fitter(self._layers, inherited, self._started)
        plan = fitter.before_data()
        self.data = load_run_data(
            replace(plan.data, has_chosen_max_seq_len="max_seq_len" in self._layers.asked(presets=False)),
            resumed=None,
            parent=parent.tokenizers if parent else None,
            extend=plan.pretrained.extend_vocab,
            copying=plan.architecture.copy,
            pipes=fitter.pipes,
        )
        if parent:
            require_parent_tokens(parent.tokenizers, self.data.tokenizers)
        check_ranks_agree(plan, self.data.fingerprints, self._communicator)
        self._layers = fitter.after_data(self.data, lambda trial: self._create_model(trial, parent))
        self.plan = Plan.resolve(self._layers.values(), inherited)
        return parent

    def _create_model(self, plan: Plan, parent: ModelBundle | None) -> Model:
        """A `parent` that is an ensemble hands down member by member."""
        configs, length = plan.model_configs(self.data), Length(plan, self.data)
        _log_parameter_counts(configs)
        state_folder = self._folder.states.loaded_from if self._folder else None
        self._placement = Placement(
            plan, (configs[0], length.batch_tokens), self._communicator, self._stored, self._layout
        )
        scheduler, parents, members = length.scheduler(), parent.members if parent else [None], []
        train_iter = length.iterator()
        for number, (own, contexts, layout) in enumerate(self._placement.members()):
            with muted(number > 0):
                member = create_training_model(
                    *(configs[number], own, contexts, train_iter, scheduler, bool(state_folder), state_folder),
                    communicator=self._communicator,
                    parent=parents[number % len(parents)],
                    layout=layout,
                    member=number,
                )
            member.synchronize()
            members.append(member)
        return members[0] if len(members) == 1 else TrainingEnsemble(members, self._placement.devices)

    def _learn_habits(self) -> dict[str, Any]:
        from sockeye_lite.inference.text.habits import learn_habits  # its patterns would slow down --help

        habits = learn_habits(self.data.corpora[0], self.data.tokenizers, self.plan.inherited.get("generation", {}))
        return habits | {
            "source_column": self.data.recipe["source_column"],
            "learned_from_sentences": self.plan.data.word_by_word,
        }

    def _bundle_of(self, model: Model, parent: ModelBundle | None) -> ModelBundle:
        """Returns the bundle whose weights are the live ones of `model`."""
        generation = inherited_generation(self.plan.inherited, self.data.validation_sets["val"].references)
        generation |= self._habits | self.plan.validation.generation_defaults
        if self._state:
            edits = self._folder and edited_generation(self._folder.path, generation, self.plan, self._stored)
            self._edits = self._communicator.broadcast_json(edits)
            generation |= self._edits
        originals = parent.originals if parent else originals_among(self._state.files if self._state else {})
        first, *others = (
            ModelBundle(each.config, self.data.tokenizers, each.weights, generation, originals)
            for each in model.members
        )
        return replace(first, others=others)

    def _create_trainer(
        self, model: Model, extensions: Iterable[training.Extension]
    ) -> tuple[training.Trainer, Validation]:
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
        measures = {
            name: Validation(name, data, translator, validation, **placement.decoding_batches)
            for name, data in self.data.validation_sets.items()
        }
        for name, measure in measures.items():
            trainer.extend(measure, name=f"Validation {name}")
        mining = mining_extensions(trainer, self.data, self._bundle, translator, plan.data)

        def rehearse(state: training.TrainerState) -> float:
            seconds = plan.ending.rehearse(measures["val"], state)
            translator.cache_clear()  # training needs the memory of its copy of the weights
            gc.collect()
            return seconds

        for extension in (*mining, *self._pacing(model, rehearse), ScheduleCheck(), Forecast()):
            trainer.extend(extension)
        for name, options in plan.extensions.items():
            trainer.extend(training.EXTENSIONS[name](options), name=name)
        for extension in extensions:
            trainer.extend(extension)
        identity = self._identity()
        trainer.extend(Saving(self._folder, identity, self._stored, self._bundle.small_files(), plan.saving))
        if self._state:
            require_base(Path(plan.run.output or ""), identity["base"], self._stored["base"])
            trainer.load_state_dict(self._stored["trainer"])
            if plan.run.reset_optimizer:
                model.reset_optimizer()
            logger.info("Going on after update %d, at epoch %.2f.", trainer.progress.updates, trainer.progress.epochs)
        return trainer, measures["val"]

    def _pacing(self, model: Model, rehearse: Callable[[training.TrainerState], float]) -> list[Pacing]:
        """A resumed run keeps to its budget, unless a flag has given it another length."""
        is_new, begun = bool(self._layers.budget), self._stored.get("options", {})
        is_paced = self._stored and "Pacing" in self._stored["trainer"]["extensions"]
        if not (is_new or (is_paced and all(begun[name] == getattr(self.plan.limits, name) for name in LENGTHS))):
            return []
        budget = RunOptions.pick(self._layers.record()).time_budget
        assert budget
        fitting = functools.partial(self.length.fitting_total, model)
        return [Pacing(budget.seconds, fitting, rehearse, self._started if is_new else None)]

    def _identity(self) -> dict[str, Any]:
        """Returns what each training state records of the run, for a resumed one to be checked against."""
        return {
            "options": self.plan.recorded(),
            "inherited": self.plan.inherited,
            "data": self.data.fingerprints,
            "data_recipe": self.data.recipe,
            "habits": self._habits,
            "base": self._base,
            **self._placement.record(),
            **self._layers.record(),
        }

    def describing_files(self) -> dict[str, bytes]:
        """Returns the files that describe the model, with what the end of the run has found for it."""
        if not (outcome := self.ending.outcome):
            return describing_files(self._bundle, self._base)
        generation = {**self._bundle.generation, **outcome.decoding, **self._edits}
        return describing_files(
            replace(self._bundle, generation=generation), self._base, **{OUTCOME_KEY: asdict(outcome)}
        )

    def files(self) -> dict[str, bytes]:
        """Returns the files that the model folder holds from the start."""
        data = {"pairs": sum(map(len, self.data.corpora)), "buckets": list(map(asdict, self.length.buckets))}
        return {
            **self.describing_files(),
            C.ARGS_NAME: args_file(self.plan.recorded()),
            C.DATA_STATISTICS_NAME: json.dumps(data, indent=1).encode(),
            **({C.MINED_NAME: b""} if self.data.comparable and not self._state else {}),
        }


def _load_state(folder: RunFolder | None, communicator: Communicator) -> SavedState | None:
    """Returns the state to resume from, if there is one. Rank 0 reads it for all ranks."""
    state = folder.load_state() if folder else None
    contents = communicator.broadcast_files(state.files if state else {})
    return SavedState(contents) if contents else None


def _spared_inputs(layers: Layers, folder: RunFolder) -> list[Path]:
    """Returns the files that the model is made from. It refuses inputs that the run would replace or remove."""
    unread_on_resume = ("params", "params_from", "source_vocab", "target_vocab") if layers.stored else ()
    values, written = layers.values(), folder.own_files()
    values = {name: value for name, value in values.items() if name not in unread_on_resume}
    require_not_read(written, inputs_of(values, layers.declared))
    but_args = [path for path in written if path.name != C.ARGS_NAME]  # that one is made to serve as --config
    require_not_read(but_args, inputs_of({"config": layers.configs}, {}))
    return list(inputs_of({**values, "plugin": ()}, layers.declared))


def _log_parameter_counts(configs: Sequence[ModelConfig]) -> None:
    counts: Counter[str] = Counter()
    for config in configs:
        for name, parameter in Network(config).parameters.items():
            counts[name.partition(".")[0]] += parameter.size
    parts = (counts.total(), counts["encoder"], counts["decoder"], counts["embedding"], counts["output"])
    logger.info(
        "Parameters: %s (encoder %s, decoder %s, embeddings %s, output layer %s).", *(f"{part:,}" for part in parts)
    )
