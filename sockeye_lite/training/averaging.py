"""Checkpoint averaging."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.named_files import require_not_read
from sockeye_lite.core.options import Options, option
from sockeye_lite.formats import params_file
from sockeye_lite.metrics import METRICS
from sockeye_lite.training.history import best_first, read_metrics
from sockeye_lite.training.run_folder import is_params_file

logger = logging.getLogger(__name__)

Scores = dict[str, float]  # by their names in a message. Higher is better, and the first counts most
Scorer = Callable[[params_file.Arrays], Scores]

_MOST_CHECKPOINTS = 4  # that are averaged unasked


@dataclass(frozen=True)
class AveragingOptions(Options):
    """Checkpoints"""

    count: int | None = option(
        None, "How many checkpoints to average. Default: as many as validate best, up to 4.", aliases=("-n",), minimum=1
    )
    strategy: str = option("best", "Which ones.", choices=("best", "last"))
    metric: str | None = option(None, "What makes one best. Default: the run's --optimized-metric.", choices=METRICS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.metric and self.strategy != "best":
            raise InputError(f"--metric has no effect with --strategy {self.strategy}. Leave out one or the other.")


def average(inputs: Sequence[Path], output: Path, options: AveragingOptions, scorer: Callable[[Path], Scorer]) -> None:
    """Writes the mean of several params files, or of the checkpoints that `options` choose in one run's folder.

    `scorer` gives what validates weights for the run in a folder. It raises an `InputError` if nothing can.
    """
    _require_replaceable(output)
    folder, paths = (
        (inputs[0], choose_checkpoints(inputs[0], options)) if len(inputs) == 1 else (inputs[0].parent, inputs)
    )
    require_not_read([output], paths)
    is_chosen = bool(options.count) or len(inputs) > 1
    weights = mean_weights(paths)
    try:
        score = scorer(folder)
        best = score(params_file.load_weights(folder / C.PARAMS_BEST_NAME))
        scores = score(weights)
    except InputError as reason:
        message = f"The mean cannot be validated, and may be worse than the best checkpoint. {reason}"
        if not is_chosen:
            raise InputError(f"{message} To average all the same, give -n {len(paths)}.") from None
        logger.warning(message)
    else:
        logger.info("On the validation data, the best checkpoint has %s.", _shown(best))
        logger.info("The mean of %d has %s.", len(paths), _shown(scores))
        if not is_chosen:
            paths = _best_choice(paths, scores, score, best) or [folder / C.PARAMS_BEST_NAME]
            weights = mean_weights(paths)
        elif _is_worse(scores, best):
            logger.warning(
                "This mean is worse than the best checkpoint. Give the folder without -n for one that is not."
            )
    files.make_folder(output.parent)
    with files.output_file(output) as file:
        file.writelines(params_file.encode_weights(weights))
    what = "the mean of" if len(paths) > 1 else "a copy of"
    logger.info("Wrote %s, %s %s.", output, what, ", ".join(path.name for path in paths))


def _best_choice(paths: Sequence[Path], of_all: Scores, score: Scorer, best: Scores) -> Sequence[Path]:
    """Returns the first so many `paths` whose mean scores highest, or none if each mean is worse than `best`."""
    by_count = {len(paths): of_all}
    for count in range(len(paths) - 1, 1, -1):
        by_count[count] = score(mean_weights(paths[:count]))
        logger.info("The mean of %d has %s.", count, _shown(by_count[count]))
    good = [count for count, scores in by_count.items() if not _is_worse(scores, best)]
    if not good:
        logger.info("No mean is as good as the best checkpoint alone.")
    return paths[: max(good, key=lambda count: list(by_count[count].values()), default=0)]


def _is_worse(scores: Scores, other: Scores) -> bool:
    return any(scores[name] < other[name] for name in scores)


def _shown(scores: Scores) -> str:
    return " and ".join(f"{name} {value:.2f}" for name, value in scores.items())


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
    if not checkpoints:
        raise InputError(f"{folder} has no checkpoint yet.")
    if len(checkpoints) < (options.count or 0):
        raise InputError(f"-n {options.count} asks for more checkpoints than the {len(checkpoints)} in {metrics}.")
    if options.strategy == "best":
        metric = METRICS[options.metric or _optimized_metric(folder)]
        if not any(metric.key in each.values for each in checkpoints):
            raise InputError(f"{metrics} holds no {metric.key}. Choose another --metric.")
        checkpoints = best_first(checkpoints, metric)
    else:
        checkpoints.reverse()
    paths = [folder / C.PARAMS_NAME.format(each.number) for each in checkpoints[: options.count or _MOST_CHECKPOINTS]]
    missing = [path.name for path in paths if not path.is_file()]
    if missing and (options.count or len(missing) == len(paths)):
        raise InputError(
            f"Of the {len(paths)} {options.strategy} checkpoints, {folder} lacks {name_some(missing)}. "
            "Lower -n, or train with a higher --keep-last-params."
        )
    return list(filter(Path.is_file, paths))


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
    if output.exists() and not (is_params_file(output) or (output.is_file() and not output.stat().st_size)):
        raise InputError(f"{output} exists and is not a params file. Choose another --output.")
