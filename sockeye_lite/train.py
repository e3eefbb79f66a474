"""The only place where a run is wired together."""

import argparse
import contextlib
import functools
import json
import logging
import math
import os
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import __version__, training
from sockeye_lite import constants as C
from sockeye_lite.checkpoints.loading import is_bare_file, load_model
from sockeye_lite.checkpoints.model_folder import SavedModel, describing_files
from sockeye_lite.checkpoints.pretrained import PretrainedOptions, pretrained_weights, warn_of_bare_file
from sockeye_lite.checkpoints.run_folder import RunFolder
from sockeye_lite.checkpoints.training_state import TrainingState
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.backend import Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.log_file import LogFile
from sockeye_lite.core.stateful import State
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io import BaseParallelSampleIter, BatchOptions, ParallelSampleIter
from sockeye_lite.data_io.codec import Codec
from sockeye_lite.data_io.pairs import Sentences
from sockeye_lite.inference.engine import Engine
from sockeye_lite.inference.search import SearchOptions
from sockeye_lite.lr_scheduler import LearningRateScheduler, RunLength, create_scheduler
from sockeye_lite.model.config import ModelConfig, architecture_options
from sockeye_lite.model.network import Network
from sockeye_lite.training import run_options
from sockeye_lite.training.communicator import Communicator, connect
from sockeye_lite.training.extensions.saving import SaveOptions, Saving
from sockeye_lite.training.extensions.validation import Decode, Validation, ValidationOptions
from sockeye_lite.training.run_data import RunData, RunDataOptions, load_run_data
from sockeye_lite.training.training_model import SeedOptions

__all__ = ["create_training_model", "gradient_compression_params", "run"]

logger = logging.getLogger(__name__)


def gradient_compression_params(args: argparse.Namespace) -> dict[str, Any] | None:
    if args.gradient_compression_type is None:
        return None
    threshold = args.gradient_compression_threshold
    return {
        "type": args.gradient_compression_type,
        "threshold": "auto" if threshold in (None, "auto") else float(threshold),
    }


def create_training_model(
    model_config: ModelConfig,
    args: argparse.Namespace,
    context: Sequence[Context],
    train_iter: BaseParallelSampleIter,
    lr_scheduler_instance: LearningRateScheduler | None,
    resume_training: bool,
    training_state_dir: StrPath | None,
    *,
    communicator: Communicator | None = None,
) -> training.TrainingModel:
    """A model with the training state's weights if resuming, or else those of `args.params`, or else fresh ones.

    `args` needs `no_bucketing`, `params`, `gradient_compression_type` and `gradient_compression_threshold`.
    Any other flag of sockeye-lite-train that it has applies too.
    """
    model = training.TrainingModel(
        config=model_config,
        context=context,
        train_iter=train_iter,
        bucketing=not args.no_bucketing,
        lr_scheduler=lr_scheduler_instance,
        gradient_compression_params=gradient_compression_params(args),
        options=args,
        communicator=communicator,
    )
    pretrained = PretrainedOptions.pick(args)
    if resume_training:
        logger.info("Resuming from the training state in %s.", training_state_dir)
        model.load_params_from_file(os.path.join(training_state_dir or "", C.TRAINING_STATE_PARAMS_NAME))
    elif pretrained.name_one_exact_file:
        logger.info("Starting from the pretrained parameters in %s.", args.params)
        model.load_params_from_file(args.params)
        warn_of_bare_file(args.params)
    elif pretrained.are_given:
        logger.info("Starting from pretrained parameters%s.", f" in {args.params}" if args.params else "")
        model.set_params(pretrained_weights(pretrained, model_config, train_iter.codec, model.params))
    else:
        logger.info("Starting from freshly initialised parameters.")
    return model


