"""Imports the modules that --plugin names. They add their parts to the registries."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option


@dataclass(frozen=True)
class PluginOptions(Options):
    """Plugins"""

    plugin: tuple[str, ...] = option((), "Modules or .py files to import, which register more parts.")


def import_plugins(names: Iterable[str]) -> None:
    """Imports each name once: an importable module, a module in the working directory, or a path that ends in .py."""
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
