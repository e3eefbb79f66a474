"""Reads command lines against the option declarations."""

import argparse
import inspect
import logging
import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from sockeye_lite import __version__
from sockeye_lite.cli.main import COMMANDS
from sockeye_lite.core.errors import InputError, suggestion
from sockeye_lite.core.log_file import log_to_stderr
from sockeye_lite.core.named_files import check_command
from sockeye_lite.core.options import Option, Options, flags_by_name
from sockeye_lite.core.plugins import import_plugins

logger = logging.getLogger(__name__)


def load_plugins(arguments: Sequence[str] | None) -> None:
    """Imports what --plugin names before the command line is parsed, since plugins add flags and choices."""
    import_plugins(peek(arguments, "--plugin", "*") or ())


def peek(arguments: Sequence[str] | None, flag: str, nargs: str) -> list[str] | None:
    """Returns all values of one flag, or None if it is not given. `nargs` is "*" for a list and "?" for one value."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(flag, nargs=nargs, dest="values", action="extend" if nargs == "*" else "append")
    values = parser.parse_known_args(arguments)[0].values
    return values and [value for value in values if value is not None]


def shown_default(each: Option) -> str:
    value = each.plain(each.parse(each.default))
    return (
        ""
        if value is None or value is False or value == []
        else " ".join(map(str, value))
        if each.is_list
        else str(value)
    )


def placeholder(each: Option) -> str:
    if each.item_type is bool:
        return "yes|no"
    if each.choices is not None:
        return "{" + ",".join(each.choices) + "}"
    name = "PATH" if each.path else {int: "N", float: "X"}.get(each.item_type, "TEXT")
    return f"{name}:{name}" if each.is_pair else name


def sections(groups: Iterable[type[Options]]) -> dict[str, list[Option]]:
    """Returns each option once, under the title of the class that declares it."""
    titled: dict[str, dict[str, Option]] = {}
    for group in groups:
        for each in flags_by_name([group]).values():
            owner = next(base for base in group.__mro__ if each.name in inspect.get_annotations(base))
            if not any(each.name in section for section in titled.values()):
                titled.setdefault(getattr(owner, "title", group.title)(), {})[each.name] = each
    return {title: list(section.values()) for title, section in titled.items()}


class Parser(argparse.ArgumentParser):
    """An argument parser for option groups. `--help` shows the common options, and `--help-all` every one."""

    def __init__(self, command: str, groups: Sequence[type[Options]], hidden: Collection[str] = ()) -> None:
        """No help shows the `hidden` options. They are still read, so that the command can say why it refuses them."""
        summary, example, common = COMMANDS[command]
        name = f"sockeye-lite-{command}"
        about = f"{textwrap.fill(summary, 79)}\n\nusage: {name} [options]"
        super().__init__(name, f"{name} {example}", about, allow_abbrev=False, formatter_class=_Formatter)
        self._declared = flags_by_name(groups)
        self.add_argument("--help-all", action=_FullHelp, nargs=0, default=argparse.SUPPRESS, help="show every option")
        self.add_argument("--version", action="version", version=f"sockeye-lite {__version__}")
        if "quiet" not in self._declared:
            self.add_argument("-q", "--quiet", action="store_true", help="show only warnings and errors")
        self.common = self.add_argument_group("Common options")
        for each in common.split():
            _add_flag(self.common, self._declared[each])
        self._rare: dict[argparse.Action, str | None] = {}
        for title, options in sections(groups).items():
            section = self.add_argument_group(title)
            for option in options:
                if option.name not in common.split() and not option.config_only:
                    action = _add_flag(section, option)
                    self._rare |= {} if option.name in hidden else {action: action.help}
                    action.help = argparse.SUPPRESS

    def read(self, arguments: Sequence[str] | None) -> dict[str, Any]:
        """Returns the values that are given, parsed. Arguments added by hand come as argparse leaves them."""
        namespace, unknown = self.parse_known_args(arguments)
        if unknown:
            flag = next((each.partition("=")[0] for each in unknown if each.startswith("-")), None)
            if flag is None:
                raise InputError(f"'{unknown[0]}' belongs to no flag. See {self.prog} --help.")
            if (each := self._declared.get(flag[2:].replace("-", "_"))) and each.config_only:
                raise InputError(f"{flag} is no flag. Write '{flag[2:]}: VALUE' into a file, and give it as --config.")
            raise InputError(f"{self.prog} has no flag {flag}.{suggestion(flag, self._option_string_actions)}")
        values = {
            name: _combined(self._declared[name], value) if name in self._declared else value
            for name, value in vars(namespace).items()
        }
        log_to_stderr(logging.WARNING if values.get("quiet") else logging.INFO)
        check_command(values, self._declared)
        return values

    def print_full_help(self) -> None:
        for action, text in self._rare.items():
            action.help = text
        self.print_help()

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def require(values: Mapping[str, Any], *names: str) -> None:
    for name in names:
        if not values.get(name):
            raise InputError(f"--{name.replace('_', '-')} is required.")


def _combined(each: Option, occurrences: list[Any]) -> Any:
    """Returns the value of a flag that may be given several times. Lists add up. Otherwise the last value holds."""
    values = list(map(each.parse, occurrences))
    if each.is_list and each.adds_up and all(values):  # an empty list clears the earlier ones
        return tuple(item for value in values for item in value)
    if any(value != values[-1] for value in values):
        logger.warning("%s is given more than once. Only the last holds.", each.flag)
    return values[-1]


def _add_flag(section: argparse._ArgumentGroup, each: Option) -> argparse.Action:
    default = shown_default(each)
    bare = True if each.item_type is bool else each.bare
    return section.add_argument(
        each.flag,
        *each.aliases,
        dest=each.name,
        action="append",
        default=argparse.SUPPRESS,
        nargs="*" if each.is_list else None if bare is None else "?",
        const=None if bare is None else str(bare),
        metavar=placeholder(each),
        help=(each.help + (f" Default: {default}." if default else "")).replace("%", "%%"),
    )


class _FullHelp(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        parser.print_full_help()
        parser.exit()


class _Formatter(argparse.HelpFormatter):
    """Opens with an example. It shows a flag's value once, and none for a plain switch."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=34)

    def add_usage(self, usage: str | None, actions: Any, groups: Any, prefix: str | None = None) -> None:
        super().add_usage(usage, actions, groups, "Example: ")

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        return text if "\n" in text else super()._fill_text(text, width, indent)  # a list keeps its lines

    def _format_action_invocation(self, action: argparse.Action) -> str:
        if not action.option_strings:
            return super()._format_action_invocation(action)
        value = (
            "" if action.nargs == 0 or action.const == "True" else f" {action.metavar}" + " ..." * (action.nargs == "*")
        )
        return ", ".join(sorted(action.option_strings, key=len)) + value
