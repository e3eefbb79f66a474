"""What --config names: a preset or a YAML file, whose keys are flags."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.files import StrPath, require_reachable
from sockeye_lite.core.options import Option, parse_values
from sockeye_lite.recipes.sockeye_args import are_sockeye_args, convert_sockeye_args

_PACKAGE = Path(__file__).parents[1]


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
