"""The options as the user gave them, in layers.

From the bottom up, those are the options of the run that is resumed, the presets and files of --config in their order,
what --time-budget decided, and the flags.
"""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sockeye_lite.config.plan import all_groups, dropout_options
from sockeye_lite.config.sockeye_args import are_sockeye_args, convert_sockeye_args
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.files import StrPath, require_reachable
from sockeye_lite.core.options import Option, Options, flag_of, flags_by_name, options_by_name, parse_values
from sockeye_lite.core.plugins import PluginOptions, import_plugins
from sockeye_lite.core.stateful import State
from sockeye_lite.formats.loading import is_bare_file
from sockeye_lite.lr_scheduler import SCHEDULERS, RateOptions
from sockeye_lite.metrics import METRICS
from sockeye_lite.model.config import architecture_groups
from sockeye_lite.model.parameters import InitOptions
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.weight_update import OptimizerOptions
from sockeye_lite.upgrades import upgrade_options

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]


AUTO = "auto"
# `auto` builds around these options of the model. Any other describes it, as a command line of Sockeye's does.
_SUIT_AUTO = {"copy", "coverage_loss", "guided_alignment_weight", "source_factors_combine", "source_factors_num_embed"}
_SUIT_AUTO |= {"ema_decay", "transducer"}
_VALIDATION_FILES = {"validation_source", "validation_target", "validation_source_factors"}
# Ways to say one thing. A layer that uses one of them overrides the other ways in the layers below.
_ALTERNATIVES = (
    ({"source", "target", "source_factors"}, {"parallel"}, {"prepared_data"}),
    (_VALIDATION_FILES, {"validation_parallel"}, {"validation_split"}),
)
# What the end of a run would decide, if this option had not been given.
_CHOSEN_UNLESS = {
    "decode_length_penalty_alpha": "choose_length_penalty",
    "decode_beam_size": "choose_beam_size",
    "optimized_metric": "choose_weights",
    "validation_split": "held_out_training",
}


def _folder() -> Path:
    """Returns the folder of the presets: in the installed package, or else in the checkout."""
    return _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def presets() -> dict[str, Path]:
    """Returns the preset files by name."""
    return {path.stem: path for path in sorted(_folder().glob("*.yaml"))}


def summary(preset: str) -> str:
    """Returns what a preset suits, which the first line of its file says."""
    return presets()[preset].read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


@dataclass(frozen=True)
class Config:
    """The content of a preset or a config file. It is read once, since it may be a pipe."""

    name: str
    values: Mapping[str, Any]  # as the YAML has them
    is_preset: bool

    @classmethod
    def load(cls, name: StrPath) -> "Config":
        """Reads the file with this name, or else the preset."""
        name = os.fspath(name)
        if name in presets() and not os.path.isfile(name):
            return cls.preset(name)
        require_reachable(name)
        if not os.path.exists(name):
            known = ", ".join(presets())
            raise InputError(f"--config {name} is neither a file nor a preset ({known}).{suggestion(name, presets())}")
        return cls(name, safe_yaml.load_mapping(name), is_preset=False)

    @classmethod
    def preset(cls, name: str) -> "Config":
        return cls(name, safe_yaml.load_mapping(presets()[name]), is_preset=True)

    @property
    def paths(self) -> list[str]:
        return [] if self.is_preset else [self.name]

    def parse(self, declared: Mapping[str, Option]) -> dict[str, Any]:
        try:
            values = convert_sockeye_args(self.values) if are_sockeye_args(self.values) else self.values
            return parse_values(upgrade_options(values), declared)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


def load_configs(names: StrPath | Config | Sequence[StrPath | Config] | None, plugins: Any) -> list[Config]:
    """Reads what --config names, and imports the plugins that `plugins` or else the configs name."""
    listed: Sequence[Any] = names if isinstance(names, list | tuple) else [names] if names else []
    configs = [each if isinstance(each, Config) else Config.load(each) for each in listed]
    for values in [config.values for config in configs] if plugins is None else [{"plugin": plugins}]:
        import_plugins(PluginOptions.pick(values).plugin)
    return configs


