"""Registries: named parts that a flag can choose, and to which plugins can add."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.options import Options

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
            raise InputError(f"There is no {self._kind} '{name}'.{suggestion(name, self) or self.advice}")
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
        return [self.options_type(name) for name in self]
