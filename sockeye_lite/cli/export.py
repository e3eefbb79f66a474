"""sockeye-lite-export"""

import sys

from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.tools.export import export, groups


def _export(arguments: Arguments) -> None:
    flags.load_plugins(arguments)
    values = flags.Parser("export", groups()).read(arguments)
    flags.require(values, "model", "output")
    exit_on_signals()
    export(values)


def main(arguments: Arguments = None) -> int:
    return execute("export", lambda: _export(arguments))


if __name__ == "__main__":
    sys.exit(main())
