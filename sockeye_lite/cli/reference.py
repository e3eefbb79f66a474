"""Writes docs/options.md from the option declarations: `make docs`."""

from collections.abc import Iterator

from sockeye_lite.cli import flags
from sockeye_lite.cli.main import COMMANDS, module_of
from sockeye_lite.core.options import Option

_INTRODUCTION = """\
# Options

`make docs` generates this page from the declarations in the code.

`A:B` means source:target or encoder:decoder, and one value sets both. `none` unsets an option that has no default, and
`--flag no` turns off a switch that a config has set. A list that is given twice adds up. Of any other flag, the last
value holds. Every command takes `-q` or `--quiet`. `train` and `cross-validate` also take `--config NAME_OR_FILE`,
whose keys are these flags. A few details, written as `name:`, can be set only there or from Python.
Options marked *fixed* cannot change when a run is resumed.
"""


def _row(each: Option) -> str:
    names = f"`{each.flag[2:]}:`" if each.config_only else ", ".join(f"`{name}`" for name in (each.flag, *each.aliases))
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
    shown: dict[str, str] = {}  # each row, with the command under which it stands
    for command, (summary, _, _) in COMMANDS.items():
        yield f"## sockeye-lite-{command}\n\n{summary}\n"
        sections = flags.sections(module_of(command).groups())
        options = [each for section in sections.values() for each in section]
        for other in dict.fromkeys(shown[key] for key in map(_row, options) if key in shown):
            names = ", ".join(f"`{each.flag}`" for each in options if shown.get(_row(each)) == other)
            yield f"As in [{other}](#sockeye-lite-{other}): {names}.\n"
        for title, section in sections.items():
            if own := [each for each in section if _row(each) not in shown]:
                yield f"### {title}\n\n| Flag | Default | Meaning |\n|---|---|---|"
                yield from map(_row, own)
                yield ""
        shown = dict.fromkeys(map(_row, options), command) | shown


def reference() -> str:
    return "\n".join(_lines())


if __name__ == "__main__":
    print(reference(), end="")
