"""The options as the user gave them, in layers.

Below them all lie the options of the run that is resumed.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sockeye_lite.config.plan import Plan, all_groups, dropout_options
from sockeye_lite.config.sockeye_args import are_sockeye_args, convert_sockeye_args
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.files import StrPath, require_reachable
from sockeye_lite.core.options import Option, Options, flags_by_name, parse_values
from sockeye_lite.core.plugins import PluginOptions, import_plugins
from sockeye_lite.core.stateful import State
from sockeye_lite.metrics import METRICS
from sockeye_lite.model.config import architecture_groups

_PACKAGE = Path(__file__).parents[1]

AUTO = "auto"
BUDGET = "--time-budget"  # a preset that holds what that flag decided, and lies over all configs

_VALIDATION_FILES = {"validation_source", "validation_target", "validation_source_factors"}
# Ways to say one thing. A layer that uses one of them overrides the other ways in the layers below.
_ALTERNATIVES = (
    ({"source", "target", "source_factors"}, {"parallel"}, {"prepared_data"}),
    (_VALIDATION_FILES, {"validation_parallel"}, {"validation_split"}),
    ({"momentum"}, {"momentum_schedule"}),
)


def _folder() -> Path:
    """Returns the folder of the presets: in the installed package, or else in the checkout."""
    return _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def presets() -> dict[str, Path]:
    """Returns the preset files by name."""
    return {path.stem: path for path in sorted(_folder().glob("*.yaml"))}


def summary(preset: str) -> str:
    """Returns what a preset suits, which the first line of its file says."""
    return presets()[preset].read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def presets_of_release_0_1() -> dict[str, Any]:
    """Returns the values of each preset in release 0.1, whose runs did not record them."""
    return safe_yaml.load_mapping(Path(__file__).with_name("presets-0.1.yaml"))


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
            return parse_values(values, declared)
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
class Request:
    configs: Sequence[Config]
    flags: Mapping[str, Any]
    declared: Mapping[str, Option]
    stored: State = field(default_factory=dict)  # what `record` gave in the run that is resumed, and its `options`

    @classmethod
    def read(cls, options: Mapping[str, Any], more_groups: Sequence[type[Options]] = ()) -> "Request":
        """Takes flags by name. `config` may hold one or several names of presets or files."""
        configs = load_configs(options.get("config"), options.get("plugin"))
        declared = flags_by_name([*more_groups, *all_groups()])
        flags = parse_values({name: value for name, value in options.items() if name != "config"}, declared)
        return cls(configs, flags, declared)

    def resuming(self, stored: State) -> "Request":
        """Returns the request for a resumed run, in which presets have the values that they had when it began."""
        resumed = dataclasses.replace(self, stored=stored)
        pinned = resumed._pinned_presets()
        configs = [
            dataclasses.replace(each, values=pinned[each.name]) if each.is_preset and each.name in pinned else each
            for each in self.configs
        ]
        return dataclasses.replace(resumed, configs=configs)

    def uses_preset(self, preset: str) -> bool:
        return any(each.is_preset and each.name == preset for each in self.configs)

    def needs_fitting(self, preset: str) -> bool:
        """Says whether this preset is in use, and its values are not yet settled by the run that is resumed."""
        return self.uses_preset(preset) and preset not in self._pinned_presets()

    def with_preset_values(self, preset: str, values: Mapping[str, Any]) -> "Request":
        """Returns the request with more values in one preset. The layers above it still override them."""
        configs = [
            dataclasses.replace(each, values={**each.values, **values})
            if each.is_preset and each.name == preset
            else each
            for each in self.configs
        ]
        return dataclasses.replace(self, configs=configs)

    def with_budget_values(self, values: Mapping[str, Any]) -> "Request":
        """Returns the request with the values that fit it to --time-budget. Only flags override them."""
        return dataclasses.replace(self, configs=[*self.configs, Config(BUDGET, values, is_preset=True)])

    def values_of(self, preset: str) -> dict[str, Any]:
        """Returns the values that a preset had in the run that is resumed."""
        return parse_values(self._pinned_presets().get(preset, {}), self.declared)

    def asked(self) -> dict[str, Any]:
        """Returns the given options without those that `auto` or a time budget chose."""
        configs = [each for each in self.configs if not (each.is_preset and each.name in (AUTO, BUDGET))]
        return self._merged([each.parse(self.declared) for each in configs], {})

    def is_users_own(self, name: str) -> bool:
        """Says whether a flag or a config file gives this option, rather than only a preset."""
        return name in self._merged([each.parse(self.declared) for each in self.configs if not each.is_preset], {})

    def record(self) -> State:
        """Returns what `resuming` needs to find in the training state."""
        used = {each.name: each.values for each in self.configs if each.is_preset}
        read = {each.name: self._plain(each) for each in self.configs if not each.is_preset}
        return {"presets": self._pinned_presets() | used, "configs": self.stored.get("configs", {}) | read}

    def values(self) -> dict[str, Any]:
        """Returns the options as one mapping. Those that are left out keep their values in the run that is resumed."""
        layers = [each.parse(self.declared) for each in self.configs]
        if not self.stored:
            return self._merged(layers, {})
        stored, given = self.stored["options"], self._merged(layers, {})
        changes = [
            {name: value for name, value in layer.items() if name not in seen and (name, value) in given.items()}
            for layer, seen in zip(layers, map(self._seen, self.configs), strict=True)
        ]
        # A model folder never makes us import anything, so a plugin must be named again.
        kept = (stored.keys() & self.declared.keys()).difference(self.flags, *changes, ["plugin"])
        return given | self._merged(changes, parse_values({name: stored[name] for name in kept}, self.declared))

    def plan(self, inherited: Mapping[str, Any]) -> Plan:
        """Resolves the options over those that the run inherits from its parent."""
        values = self.values()
        return Plan.resolve(values, inherited, unasked=values.keys() - self.asked().keys())

    def _pinned_presets(self) -> dict[str, Any]:
        if self.stored and "presets" not in self.stored:
            return presets_of_release_0_1()
        return dict(self.stored.get("presets", {}))

    def _plain(self, config: Config) -> dict[str, Any]:
        return {name: self.declared[name].plain(value) for name, value in config.parse(self.declared).items()}

    def _seen(self, config: Config) -> set[str]:
        """Returns the options that a config gave the resumed run already. A flag may have overridden them then."""
        now = self._plain(config)
        is_pinned = config.is_preset and config.name in self._pinned_presets()
        before = now if is_pinned else self.stored.get("configs", {}).get(config.name, {})
        return {name for name in now.keys() & before.keys() if now[name] == before[name]}

    def _merged(self, configs: Sequence[Mapping[str, Any]], values: dict[str, Any]) -> dict[str, Any]:
        for layer in (*configs, self.flags):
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


def _overridden_by(name: str, value: Any, below: Mapping[str, Any]) -> set[str]:
    """Returns the other options of the layers `below` that would take away the effect of this one."""
    if value is None or value == ():
        return set()
    if name == "dropout":
        return below.keys() & dropout_options(architecture_groups())
    if name == "optimized_metric" and METRICS[value].on_text and below.get("decode_and_evaluate") == 0:
        return {"decode_and_evaluate"}
    ways = next((ways for ways in _ALTERNATIVES if any(name in way for way in ways)), ())
    return {other for way in ways if name not in way for other in way if other in below}
