"""sockeye-lite-train"""

import logging
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sockeye_lite import train
from sockeye_lite.cli import flags
from sockeye_lite.cli.command import Arguments, execute, exit_on_signals
from sockeye_lite.config.layers import Layers, load_configs, presets, summary
from sockeye_lite.config.length import Estimate
from sockeye_lite.config.plan import all_groups
from sockeye_lite.core.log_file import log_to_stderr
from sockeye_lite.core.options import Options
from sockeye_lite.training.distributed.communicator import abort_job, connect
from sockeye_lite.training.extensions.progress import TrainingProgress


def groups() -> list[type[Options]]:
    return all_groups()


def read_options(
    command: str,
    arguments: Arguments,
    more_groups: Sequence[type[Options]] = (),
    without: Collection[str] = (),
) -> dict[str, Any]:
    """Returns the given flags by name. The configs are read first, because their plugins may add flags.

    The help leaves out the options that `without` names.
    """
    configs = load_configs(flags.peek(arguments, "--config", "?"), flags.peek(arguments, "--plugin", "*"))
    parser = flags.Parser(command, [*more_groups, *groups()], hidden=without)
    parser.common.add_argument(
        "--config",
        metavar="NAME",
        help="A preset from the list below, or a YAML file of flags. Default: auto, unless a flag describes the model.",
    )
    parser.epilog = "Presets:\n" + "\n".join(f"  {name:9}{summary(name)}" for name in presets())
    return {**parser.read(arguments), "config": configs}


def _describe(estimate: Estimate) -> Iterator[str]:
    yield f"parameters: {estimate.parameters}"
    yield f"training pairs: {estimate.pairs}"
    yield f"updates per epoch: {estimate.updates_per_epoch}"
    yield f"estimated seconds per epoch: {estimate.seconds_per_epoch:.1f}"
    if estimate.updates is not None:
        yield f"updates in the whole run: {estimate.updates}"
    if estimate.seconds is None:
        yield "the whole run: until validation stops improving. --time-budget or --max-updates would end it"
    else:
        yield f"estimated seconds for the whole run: {estimate.seconds:.0f}"


def _train(arguments: Arguments) -> int:
    options = read_options("train", arguments)
    exit_on_signals()
    quiet, leading = options.pop("quiet"), connect().rank == 0
    log_to_stderr(logging.ERROR if not leading else logging.WARNING if quiet else logging.INFO)
    if Layers.read(options).values().get("dry_run"):
        estimate = train.dry_run(options)
        if leading:
            print(*_describe(estimate), sep="\n")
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
