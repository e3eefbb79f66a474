"""What --config names: a preset or a YAML file, whose keys are flags."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.options import Options, flags_by_name, parse_values

_PACKAGE = Path(__file__).parents[1]


def presets() -> dict[str, Path]:
    """Returns the preset files by name, from the installed package or else from the checkout."""
    folder = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def config_path(name: str) -> Path:
    """Returns the file that a value of --config stands for."""
    if name in presets() and not Path(name).is_file():
        return presets()[name]
    if not Path(name).exists():
        raise InputError(
            f"--config {name} is neither a file nor a preset ({', '.join(presets())}).{suggestion(name, presets())}"
        )
    return Path(name)


def read_config(path: Path, groups: Iterable[type[Options]]) -> dict[str, Any]:
    values = safe_yaml.load_mapping(path)
    try:
        return parse_values(values, flags_by_name(groups))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
