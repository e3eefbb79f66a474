"""Registries of named parts that a flag can choose, and the plugins that add to them."""

import importlib
import importlib.util
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.options import Options, option

T = TypeVar("T")

Part = TypeVar("Part", bound=Callable[..., Any])


class Registry(Mapping[str, T]):
    """Maps names to parts. A part adds flags by naming an `Options` class in its attribute `options_type`."""

    advice = " If a module of yours adds it, name that with --plugin."

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._parts: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Part], Part]:
        def add(part: Part) -> Part:
            if name in self._parts:
                raise InputError(f"The {self._kind} '{name}' is registered twice.")
            self._parts[name] = part
            return part

        return add

    def __getitem__(self, name: str) -> T:
        if name not in self._parts:
            raise InputError(f"There is no {self._kind} '{name}'.{suggestion(name, self)}{self.advice}")
        part: T = self._parts[name]
        return part

    def __contains__(self, name: object) -> bool:
        return name in self._parts

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def name_of(self, part: T) -> str:
        """Returns the name under which `part` was registered."""
        return next(name for name, each in self._parts.items() if each is part)

    def options_type(self, name: str) -> type[Options]:
        return getattr(self[name], "options_type", Options)

    def options_types(self) -> list[type[Options]]:
        return list(dict.fromkeys(map(self.options_type, self)))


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
