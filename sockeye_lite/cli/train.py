"""sockeye-lite-train"""

import logging
import sys
import traceback
from collections.abc import Sequence
from typing import Any

from sockeye_lite import train
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals, log_to_stderr
from sockeye_lite.cli.progress import TrainingProgress
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.options import Options
from sockeye_lite.core.plugins import PluginOptions, import_plugins
from sockeye_lite.planning.plan import all_groups
from sockeye_lite.recipes.configs import config_path, presets, read_config
from sockeye_lite.training.distributed.communicator import abort_job, connect

DESCRIPTION = "Trains, resumes or fine-tunes a model. The same command starts a run and continues it."


def groups() -> list[type[Options]]:
    return all_groups()


def read_options(
    command: str, description: str, arguments: Arguments, more_groups: Sequence[type[Options]] = ()
) -> dict[str, Any]:
    """Returns the values of --config, overridden by those of the command line."""
    names, plugins = flags.peek(arguments, "--config"), flags.peek(arguments, "--plugin")
    config = config_path(names[0]) if names else None
    import_plugins(
        PluginOptions.pick(safe_yaml.load_mapping(config)).plugin if config and plugins is None else plugins or ()
    )

    known = [*more_groups, *groups()]
    parser = flags.Parser(command, description, known)
    parser.add_argument("--config", metavar="NAME", help=f"a YAML file of flags, or a preset: {', '.join(presets())}")
    parser.add_argument("-q", "--quiet", action="store_true", help="show only warnings and errors")
    given = parser.read(arguments)
    del given["config"]
    return {**(read_config(config, known) if config else {}), **given}


def _train(arguments: Arguments) -> int:
    options = read_options("train", DESCRIPTION, arguments)
    exit_on_signals()
    quiet, leading = options.pop("quiet"), connect().rank == 0
    log_to_stderr(logging.ERROR if not leading else logging.WARNING if quiet else logging.INFO)
    if options.get("dry_run"):
        estimate = train.dry_run(options)
        if leading:
            print(f"parameters: {estimate.parameters}\ntraining pairs: {estimate.pairs}")
            print(f"updates per epoch: {estimate.updates_per_epoch}")
            print(f"estimated seconds per epoch: {estimate.seconds_per_epoch:.1f}")
        return 0
    trainer = train.run(options, extensions=[TrainingProgress(live=leading and not quiet)])
    return 0 if trainer.finished else 128 + trainer.signal


def main(arguments: Arguments = None) -> int:
    try:
        return execute("train", lambda: _train(arguments), on_failure=abort_job)
    except Exception:
        traceback.print_exc()
        abort_job(1)
        return 1


if __name__ == "__main__":
    sys.exit(main())
