"""Keeps released public names working after the code has moved on to other ones."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class _Alias:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Any:
        return getattr(owner, self._name, self) if instance is None else getattr(instance, self._name)

    def __set__(self, instance: object, value: object) -> None:
        setattr(instance, self._name, value)


def alias(name: str) -> Any:
    """Returns a class attribute that stands for the method or attribute `name`."""
    return _Alias(name)


def keyword_aliases(**new_names: str) -> Callable[[Function], Function]:
    """Returns a decorator that lets a function or a class take the arguments `old="new"` under their old names too."""

    def decorate(function: Any) -> Any:
        if isinstance(function, type):
            setattr(function, "__init__", decorate(vars(function)["__init__"]))  # noqa: B010 (mypy forbids assigning)
            return function

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            keywords |= {new: keywords.pop(old) for old, new in new_names.items() if old in keywords}
            return function(*arguments, **keywords)

        vars(call)["keyword_aliases"] = new_names
        return call

    return decorate
