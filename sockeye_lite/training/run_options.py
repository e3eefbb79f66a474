"""All the options of a run: which groups there are, how their values combine, and which may change on resume."""

import argparse
import importlib
import importlib.util
import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sockeye_lite.checkpoints.pretrained import PretrainedOptions
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option, options_by_name, parse_values
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.data_io.batching import BatchOptions
from sockeye_lite.lr_scheduler import SCHEDULERS, RateOptions
from sockeye_lite.model.config import ModelOptions
from sockeye_lite.model.interfaces import DECODERS, ENCODERS
from sockeye_lite.model.parameters import InitOptions
from sockeye_lite.training.communicator import Communicator
from sockeye_lite.training.compression import CompressionOptions
from sockeye_lite.training.extension import EXTENSIONS
from sockeye_lite.training.extensions.saving import SaveOptions
from sockeye_lite.training.extensions.validation import ValidationOptions
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.optimization import OptimizerOptions
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.run_data import RunDataOptions
from sockeye_lite.training.training_model import SeedOptions, UpdateOptions

logger = logging.getLogger(__name__)

# They say what one invocation does, so `args.yaml` leaves them out.
_ONE_TIME = ("overwrite_output", "reset_optimizer", "dry_run")


@dataclass(frozen=True)
class RunOptions(Options):
    """Run"""

    output: str | None = option(
        None, "The model folder. A run that it holds is resumed.", aliases=("-o",), path=True, common=True
    )
    overwrite_output: bool = option(False, "First remove what an earlier run wrote there.")
    dry_run: bool = option(
        False, "Check data and options, print size and time per epoch, and write nothing.", common=True
    )
    reset_optimizer: bool = option(False, "Resume with fresh optimizer and plateau state.")
    dropout: float | None = option(
        None,
        "Sets the architecture's main dropout, and its others to 0 unless they are given.",
        minimum=0,
        below=1,
        common=True,
    )
    plugin: tuple[str, ...] = option((), "Modules or .py files to import, which register more parts.")
    extensions: tuple[str, ...] = option((), "Registered extensions to run.", choices=EXTENSIONS)


_ALWAYS = (
    RunOptions,
    RunDataOptions,
    BatchOptions,
    ModelOptions,
    InitOptions,
    PretrainedOptions,
    OptimizerOptions,
    UpdateOptions,
    RateOptions,
    ValidationOptions,
    Limits,
    SaveOptions,
    SeedOptions,
    DeviceOptions,
    CompressionOptions,
)


def all_groups() -> list[type[Options]]:
    """With those of every registered part, so call it after `import_plugins`."""
    registries = (ENCODERS, DECODERS, OPTIMIZERS, SCHEDULERS, EXTENSIONS)
    return [*_ALWAYS, *(group for registry in registries for group in registry.options_types())]


def groups_in_use(args: argparse.Namespace) -> list[type[Options]]:
    return [
        *_ALWAYS,
        ENCODERS.options_type(args.encoder),
        DECODERS.options_type(args.decoder),
        OPTIMIZERS.options_type(args.optimizer),
        SCHEDULERS.options_type(args.learning_rate_scheduler_type),
        *map(EXTENSIONS.options_type, args.extensions),
    ]


def import_plugins(names: tuple[str, ...]) -> None:
    """A name is an importable module, a module in the working directory, or a path that ends in .py."""
    for name in names:
        path = Path(name if name.endswith(".py") else name.replace(".", "/") + ".py")
        key = f"_sockeye_lite_plugin_{path.stem}"
        try:
            if name in sys.modules or key in sys.modules:
                continue
            if path.is_file() and (spec := importlib.util.spec_from_file_location(key, path)) and spec.loader:
                sys.modules[key] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules[key])
            else:
                importlib.import_module(name)
        except (ImportError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"--plugin {name} cannot be imported: {error}") from error


