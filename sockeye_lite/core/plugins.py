"""Imports the modules that --plugin names. They add their parts to the registries."""

import importlib
import importlib.util
import os
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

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
        try:
            _import_file(path.resolve()) if os.path.isfile(path) else importlib.import_module(name)
        except (ImportError, OSError, SyntaxError, TypeError, ValueError) as error:
            raise InputError(f"--plugin {name} cannot be imported: {error}") from error


def _import_file(path: Path) -> None:
    """Imports a file under a name of its own, since two plugins may have the same file name."""
    key = f"_sockeye_lite_plugin_{zlib.crc32(os.fsencode(path)):08x}"
    files = (vars(module).get("__file__") for module in list(sys.modules.values()) if isinstance(module, ModuleType))
    if str(path) in files:  # the caller's own program may have imported it
        return
    spec = importlib.util.spec_from_file_location(key, path)
    assert spec and spec.loader
    sys.modules[key] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[key]
        raise
