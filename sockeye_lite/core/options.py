"""Options are declared once, as fields of frozen dataclasses. Flags, YAML keys, help and docs derive from that."""

import dataclasses
import functools
import logging
import math
import os
import re
import sys
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sockeye_lite.constants import HUB_PREFIX
from sockeye_lite.core.errors import InputError, suggestion

logger = logging.getLogger(__name__)

Self = TypeVar("Self", bound="Options")

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def option(default: Any, help: str, **traits: Any) -> Any:
    """Declares a field of an `Options` class. `traits` are the optional fields of `Option`.

    The annotation says how a value is written: `tuple[int, int]` is `A:B`, or one value for both;
    `tuple[str, ...]` is a list; any other class is called with the text. With `flag=False`, the value is stored with
    a model, but users cannot set it.
    """
    return dataclasses.field(default=default, metadata={"help": help, "settable": traits.pop("flag", True), **traits})


class Pattern(str):
    """A regular expression that is searched in parameter names."""

    def __init__(self, text: str) -> None:
        try:
            self._compiled = re.compile(text)
        except re.error as error:
            raise ValueError(f"a regular expression ({error})") from None

    def finds(self, name: str) -> bool:
        return bool(self._compiled.search(name))


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Option:
    """The declaration of one option: its name, type, default, help and limits."""

    name: str
    annotation: Any
    default: Any
    help: str
    aliases: tuple[str, ...] = ()
    choices: Collection[str] | None = None
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    below: float | None = None
    bare: Any = None  # the value of the flag alone, if it may stand alone
    # It has no effect without, or with, another option: "name" if that is set at all, or "name value value ...".
    needs: str | None = None
    unless: str | None = None
    inert: str | None = None  # why it never has an effect, if it is only accepted for another program's sake
    adds_up: bool = True  # a list that is given twice holds the items of both
    path: bool = False  # recorded as an absolute path
    fixed: bool = False  # a resumed run must keep the value
    config_only: bool = False  # a detail of recipes or imported models, which config files set and no flag does
    settable: bool = True  # False if only a model's own config holds it, and no flag does

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @functools.cached_property
    def is_optional(self) -> bool:
        return typing.get_origin(self.annotation) in (types.UnionType, typing.Union)

    @functools.cached_property
    def _type(self) -> Any:
        return typing.get_args(self.annotation)[0] if self.is_optional else self.annotation

    @functools.cached_property
    def is_list(self) -> bool:
        return Ellipsis in typing.get_args(self._type)

    @functools.cached_property
    def is_pair(self) -> bool:
        return typing.get_origin(self._type) is tuple and not self.is_list

    @functools.cached_property
    def item_type(self) -> Any:
        return typing.get_args(self._type)[0] if self.is_list or self.is_pair else self._type

    def parse(self, value: Any) -> Any:
        """Reads a value from a command line, a YAML file or Python."""
        if value is None or (self.is_optional and value == "none" and (self.item_type is not str or self.choices)):
            return None if self.is_optional else self.parse(self.default)
        if not (self.is_list or self.is_pair):
            return self._parse_item(value)
        items = list(value) if isinstance(value, list | tuple) else [value]
        if self.is_pair:
            items = items[0].split(":") if len(items) == 1 and isinstance(items[0], str) else items
            if len(items) not in (1, 2):
                raise InputError(f"{self.flag} takes one value, or two as A:B, not {value!r}.")
            items = [items[0], items[-1]]
        return tuple(self._parse_item(item) for item in items)

    def _parse_item(self, item: Any) -> Any:
        kind = self.item_type
        if item is None or isinstance(item, dict | list | tuple):
            raise InputError(f"{self.flag} takes a plain value here, not a list or mapping.")
        try:
            value: Any = {bool: _truth, int: _integer, float: _number}.get(kind, kind)(str(item))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{self.flag} takes {error}, not '{item}'.") from None
        if self.path and sys.getfilesystemencoding() == "ascii":
            value = os.fsdecode(_as_utf8(value))
        if self.choices is not None and value not in self.choices:
            listed = ", ".join(self.choices)
            advice = suggestion(value, self.choices) + getattr(self.choices, "advice", "")
            raise InputError(f"{self.flag} takes one of {listed}, not '{value}'.{advice}")
        for bound, words, holds in (
            (self.minimum, "at least", lambda bound: value >= bound),
            (self.above, "above", lambda bound: value > bound),
            (self.maximum, "at most", lambda bound: value <= bound),
            (self.below, "below", lambda bound: value < bound),
        ):
            if bound is not None and not holds(bound):
                raise InputError(f"{self.flag} must be {words} {bound}, not {item}.")
        return value

    def plain(self, value: Any) -> Any:
        """Returns the value as YAML or JSON holds it. `parse` reads it back."""

        def plain_item(item: Any) -> Any:
            if self.path and not str(item).startswith(HUB_PREFIX):
                return _as_utf8(os.path.abspath(item)).decode("utf-8", "surrogateescape")
            return item if isinstance(item, bool | int | float) else str(item)

        if value is None:
            return None
        if self.is_pair:
            return plain_item(value[0]) if value[0] == value[1] else f"{value[0]}:{value[1]}"
        return [plain_item(item) for item in value] if self.is_list else plain_item(value)


