"""sockeye-lite-train"""

import argparse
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
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options
from sockeye_lite.training import run_options
from sockeye_lite.training.communicator import abort_job, connect

DESCRIPTION = "Trains, resumes or fine-tunes a model. The same command starts a run and continues it."


def read_options(
    command: str, description: str, arguments: Arguments, more_groups: Sequence[type[Options]] = ()
) -> dict[str, Any]:
    """The values of --config, overridden by those of the command line. Plugins come first, as they add flags."""
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    early.add_argument("--config")
    early.add_argument("--plugin", nargs="*")
    try:
        known, _ = early.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"{error}.") from None
    config = flags.config_path(known.config) if known.config else None
    plugins = safe_yaml.load_mapping(config).get("plugin") if config and known.plugin is None else known.plugin
    run_options.import_plugins(run_options.RunOptions(plugin=plugins or ()).plugin)

    groups = [*more_groups, *run_options.all_groups()]
    parser = flags.Parser(command, description, groups)
    parser.add_argument(
        "--config", metavar="NAME", help=f"a YAML file of flags, or a preset: {', '.join(flags.presets())}"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="show only warnings and errors")
    given = parser.read(arguments)
    del given["config"]
    return {**(flags.read_config(config, groups) if config else {}), **given}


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