def parse(values: Mapping[str, Any]) -> dict[str, Any]:
    """Reads values by flag name, after importing the plugins that they name."""
    import_plugins(RunOptions(plugin=values.get("plugin", ())).plugin)
    return parse_values(values, options_by_name(all_groups()))


def resolve(given: Mapping[str, Any], inherited: Mapping[str, Any]) -> argparse.Namespace:
    """A value for every option. `given` beats `inherited`, which comes from a parent model and beats the defaults."""
    declared = options_by_name(all_groups())
    values = {name: each.parse(inherited.get(name, each.default)) for name, each in declared.items()} | dict(given)
    model = ModelOptions.pick(values)
    if values["dropout"] is not None:
        main = {name for coder in model.coders for name in coder.main_dropouts}
        names = ["embed_dropout", *options_by_name(coder.options_type for coder in model.coders)]
        for name in (name for name in names if "dropout" in name and name not in given):
            values[name] = declared[name].parse(values["dropout"] if name in main else 0)
        if main and all(given.get(name, values["dropout"]) != values["dropout"] for name in main):
            logger.warning("--dropout yields to %s, which is given too.", declared[min(main)].flag)
    values["shared_vocab"] |= model.ties_embeddings
    args = argparse.Namespace(**values)
    in_use = groups_in_use(args)
    for group in in_use:
        group.pick(args)
    _warn_of_idle_flags(given, values, set(options_by_name(in_use)))
    return args


def _warn_of_idle_flags(given: Mapping[str, Any], values: Mapping[str, Any], in_use: set[str]) -> None:
    declared = options_by_name(all_groups())
    for each in (
        declared[name] for name, value in given.items() if value != declared[name].parse(declared[name].default)
    ):
        if each.name not in in_use:
            logger.warning("%s has no effect: it belongs to a part that this run does not use.", each.flag)
        elif each.needs and values[each.needs] in (None, False, "none"):
            logger.warning("%s has no effect without %s.", each.flag, declared[each.needs].flag)
        elif each.name == "bucket_width" and values["no_bucketing"]:
            logger.warning("--bucket-width has no effect with --no-bucketing.")


def recorded(args: argparse.Namespace) -> dict[str, Any]:
    """The options in use, as `args.yaml` and the training state hold them."""
    declared = options_by_name(groups_in_use(args))
    return {name: each.plain(getattr(args, name)) for name, each in declared.items() if name not in _ONE_TIME}


def check_resumed_options(stored: Mapping[str, Any], args: argparse.Namespace) -> None:
    """Logs each change, and refuses those that a declaration forbids."""
    for name, each in options_by_name(groups_in_use(args)).items():
        old, new = stored.get(name, each.plain(each.parse(each.default))), each.plain(getattr(args, name))
        if old == new or name in _ONE_TIME:
            continue
        if each.fixed:
            raise cannot_resume(each.flag, old, new)
        if name == "optimizer" and not args.reset_optimizer:
            raise InputError(f"The run used --optimizer {old}, not {new}. To switch, add --reset-optimizer.")
        logger.info("Changed on resume: %s was %s and is now %s.", each.flag, old, new)


def require_agreement(args: argparse.Namespace, data: Mapping[str, str], communicator: Communicator) -> None:
    """Ranks may differ only in where their files lie and in their devices."""
    local = {*options_by_name([DeviceOptions]), "plugin"}
    declared = options_by_name(groups_in_use(args)).items()
    own = {each.flag: each.plain(getattr(args, name)) for name, each in declared if not each.path and name not in local}
    first, *others = communicator.gather_json({**own, **{f"the {name}": value for name, value in data.items()}})
    for rank, other in enumerate(others, 1):
        for key, value in first.items():
            if other.get(key) != value:
                raise InputError(f"The ranks differ: {key} is {value} on rank 0, but {other.get(key)} on rank {rank}.")


def cannot_resume(what: str, old: object, new: object) -> InputError:
    return InputError(
        f"The run in --output cannot be resumed: {what} was {old} and is now {new}. "
        "Restore it, or go on from the run's weights: pass its folder as --params, with a new --output."
    )