def _as_utf8(path: str) -> bytes:
    """Returns a path's bytes. In a plain C locale, Python holds accents as escaped bytes, and a config as text."""
    return path.encode("utf-8", "surrogateescape")


def _truth(text: str) -> bool:
    if text.lower() not in _TRUTH:
        raise ValueError("true or false")
    return _TRUTH[text.lower()]


def _number(text: str) -> float:
    try:
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    raise ValueError("a number")


def _integer(text: str) -> int:
    try:
        if text.lstrip("-").isdecimal():
            return int(text)
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise ValueError("a whole number")


@dataclass(frozen=True)
class Options:
    """A group of options. The first line of a subclass's docstring is the group's title."""

    def __post_init__(self) -> None:
        for declared in self.declared():
            object.__setattr__(self, declared.name, declared.parse(getattr(self, declared.name)))

    @classmethod
    def declared(cls) -> tuple[Option, ...]:
        return _declared(typing.cast(Any, cls))

    @classmethod
    def title(cls) -> str:
        return (cls.__doc__ or cls.__name__).splitlines()[0]

    @classmethod
    def pick(cls: type[Self], values: Any) -> Self:
        """Takes this group's values from a mapping or namespace. What is absent has its default."""
        known = values if isinstance(values, Mapping) else vars(values)
        return cls(**{each.name: known[each.name] for each in cls.declared() if each.name in known})

    def plain(self) -> dict[str, Any]:
        return {each.name: each.plain(getattr(self, each.name)) for each in self.declared()}

    def changed_flags(self) -> list[str]:
        """Returns the flags whose values differ from their defaults."""
        return [each.flag for each in self.declared() if getattr(self, each.name) != each.parse(each.default)]


@functools.cache
def _declared(group: Any) -> tuple[Option, ...]:
    hints = typing.get_type_hints(group)
    return tuple(
        Option(each.name, hints[each.name], each.default, **each.metadata) for each in dataclasses.fields(group)
    )


def options_by_name(groups: Iterable[type[Options]]) -> dict[str, Option]:
    return {each.name: each for group in groups for each in group.declared()}


def flags_by_name(groups: Iterable[type[Options]]) -> dict[str, Option]:
    """Returns the options of these groups that users can set."""
    return {name: each for name, each in options_by_name(groups).items() if each.settable}


def parse_values(values: Mapping[str, Any], declared: Mapping[str, Option]) -> dict[str, Any]:
    """Reads a mapping whose keys are flag names, with dashes or underscores."""
    names = {
        alias[2:].replace("-", "_"): name
        for name, each in declared.items()
        for alias in each.aliases
        if alias[1] == "-"
    }
    parsed = {}
    for key, value in values.items():
        name = key.lstrip("-").replace("-", "_")
        name = names.get(name, name)
        if name not in declared:
            keys = [each.flag[2:] for each in declared.values()]
            raise InputError(f"'{key}' is not an option.{suggestion(key.replace('_', '-'), keys)}")
        if name in parsed:
            raise InputError(f"'{key}' is given twice.")
        parsed[name] = declared[name].parse(value)
    return parsed


def warn_of_idle_options(
    given: Mapping[str, Any], groups_in_use: Iterable[Options], declared: Mapping[str, Option], **facts: object
) -> None:
    """Warns of each given option that can have no effect. One that has its default asks for nothing, and passes.

    `needs` and `unless` may also name one of the `facts`, which are what the caller has learned from its input.
    """
    values = {name: value for group in groups_in_use for name, value in vars(group).items()} | facts

    def holds(condition: str) -> bool:
        name, *wanted = condition.split()
        return str(values.get(name)) in wanted if wanted else values.get(name) not in (None, False, (), "none")

    def shown(condition: str) -> str:
        name, *wanted = condition.split()
        return f"{flag_of(name)} {' or '.join(wanted)}".rstrip() if name in declared else name.replace("_", " ")

    for name, each in declared.items():
        if name not in given or given[name] == each.parse(each.default):
            continue
        if name not in values:
            logger.warning("%s has no effect: it belongs to a part that is not in use.", each.flag)
        elif each.inert:
            logger.warning("%s has no effect: %s.", each.flag, each.inert)
        elif each.needs and not holds(each.needs):
            logger.warning("%s has no effect without %s.", each.flag, shown(each.needs))
        elif each.unless and holds(each.unless):
            logger.warning("%s has no effect with %s.", each.flag, shown(each.unless))