def run(options: Mapping[str, Any], *, extensions: Iterable[training.Extension] = ()) -> training.Trainer:
    """Trains or resumes as sockeye-lite-train does. The keys of `options` are its flags."""
    options = run_options.parse(options)
    if not options.get("output"):
        raise InputError("--output is required: the folder for the model.")
    communicator, output = connect(), Path(options["output"])
    with LogFile() as log, contextlib.ExitStack() as stack:
        logger.info("sockeye-lite %s", __version__)
        folder, state = None, None
        if communicator.rank == 0:
            folder = stack.enter_context(RunFolder(output, overwrite=options.get("overwrite_output", False)))
            state = folder.load_state()
        state_files = communicator.broadcast_files(state.files if state else {})
        plan = _Plan(options, TrainingState(state_files) if state_files else None, communicator)
        trainer = plan.trainer(folder, extensions)
        if folder:
            folder.begin(plan.files())
            log.open(output / C.LOG_NAME)
        already_finished = trainer.finished
        trainer.run()
        _log_outcome(trainer, already_finished)
        return trainer


@dataclass(frozen=True)
class Estimate:
    parameters: int
    pairs: int
    updates_per_epoch: int
    seconds_per_epoch: float


def dry_run(options: Mapping[str, Any]) -> Estimate:
    """Makes every check of a new run and times a few updates. It writes nothing."""
    plan = _Plan(run_options.parse(options), None, connect())
    model = plan.trainer(None, ()).model
    steps = [model.update() for _ in range(6)][1:]  # the first one also builds the graphs
    return Estimate(
        sum(array.size for array in model.params.values()),
        sum(map(len, plan.data.corpora)),
        plan.updates_per_epoch,
        plan.updates_per_epoch * statistics.mean(step.seconds for step in steps),
    )


class _Plan:
    """A run's options, data and model config, checked against each other and against the state that it resumes."""

    def __init__(self, given: Mapping[str, Any], state: TrainingState | None, communicator: Communicator) -> None:
        self._communicator = communicator
        self._stored: State | None = state.values() if state else None
        parent = _load_parent(given) if state is None else None
        inherited = self._stored["inherited"] if self._stored else parent.config.to_values() if parent else {}
        self.args = args = run_options.resolve(given, inherited)
        if self._stored:
            run_options.check_resumed_options(self._stored["options"], args)
        self.data: RunData = load_run_data(
            RunDataOptions.pick(args),
            resumed=Codec.from_files(state.files, Path(args.output)) if state else None,
            parent=parent.codec if parent else None,
            extend=args.extend_vocab,
        )
        self._identity = {"options": run_options.recorded(args), "inherited": inherited, "data": self.data.fingerprints}
        for name, old in (self._stored["data"] if self._stored else {}).items():
            if old != self.data.fingerprints[name]:
                raise run_options.cannot_resume(f"the {name}", old, self.data.fingerprints[name])
        run_options.require_agreement(args, self.data.fingerprints, communicator)

        architecture = {name: getattr(args, name) for name in architecture_options()}
        self.config = ModelConfig.for_corpus(
            self.data.corpora[0], source_with_eos=inherited.get("source_with_eos"), **architecture
        )
        _log_parameter_counts(Network(self.config))
        self._iterator = ParallelSampleIter(
            self.data.corpora,
            BatchOptions.pick(args),
            seed=SeedOptions.pick(args).of("data"),
            weights=args.data_weights,
        )
        self._buckets = self._iterator.survey()
        self.updates_per_epoch = math.ceil(sum(bucket.batches for bucket in self._buckets) / args.update_interval)
        self._scheduler = create_scheduler(args, self._run_length())

    def _run_length(self) -> RunLength:
        args, per_epoch = self.args, self.updates_per_epoch
        totals = [args.max_updates, None if args.max_num_epochs is None else args.max_num_epochs * per_epoch]
        updates_per = {"updates": 1, "epochs": per_epoch, "tokens": 1 / (args.batch_size * args.update_interval)}
        if args.batch_type != "word":
            updates_per["tokens"] = per_epoch / sum(corpus.target_tokens for corpus in self.data.corpora)
        interval = args.checkpoint_interval
        return RunLength(
            min((total for total in totals if total is not None), default=None),
            interval.length * updates_per[interval.unit] if interval.unit in updates_per else None,
        )

    def trainer(self, folder: RunFolder | None, extensions: Iterable[training.Extension]) -> training.Trainer:
        args, validation = self.args, ValidationOptions.pick(self.args)
        trainer = training.Trainer(
            self._model(folder.states.loaded_from if folder else None),
            training.Limits.pick(args),
            checkpoint_interval=validation.checkpoint_interval,
            optimized_metric=validation.optimized_metric,
            validate_first=validation.validate_first,
            output=folder.path if folder else None,
        )
        decode = self._decode_function(SearchOptions.pick(validation.decoding_defaults))
        for name, held_out in self.data.held_out.items():
            trainer.extend(Validation(name, held_out, decode, validation), name=f"Validation {name}")
        for name in args.extensions:
            trainer.extend(training.EXTENSIONS[name](training.EXTENSIONS.options_type(name).pick(args)), name=name)
        for extension in extensions:
            trainer.extend(extension)
        trainer.extend(Saving(folder, self._identity, self.data.codec.to_files(), SaveOptions.pick(args)))
        if self._stored:
            trainer.load_state_dict(self._stored["trainer"])
            if args.reset_optimizer:
                trainer.model.reset_optimizer()
            logger.info("Going on after update %d, at epoch %.2f.", trainer.progress.updates, trainer.progress.epochs)
        return trainer

    def _model(self, state_folder: Path | None) -> training.TrainingModel:
        """Only rank 0 reads weights."""
        args, communicator = argparse.Namespace(**vars(self.args)), self._communicator
        if communicator.rank:
            vars(args).update(vars(PretrainedOptions()))
        own_cores = communicator.own_cores()  # all ranks take part, also those that were given --threads
        args.threads = self.args.threads = args.threads or own_cores
        contexts = DeviceOptions.pick(args).contexts()
        model = create_training_model(
            self.config,
            args,
            contexts,
            self._iterator,
            self._scheduler,
            bool(state_folder),
            state_folder,
            communicator=communicator,
        )
        model.synchronize()
        return model

    def _decode_function(self, search: SearchOptions) -> Decode:
        engine = functools.cache(lambda: Engine([self.config], DeviceOptions.pick(self.args)))

        def decode(weights: Mapping[str, np.ndarray], sources: Sentences) -> list[str]:
            engine().load([weights])
            return [self.data.codec.decode_target(found[0].ids) for found in engine().decode([sources], search)]

        return decode

    def files(self) -> dict[str, bytes]:
        """What the model folder holds from the start."""
        flags = {name.replace("_", "-"): value for name, value in self._identity["options"].items()}
        decoding = ValidationOptions.pick(self.args).decoding_defaults
        account = {"pairs": sum(map(len, self.data.corpora)), "buckets": list(map(asdict, self._buckets))}
        return {
            **describing_files(self.config, self.data.codec, decoding),
            C.ARGS_NAME: safe_yaml.dump(flags),
            C.DATA_ACCOUNT_NAME: json.dumps(account, indent=1).encode(),
        }


