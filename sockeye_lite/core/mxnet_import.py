"""Makes `import mxnet` work on today's Python and NumPy.

MXNet 1.9.1 uses `distutils`, and names that NumPy has since removed. An import hook gives MXNet's own modules a
stand-in for each of the two. No other module sees the stand-ins, and NumPy itself is never changed.
"""

import builtins
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

# Where setup.py puts MXNet if pip cannot install it as a dependency. An installed MXNet comes first.
BUNDLED = Path(__file__).resolve().parents[2] / "sockeye_lite.libs"

_REMOVED_FROM_NUMPY = {
    "bool": bool,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "NINF": -np.inf,
    "PINF": np.inf,
    "Inf": np.inf,
    "NAN": np.nan,
    "NaN": np.nan,
}


def install_import_hook() -> None:
    """Lets later imports of MXNet succeed. It does not import MXNet."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        spec = PathFinder.find_spec(name, path or [*sys.path, str(BUNDLED)], target)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        """Runs a module of MXNet with its import statements redirected to `_import`."""
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
        super().exec_module(module)


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    if level == 0 and name in _STAND_INS:
        return _STAND_INS[name]
    return builtins.__import__(name, globals, locals, fromlist, level)


def _from_numpy(name: str) -> Any:
    """Returns NumPy's attribute, or a function that fails when called: `mxnet.numpy` re-exports many removed ones."""

    def removed(*_arguments: object, **_keywords: object) -> NoReturn:
        raise NotImplementedError(f"NumPy {np.__version__} no longer has {name}.")

    return getattr(np, name) if name.startswith("_") or name in dir(np) else removed


def _version_numbers(text: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", text)]


def _module(name: str, attributes: dict[str, Any]) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(attributes)
    return module


_STAND_INS = {
    "numpy": _module("numpy", {**vars(np), **_REMOVED_FROM_NUMPY, "__getattr__": _from_numpy}),
    "distutils.version": _module("version", {"LooseVersion": _version_numbers, "StrictVersion": _version_numbers}),
}
