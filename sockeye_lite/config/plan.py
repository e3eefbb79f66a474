"""`Plan`: every option of a run, resolved once, checked, and grouped by the part that uses it."""

import dataclasses
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import (
    Option,
    Options,
    flag_of,
    flags_by_name,
    option,
    options_by_name,
    warn_of_idle_options,
)
from sockeye_lite.core.plugins import PluginOptions
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.lr_scheduler import SCHEDULERS, RateOptions
from sockeye_lite.model.adapters import AdapterOptions
from sockeye_lite.model.config import ModelConfig, ModelOptions
from sockeye_lite.model.ensemble import EnsembleOptions
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Stack
from sockeye_lite.model.parameters import InitOptions
from sockeye_lite.training.distributed.compression import CompressionOptions
from sockeye_lite.training.extension import EXTENSIONS
from sockeye_lite.training.extensions.saving import SaveOptions
from sockeye_lite.training.extensions.validation import ValidationOptions
from sockeye_lite.training.fine_tuning import PretrainedOptions
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.run_data import RunDataOptions
from sockeye_lite.training.settings import SeedOptions, TrainingSettings, UpdateOptions
from sockeye_lite.training.weight_update import OptimizerOptions

logger = logging.getLogger(__name__)

# They say what one invocation does, so `args.yaml` leaves them out.
_ONE_TIME = ("overwrite_output", "reset_optimizer", "reshard", "dry_run", "time_budget")
# Lists that mostly name one file. They are recorded as that path alone, which is what readers of `args.yaml` expect.
_CORPUS_FILES = ("source", "target", "parallel", "validation_source", "validation_target", "validation_parallel")
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Duration(str):
    """A length of time, such as 90s, 10m, 1.5h or 1h30m. A bare number counts seconds."""

    def __init__(self, text: str) -> None:
        part = r"(\d*\.?\d+) ?(d|h|min|m|s|$) ?"
        parts = re.findall(part, text.lower()) if re.fullmatch(f"(?:{part}){{1,4}}", text.lower()) else []
        self.seconds = sum(float(number) * _SECONDS[unit[:1]] for number, unit in parts)
        if not 0 < self.seconds <= 365 * _SECONDS["d"] or (len(parts) > 1 and not parts[-1][1]):
            raise ValueError("a time such as 90s, 10m or 2h, of up to a year")


@dataclass(frozen=True)
class RunOptions(Options):
    """Run"""

    output: str | None = option(
        None, "The model folder. A run that it holds is resumed.", aliases=("-o",), path=True, common=True
    )
    time_budget: Duration | None = option(
        None, "Time this machine, and fit the run and its schedule into 90s, 10m or 2h.", common=True
    )
    overwrite_output: bool = option(False, "First remove what an earlier run wrote there.")
    dry_run: bool = option(
        False, "Check data and options, print size and time per epoch, and write nothing.", common=True
    )
    reset_optimizer: bool = option(False, "Resume with fresh optimizer and plateau state.")
    reshard: bool = option(
        False, "Resume with a shard for each core at hand. Updates then round differently.", unless="reproducible"
    )
    dropout: float | None = option(
        None,
        "Sets the architecture's main dropout, and its others to 0 unless they are given.",
        minimum=0,
        below=1,
        common=True,
    )
    extensions: tuple[str, ...] = option((), "Registered extensions to run.", choices=EXTENSIONS)


def all_groups() -> list[type[Options]]:
    """Returns the option groups of sockeye-lite-train, with those of every part that is registered so far."""
    registries = (ENCODERS, DECODERS, OPTIMIZERS, SCHEDULERS, EXTENSIONS)
    return [
        *(RunOptions, PluginOptions, RunDataOptions, BatchOptions, ModelOptions, InitOptions, PretrainedOptions),
        *(AdapterOptions, EnsembleOptions),
        *(OptimizerOptions, UpdateOptions, RateOptions, ValidationOptions, Limits, SaveOptions, SeedOptions),
        *(DeviceOptions, CompressionOptions),
        *(group for registry in registries for group in registry.options_types()),
    ]


@dataclass(frozen=True)
class ModelPlan(TrainingSettings):
    """The options of `create_training_model`. The command passes one as `args`."""

    pretrained: PretrainedOptions
    compression: CompressionOptions
    no_bucketing: bool

    @property
    def params(self) -> str | None:
        return self.pretrained.params

    @property
    def gradient_compression_type(self) -> str | None:
        return self.compression.gradient_compression_type

    @property
    def gradient_compression_threshold(self) -> str:
        return self.compression.gradient_compression_threshold


