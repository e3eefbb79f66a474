"""`Plan`: every option of a run, resolved once, checked, and grouped by the part that uses it."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from sockeye_lite.lr_scheduler import SCHEDULERS, RateOptions
from sockeye_lite.model.adapters import AdapterOptions
from sockeye_lite.model.config import ModelConfig, ModelOptions
from sockeye_lite.model.ensemble import EnsembleOptions
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Stack
from sockeye_lite.model.parameters import InitOptions
from sockeye_lite.training.distributed.compression import CompressionOptions
from sockeye_lite.training.ending import EndingOptions
from sockeye_lite.training.extension import EXTENSIONS
from sockeye_lite.training.extensions.saving import SaveOptions
from sockeye_lite.training.extensions.validation import ValidationOptions
from sockeye_lite.training.fine_tuning import PretrainedOptions
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.run_data import RunData, RunDataOptions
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
        None, "The folder for the model. If it holds a run, that goes on.", aliases=("-o",), path=True
    )
    time_budget: Duration | None = option(
        None, "How long training may take, such as 90s, 10m or 2h. A larger one continues a finished run."
    )
    overwrite_output: bool = option(False, "First remove what an earlier run wrote there.")
    dry_run: bool = option(
        False, "Only check the data, and say how large the model is and how long training would take."
    )
    reset_optimizer: bool = option(False, "Resume with fresh optimizer and plateau state.", needs="a_run_to_resume")
    reshard: bool = option(
        False,
        "Resume with the shards that suit the cores at hand. Updates then round differently.",
        needs="a_run_to_resume",
        unless="reproducible",
    )
    dropout: float | None = option(
        None,
        "Sets the architecture's main dropout, and its others to 0 unless they are given.",
        minimum=0,
        below=1,
    )
    extensions: tuple[str, ...] = option((), "Registered extensions to run.", choices=EXTENSIONS)


def all_groups() -> list[type[Options]]:
    """Returns the option groups of sockeye-lite-train, with those of every part that is registered so far."""
    registries = (ENCODERS, DECODERS, OPTIMIZERS, SCHEDULERS, EXTENSIONS)
    return [
        *(RunOptions, PluginOptions, RunDataOptions, BatchOptions, ModelOptions, InitOptions, PretrainedOptions),
        *(AdapterOptions, EnsembleOptions),
        *(OptimizerOptions, UpdateOptions, RateOptions, ValidationOptions, EndingOptions, Limits),
        *(SaveOptions, SeedOptions),
        *(DeviceOptions, CompressionOptions),
        *(group for registry in registries for group in registry.options_types()),
    ]


@dataclass(frozen=True)
class Plan(TrainingSettings):
    """The command passes it to `create_training_model` as `args`."""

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
    compression: CompressionOptions
    rate: RateOptions
    schedule: Options  # those of the chosen --learning-rate-scheduler-type
    validation: ValidationOptions
    ending: EndingOptions
    limits: Limits
    saving: SaveOptions
    extensions: Mapping[str, Options]  # by registered name
    inherited: Mapping[str, Any]  # the config of the parent model, if there is one

    params = property(lambda self: self.pretrained.params)
    no_bucketing = property(lambda self: self.batches.no_bucketing)
    gradient_compression_type = property(lambda self: self.compression.gradient_compression_type)
    gradient_compression_threshold = property(lambda self: self.compression.gradient_compression_threshold)

    @classmethod
    def resolve(cls, given: Mapping[str, Any], inherited: Mapping[str, Any]) -> "Plan":
        """Makes the plan for parsed options. `given` beats `inherited`, which beats the defaults."""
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
        return cls(
            **vars(TrainingSettings.pick(values)),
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
            compression=CompressionOptions.pick(values),
            rate=rate,
            schedule=SCHEDULERS.options_type(rate.learning_rate_scheduler_type).pick(values),
            validation=ValidationOptions.pick(values),
            ending=EndingOptions.pick(values),
            limits=Limits.pick(values),
            saving=SaveOptions.pick(values),
            extensions={name: EXTENSIONS.options_type(name).pick(values) for name in run.extensions},
            inherited=inherited,
        )

    def warn_of_idle_options(self, asked: Mapping[str, Any], data: RunData, *, resumes: bool) -> None:
        """Warns of each option that the user has `asked` for, and that can have no effect on this run."""
        warn_of_idle_options(
            *(asked, self._groups(), options_by_name(all_groups())),
            source_factors=bool(data.tokenizers.factors),
            guided_alignment=data.has_links,
            a_run_to_resume=resumes,
            a_limit_on_params_files=self.saving.is_limited,
        )
        main = sorted(name for stack in self.architecture.stacks for name in stack.main_dropouts)
        rate = asked.get("dropout")
        if main and rate is not None and all(asked.get(name, rate) != rate for name in main):
            logger.warning("--dropout yields to %s, which is given too.", flag_of(main[0]))

    def model_configs(self, data: RunData) -> list[ModelConfig]:
        """Returns the config of each member of the model. Only an ensemble has several."""
        groups = (self.architecture, self.encoder, self.decoder, *self.other_stacks, self.adapters)
        options = {name: value for group in groups for name, value in vars(group).items()}
        options["source_with_eos"] = self.inherited.get("source_with_eos")
        parent_sizes = tuple(self.inherited.get(f"{side}_vocab_size") for side in ("source", "target"))
        sizes = tuple(len(each.vocab) for each in data.tokenizers.columns[:2])
        if self.adapters.lora_rank and self.inherited and parent_sizes != sizes:
            options["base_vocab_sizes"] = parent_sizes
        members = self.ensemble.member_options(self.architecture.num_layers)
        configs = [ModelConfig.for_corpus(data.corpora[0], **options | own) for own in members]
        if data.validation_sets["val"].directions:  # what the first language obeys, the others need not
            configs = [replace(each, data=replace(each.data, only_inserts=False, inserted_ids=())) for each in configs]
        return [config.guided() for config in configs] if data.has_links else configs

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
        parts = vars(self).values()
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
    return {name: each.parse(rate if name in main else 0) for name, each in declared.items() if name not in given}
