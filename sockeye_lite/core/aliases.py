"""Keeps released public names working after the code has moved on to other ones."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def alias(name: str) -> Any:
    """Returns a class attribute that reads and writes the attribute `name`."""
    return property(
        lambda self: getattr(self, name), lambda self, value: setattr(self, name, value), doc=f"Alias of `{name}`."
    )


def keyword_aliases(**new_names: str) -> Callable[[Function], Function]:
    """Returns a decorator that also accepts the keyword arguments `old="new"` under their old names."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            return function(*arguments, **{new_names.get(name, name): value for name, value in keywords.items()})

        return cast(Function, call)

    return decorate
