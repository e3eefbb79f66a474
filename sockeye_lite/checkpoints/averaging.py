"""Checkpoint averaging."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.checkpoints.history import best_first, read_metrics
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.named_files import require_not_read
from sockeye_lite.core.options import Options, option
from sockeye_lite.formats import params_file
from sockeye_lite.metrics import METRICS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AveragingOptions(Options):
    """Checkpoints"""

    count: int = option(4, "How many checkpoints to average.", aliases=("-n",), minimum=1)
    strategy: str = option("best", "Which ones.", choices=("best", "last"))
    metric: str | None = option(None, "What makes one best. Default: the run's --optimized-metric.", choices=METRICS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metric and self.strategy != "best":
            raise InputError(f"--metric has no effect with --strategy {self.strategy}. Leave out one or the other.")


def average(inputs: Sequence[Path], output: Path, options: AveragingOptions) -> None:
    """Writes the mean of several params files, or of the checkpoints that `options` choose in one run's folder."""
    _require_replaceable(output)
    paths = choose_checkpoints(inputs[0], options) if len(inputs) == 1 else inputs
    require_not_read([output], paths)
    content = params_file.encode_weights(mean_weights(paths))
    files.make_folder(output.parent)
    files.write_atomically(output, content)
    logger.info("Wrote %s, the mean of %s.", output, ", ".join(path.name for path in paths))


def choose_checkpoints(folder: Path, options: AveragingOptions) -> list[Path]:
    metrics = folder / C.METRICS_NAME
    files.require_reachable(folder)
    if not folder.exists():
        raise InputError(f"{folder} does not exist.")
    if folder.is_file():
        raise InputError(f"{folder} is one file. Give the folder of a run, or several params files.")
    if not metrics.is_file():
        raise InputError(f"{folder} is not the folder of a run: it has no {C.METRICS_NAME}.")
    checkpoints = read_metrics(metrics)
    if len(checkpoints) < options.count:
        raise InputError(f"-n {options.count} asks for more checkpoints than the {len(checkpoints)} in {metrics}.")
    if options.strategy == "best":
        metric = METRICS[options.metric or _optimized_metric(folder)]
        if not any(metric.key in each.values for each in checkpoints):
            raise InputError(f"{metrics} holds no {metric.key}. Choose another --metric.")
        checkpoints = best_first(checkpoints, metric)
    else:
        checkpoints.reverse()
    paths = [folder / C.PARAMS_NAME.format(each.number) for each in checkpoints[: options.count]]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(
            f"Of the {options.count} {options.strategy} checkpoints, {folder} lacks {name_some(missing)}. "
            "Lower -n, or train with a higher --keep-last-params."
        )
    return paths


def mean_weights(paths: Sequence[Path]) -> params_file.Arrays:
    """Returns the mean of these params files. It holds one of them in memory at a time."""
    sums = {name: array.astype(np.float64) for name, array in params_file.load_weights(paths[0]).items()}
    for path in paths[1:]:
        weights = params_file.load_weights(path)
        if _shapes(weights) != _shapes(sums):
            raise InputError(f"{path} and {paths[0]} belong to different models.")
        for name, array in weights.items():
            sums[name] += array
        del weights, array  # or they would outlast the reading of the next file
    return {name: (sums.pop(name) / len(paths)).astype(np.float32) for name in list(sums)}


def _shapes(weights: params_file.Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.items()}


def _optimized_metric(folder: Path) -> str:
    path = folder / C.ARGS_NAME
    args = safe_yaml.load_mapping(path) if path.is_file() else {}
    name = str(args.get("optimized-metric") or args.get("optimized_metric") or "perplexity")  # the latter is Sockeye's
    if name not in METRICS:
        raise InputError(f"{path} names the metric {name}, which is unknown here. Choose one with --metric.")
    return name


def _require_replaceable(output: Path) -> None:
    """Refuses to replace anything but a params file that no run needs."""
    if re.fullmatch(r"params\.(\d+|base)", output.name) or output.parent.name.startswith(C.TRAINING_STATE_DIRNAME):
        raise InputError(f"{output} is a name that runs use. Choose another --output, such as params.average.")
    try:
        if output.exists() and (not output.is_file() or output.stat().st_size):
            params_file.load_weights(output)
    except InputError:
        raise InputError(f"{output} exists and is not a params file. Choose another --output.") from None
