"""Reads what the report shows of a run. The run may still be writing, and any of its files may be absent."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from sockeye_lite import constants as C
from sockeye_lite.checkpoints.history import Checkpoint, best_first, read_metrics
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes
from sockeye_lite.metrics import METRICS

T = TypeVar("T")

SAMPLE_KEYS = ("source", "reference", "output")


@dataclass(frozen=True)
class Bucket:
    source_length: int
    target_length: int
    pairs: int
    batches: int
    fill: float


@dataclass(frozen=True)
class Run:
    name: str
    checkpoints: list[Checkpoint]
    settings: dict[str, str]  # by flag, without its dashes
    samples: list[list[str]]  # in the order of SAMPLE_KEYS
    buckets: list[Bucket]

    @classmethod
    def read(cls, name: str) -> "Run":
        folder = Path(name)
        metrics, args = folder / C.METRICS_NAME, folder / C.ARGS_NAME
        if not folder.exists():
            raise InputError(f"{name} does not exist.")
        if not (metrics.is_file() or args.is_file()):
            raise InputError(f"{name} is not the folder of a run: it has neither {C.METRICS_NAME} nor {C.ARGS_NAME}.")
        settings = safe_yaml.load_mapping(args) if args.is_file() else {}
        return cls(
            name,
            list(map(_finite, read_metrics(metrics))) if metrics.is_file() else [],
            {key.replace("_", "-"): _as_text(value) for key, value in settings.items()},
            _read_json(folder / C.SAMPLES_NAME, _samples),
            _read_json(folder / C.DATA_STATISTICS_NAME, _buckets),
        )

    @property
    def best(self) -> Checkpoint | None:
        metric = METRICS.get(self.settings.get("optimized-metric", ""), METRICS["perplexity"])
        return next(iter(best_first(self.checkpoints, metric)), None)


def _finite(checkpoint: Checkpoint) -> Checkpoint:
    """Drops the values of a diverged run, which can be neither ranked nor drawn."""
    return Checkpoint(checkpoint.number, {key: value for key, value in checkpoint.values.items() if abs(value) < 1e100})


def _as_text(value: Any) -> str:
    return "" if value is None else " ".join(map(_as_text, value)) if isinstance(value, list) else str(value)


def _samples(stored: Any) -> list[list[str]]:
    return [[str(sample[key]) for key in SAMPLE_KEYS] for sample in stored]


def _buckets(stored: Any) -> list[Bucket]:
    counts = ("source_length", "target_length", "pairs", "batches")
    return [Bucket(**{key: int(each[key]) for key in counts}, fill=float(each["fill"])) for each in stored["buckets"]]


def _read_json(path: Path, convert: Callable[[Any], list[T]]) -> list[T]:
    if not path.is_file():
        return []
    content = read_bytes(path)
    try:
        return convert(json.loads(content))
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise InputError(f"{path} is not as a run writes it. Remove it for a report without that part.") from None
