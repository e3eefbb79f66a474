"""Describes the flags and the public names of the installed package, as plain data.

record.py stores the release's description, and the tests hold today's against it.
"""

import ast
import contextlib
import enum
import importlib
import inspect
import io
import os
import re
import textwrap
from collections.abc import Mapping
from unittest import mock

_PLAIN = (type(None), bool, int, float, str)
# Besides the constructor and public names, callers depend on these.
_OPERATORS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__", "__next__", "__truediv__")


def help_text(command):
    """Returns a command's full help, with no line wrapped."""
    main = importlib.import_module(f"sockeye_lite.cli.{command.replace('-', '_')}").main

    def printed(flag):
        output = io.StringIO()
        with mock.patch.dict(os.environ, COLUMNS="9999"), contextlib.redirect_stdout(output):  # noqa: SIM117
            with contextlib.suppress(SystemExit):
                main([flag])
        return output.getvalue()

    short = printed("--help")
    return printed("--help-all") if "--help-all" in short else short


def flags_of(command):
    """Returns the spellings, the kind of value, the choices and the default of each flag."""
    entries = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)((?: \S+)*)(.*(?:\n {8,}.*)?)", help_text(command), re.MULTILINE)
    flags = []
    for names, value, meaning in entries:
        choices, default = re.search(r"\{(.*)\}", value), re.search(r".*Default: (.+)\.$", meaning)
        in_words = default and (default[1].startswith(("--", "the ")) or (" " in default[1] and "..." not in value))
        flags.append(
            {
                "names": names.split(", "),
                "takes": "list" if "..." in value else "pair" if ":" in value else "value" if value else "nothing",
                "choices": choices[1].split(",") if choices else None,
                "default": default[1] if default and not in_words else None,
            }
        )
    return flags


def describe(thing):
    """Returns what a caller can rely on in a class, a function, a registry or a constant."""
    if isinstance(thing, _PLAIN) or (isinstance(thing, tuple) and all(isinstance(each, _PLAIN) for each in thing)):
        return {"value": repr(thing)}
    if inspect.isclass(thing):
        return {
            "parameters": None if issubclass(thing, enum.Enum) else _parameters(thing.__init__),
            "bases": [base.__name__ for base in thing.__mro__[1:-1] if base.__module__ == "builtins"],
            "abstract": sorted(getattr(thing, "__abstractmethods__", ())),
            "members": _members(thing),
        }
    if isinstance(thing, Mapping):
        return {"entries": sorted(thing), "members": _members(type(thing))}
    return {"parameters": _parameters(thing)} if callable(thing) else {}


def _parameters(function):
    """Returns each parameter as "name kind default". A default that is not a plain value is shown as "..."."""
    if not inspect.isfunction(getattr(function, "__func__", function)):
        return None
    released_names = {new: old for old, new in getattr(function, "keyword_aliases", {}).items()}
    return [
        f"{released_names.get(each.name, each.name)} {each.kind.name.lower()}"
        + ("" if each.default is each.empty else f" {each.default!r}" if isinstance(each.default, _PLAIN) else " ...")
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def _members(cls):
    """Returns the parameters of each public method, and None for each field, property and attribute."""
    names = set()
    for base in (base for base in cls.__mro__ if base.__module__.startswith("sockeye_lite")):
        names.update(vars(base), inspect.get_annotations(base), _assigned_to_self(base))
    public = sorted(name for name in names if not name.startswith("_") or name in _OPERATORS)
    return {name: _parameters(getattr(cls, name, None)) for name in public}


def _assigned_to_self(cls):
    return [
        node.attr
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls))))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    ]


def look_up(path):
    """Returns what `from module import name` gives for "module.name"."""
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(module), name)