@dataclass(frozen=True)
class Plan:
    run: RunOptions
    plugins: PluginOptions
    data: RunDataOptions
    batches: BatchOptions
    architecture: ModelOptions
    encoder: Options  # those of the chosen --encoder
    decoder: Options
    ensemble: EnsembleOptions
    other_stacks: Sequence[Options]  # those of the encoders and decoders of --ensemble-architectures
    adapters: AdapterOptions
    model: ModelPlan
    rate: RateOptions
    schedule: Options  # those of the chosen --learning-rate-scheduler-type
    validation: ValidationOptions
    limits: Limits
    saving: SaveOptions
    extensions: Mapping[str, Options]  # by registered name
    inherited: Mapping[str, Any]  # the config of the parent model, if there is one

    @classmethod
    def resolve(cls, given: Mapping[str, Any], inherited: Mapping[str, Any], unasked: Collection[str] = ()) -> "Plan":
        """Makes the plan for parsed options. `given` beats `inherited`, which beats the defaults.

        It warns of given options that have no effect, but for the `unasked` ones, which a rule has chosen.
        """
        declared = options_by_name(all_groups())
        values = {name: each.parse(inherited.get(name, each.default)) for name, each in declared.items()} | dict(given)
        architecture = ModelOptions.pick(values)
        if values["ensemble_size"] == 1 and "ensemble_architectures" not in given:  # one member of a mixed parent
            values["ensemble_architectures"] = ()
        ensemble = EnsembleOptions.pick(values)
        for name in ("lora_rank", "comparable_source"):
            if ensemble.ensemble_size > 1 and values[name]:
                raise InputError(f"{flag_of(name)} is for a single model, not an ensemble. Add --ensemble-size 1.")
        others = [
            stack
            for each in ensemble.ensemble_architectures
            for stack in (ENCODERS[each.encoder], DECODERS[each.decoder])
        ]
        values |= _dropouts(given, [*architecture.stacks, *others])
        values["shared_vocab"] |= architecture.ties_embeddings
        run, rate = RunOptions.pick(values), RateOptions.pick(values)
        plan = cls(
            run=run,
            plugins=PluginOptions.pick(values),
            data=RunDataOptions.pick(values),
            batches=BatchOptions.pick(values),
            architecture=ModelOptions.pick(values),
            encoder=ENCODERS.options_type(architecture.encoder).pick(values),
            decoder=DECODERS.options_type(architecture.decoder).pick(values),
            ensemble=ensemble,
            other_stacks=[stack.options_type.pick(values) for stack in others],
            adapters=AdapterOptions.pick(values),
            model=ModelPlan(
                **vars(TrainingSettings.pick(values)),
                pretrained=PretrainedOptions.pick(values),
                compression=CompressionOptions.pick(values),
                no_bucketing=values["no_bucketing"],
            ),
            rate=rate,
            schedule=SCHEDULERS.options_type(rate.learning_rate_scheduler_type).pick(values),
            validation=ValidationOptions.pick(values),
            limits=Limits.pick(values),
            saving=SaveOptions.pick(values),
            extensions={name: EXTENSIONS.options_type(name).pick(values) for name in run.extensions},
            inherited=inherited,
        )
        warn_of_idle_options({name: given[name] for name in given.keys() - unasked}, plan._groups(), declared)
        return plan

    def model_configs(self, corpus: Corpus) -> list[ModelConfig]:
        """Returns the config of each model that this run trains on `corpus`. Only an ensemble has several."""
        groups = (self.architecture, self.encoder, self.decoder, *self.other_stacks, self.adapters)
        options = {name: value for group in groups for name, value in vars(group).items()}
        options["source_with_eos"] = self.inherited.get("source_with_eos")
        parent_sizes = tuple(self.inherited.get(f"{side}_vocab_size") for side in ("source", "target"))
        sizes = tuple(len(each.vocab) for each in corpus.tokenizers.columns[:2])
        if self.adapters.lora_rank and self.inherited and parent_sizes != sizes:
            options["base_vocab_sizes"] = parent_sizes
        return [
            ModelConfig.for_corpus(corpus, **options | own)
            for own in self.ensemble.member_options(self.architecture.num_layers)
        ]

    def flags(self) -> list[tuple[Option, Any]]:
        """Returns each flag that the run uses and records, with its value as YAML or JSON holds it."""
        used = {
            name: (each, each.plain(getattr(group, name)))
            for group in self._groups()
            for name, each in flags_by_name([type(group)]).items()
        }
        return [flag for name, flag in used.items() if name not in _ONE_TIME]

    def recorded(self) -> dict[str, Any]:
        """Returns the options as `args.yaml` and the training state hold them."""
        values = {each.name: value for each, value in self.flags()}
        return values | {name: next(iter(values[name]), None) for name in _CORPUS_FILES if len(values[name]) < 2}

    def _groups(self) -> list[Options]:
        parts = (getattr(plan, field.name) for plan in (self, self.model) for field in dataclasses.fields(plan))
        return [*(part for part in parts if isinstance(part, Options)), *self.other_stacks, *self.extensions.values()]


def dropout_options(groups: Iterable[type[Options]]) -> dict[str, Option]:
    """Returns the options of these architecture groups that the shorthand --dropout stands for."""
    return {
        name: each for name, each in options_by_name(groups).items() if "dropout" in name and each.item_type is float
    }


def _dropouts(given: Mapping[str, Any], stacks: Sequence[type[Stack]]) -> dict[str, Any]:
    """Returns the values that --dropout gives to the dropouts that are not given themselves."""
    if (rate := given.get("dropout")) is None:
        return {}
    declared = dropout_options([ModelOptions, *(stack.options_type for stack in stacks)])
    main = {name for stack in stacks for name in stack.main_dropouts}
    if main and all(given.get(name, rate) != rate for name in main):
        logger.warning("--dropout yields to %s, which is given too.", declared[min(main)].flag)
    return {name: each.parse(rate if name in main else 0) for name, each in declared.items() if name not in given}