def _load_parent(given: Mapping[str, Any]) -> SavedModel | None:
    path = given.get("params")
    if path and given.get("overwrite_output") and Path(path).resolve().is_relative_to(Path(given["output"]).resolve()):
        raise InputError("--overwrite-output would remove --params, which lies in --output. Choose a new --output.")
    return load_model(path) if path and not is_bare_file(path) else None


def _log_parameter_counts(network: Network) -> None:
    counts: Counter[str] = Counter()
    for name, parameter in network.parameters.items():
        counts[name.partition(".")[0]] += parameter.size
    parts = (counts.total(), counts["encoder"], counts["decoder"], counts["embedding"], counts["output"])
    logger.info(
        "Parameters: %s (encoder %s, decoder %s, embeddings %s, output layer %s).", *(f"{part:,}" for part in parts)
    )


def _log_outcome(trainer: training.Trainer, already_finished: bool) -> None:
    if not trainer.finished:
        logger.info(
            "Stopped by a signal after update %d. The same command goes on from there.", trainer.progress.updates
        )
        return
    best, metric = trainer.history.best_first()[0], trainer.history.metric
    logger.info(
        "%s: %s. The best checkpoint is %d, with %s %.4g.",
        "Already finished" if already_finished else "Finished",
        trainer.stop_reason,
        best.number,
        metric.key,
        best.values.get(metric.key, math.nan),
    )