@dataclass(frozen=True)
class Layers:
    declared: Mapping[str, Option]
    configs: Sequence[Config]
    flags: Mapping[str, Any]
    budget: Mapping[str, Any] = field(default_factory=dict)
    stored: State = field(default_factory=dict)  # what `record` gave in the run that is resumed, and its `options`

    @classmethod
    def read(cls, options: Mapping[str, Any], more_groups: Sequence[type[Options]] = ()) -> "Layers":
        """Takes flags by name. `config` may hold one or several names of presets or files."""
        configs = load_configs(options.get("config"), options.get("plugin"))
        declared = flags_by_name([*more_groups, *all_groups()])
        flags = parse_values({name: value for name, value in options.items() if name != "config"}, declared)
        return cls(declared, configs, flags)

    def beginning(self) -> "Layers":
        """Returns the layers of a new run. `auto` lies under them, unless a preset or an option describes the model."""
        if self.presets:
            return self
        if flag := _describing_flag(self.values()):
            logger.info("%s describes the model, so the rest has Sockeye's defaults. --config auto chooses it.", flag)
            return self
        logger.info("No preset or flag describes the model, so auto chooses it.")
        return dataclasses.replace(self, configs=[Config.preset(AUTO), *self.configs])

    def resuming(self, stored: State) -> "Layers":
        """Returns the layers of a resumed run. Its own presets add nothing, as their values are among its options."""
        configs = [each for each in self.configs if not (each.is_preset and each.name in stored["presets"])]
        return dataclasses.replace(self, configs=configs, stored=stored)

    @property
    def presets(self) -> list[str]:
        """The names of those in use, with those of the run that is resumed."""
        return [*self.stored.get("presets", ()), *(each.name for each in self.configs if each.is_preset)]

    def with_preset_values(self, preset: str, values: Mapping[str, Any]) -> "Layers":
        """Returns the layers with more values in one preset. Those above it still override them."""
        configs = [
            dataclasses.replace(each, values={**each.values, **values})
            if each.is_preset and each.name == preset
            else each
            for each in self.configs
        ]
        return dataclasses.replace(self, configs=configs)

    def with_budget(self, values: Mapping[str, Any]) -> "Layers":
        return dataclasses.replace(self, budget=parse_values(values, self.declared))

    def asked(self, *, presets: bool = True) -> dict[str, Any]:
        """Returns the options that the user gave, and with `presets` also those of any but `auto`."""
        configs = [each for each in self.configs if not each.is_preset or (presets and each.name != AUTO)]
        return self._merged(*(each.parse(self.declared) for each in configs), self.flags)

    def values(self) -> dict[str, Any]:
        """Returns the options as one mapping. A resumed run takes from a config file only what has changed in it."""
        layers = [each.parse(self.declared) for each in self.configs]
        given = self._merged(*layers, self.budget, self.flags)
        if not self.stored:
            return given
        changes = [
            {name: value for name, value in layer.items() if name not in seen and (name, value) in given.items()}
            for layer, seen in zip(layers, map(self._seen, self.configs), strict=True)
        ]
        stored = self.stored["options"]
        # A model folder never makes us import anything, so a plugin must be named again.
        kept = (stored.keys() & self.declared.keys()).difference(self.flags, *changes, ["plugin"])
        kept_values = parse_values({name: stored[name] for name in kept}, self.declared)
        return given | self._merged(kept_values, *changes, self.budget, self.flags)

    def record(self) -> State:
        """Returns what `resuming` needs to find in the training state."""
        read = {each.name: self._plain(each) for each in self.configs if not each.is_preset}
        return {
            "presets": self.presets,
            "configs": self.stored.get("configs", {}) | read,
            "time_budget": self.values()["time_budget"] if self.budget else self.stored.get("time_budget"),
            "asked": sorted({*self.stored.get("asked", ()), *self.asked()}),
        }

    def _plain(self, config: Config) -> dict[str, Any]:
        return {name: self.declared[name].plain(value) for name, value in config.parse(self.declared).items()}

    def _seen(self, config: Config) -> set[str]:
        """Returns the options that a config gave the resumed run already. A flag may have overridden them then."""
        now, before = self._plain(config), self.stored["configs"].get(config.name, {})
        return {name for name in now.keys() & before.keys() if now[name] == before[name]}

    def _merged(self, *layers: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for layer in layers:
            overridden = {
                old
                for new in layer
                for old in _overridden_by(new, layer[new], values)
                if not (self._is_stored(new, layer[new]) and self._is_stored(old, values[old]))
            }
            values = {name: value for name, value in values.items() if name not in overridden} | dict(layer)
        return values

    def _is_stored(self, name: str, value: Any) -> bool:
        """Says whether the resumed run has this value. It then keeps it, whatever rule once gave it."""
        stored = self.stored.get("options", {})
        return name in stored and self.declared[name].parse(stored[name]) == value


def _describing_flag(values: Mapping[str, Any]) -> str | None:
    """Returns the first flag that describes the architecture, the optimizer or the schedule."""
    rules = [OptimizerOptions, RateOptions, *OPTIMIZERS.options_types(), *SCHEDULERS.options_types()]
    describing = options_by_name([*architecture_groups(), InitOptions, *rules]).keys() - _SUIT_AUTO
    # Weights that bring no config presuppose the default sizes.
    describing |= {"ensemble_architectures", "source_embeddings", "target_embeddings"}
    if is_bare_file(values["params"]) if values.get("params") else values.get("params_from"):
        describing |= {"params", "params_from"}
    return next((flag_of(name) for name in values if name in describing), None)


def _overridden_by(name: str, value: Any, below: Mapping[str, Any]) -> set[str]:
    """Returns the other options of the layers `below` that would take away the effect of this one."""
    if value is None or value == ():
        return set()
    if name == "dropout":
        return below.keys() & dropout_options(architecture_groups())
    ways = next((ways for ways in _ALTERNATIVES if any(name in way for way in ways)), ())
    others = {other for way in ways if name not in way for other in way} | {_CHOSEN_UNLESS.get(name, "")}
    if name == "optimized_metric" and METRICS[value].on_text and below.get("decode_and_evaluate") == 0:
        others.add("decode_and_evaluate")
    return below.keys() & others
