"""Writes docs/options.md from the option declarations: `make docs`."""

import importlib
from collections.abc import Iterator

from sockeye_lite.cli import flags
from sockeye_lite.core.options import Option

COMMANDS = (
    "train",
    "prepare-data",
    "translate",
    "score",
    "evaluate",
    "average",
    "export",
    "serve",
    "cross-validate",
    "report",
    "clean",
    "mine",
    "probe",
)

_INTRODUCTION = """\
# Options

`make docs` generates this page from the declarations in the code.

`A:B` means source:target or encoder:decoder, and one value sets both. `none` unsets an option that has no default, and
`--flag no` turns off a switch that a config has set. A list that is given twice adds up. Of any other flag, the last
value holds. Every command takes `-q` or `--quiet`. `train` and `cross-validate` also take `--config NAME_OR_FILE`,
whose keys are these flags. Options marked *fixed* cannot change when a run is resumed.
"""


def _row(each: Option) -> str:
    names = ", ".join(f"`{name}`" for name in (each.flag, *each.aliases))
    value = "" if each.item_type is bool else f" `{flags.placeholder(each)}{' ...' * each.is_list}`"
    default = flags.shown_default(each)
    meaning = each.help.replace("<", "&lt;").replace("*", r"\*") + " *Fixed.*" * each.fixed
    return (
        "| "
        + " | ".join(cell.replace("|", r"\|") for cell in (names + value, default and f"`{default}`", meaning))
        + " |"
    )


def _lines() -> Iterator[str]:
    yield _INTRODUCTION
    for command in COMMANDS:
        module = importlib.import_module(f"sockeye_lite.cli.{command.replace('-', '_')}")
        yield f"## sockeye-lite-{command}\n\n{module.DESCRIPTION}\n"
        for title, options in flags.sections(module.groups()).items():
            yield f"### {title}\n\n| Flag | Default | Meaning |\n|---|---|---|"
            yield from map(_row, options)
            yield ""


def reference() -> str:
    return "\n".join(_lines())


if __name__ == "__main__":
    print(reference(), end="")
