"""A run's checkpoints so far, and their form in the file `metrics`."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.metrics import METRICS, Metric

_PERPLEXITY = METRICS["perplexity"]


@dataclass
class Checkpoint:
    number: int
    values: dict[str, float]
    # False if only the end of a run caused it. Those never steer training, so raising a limit changes no result.
    regular: bool = True
    checksum: int | None = None  # CRC-32 of its params file

    def is_validated(self, metric: Metric) -> bool:
        return metric.key in self.values or _PERPLEXITY.key in self.values


def best_first(checkpoints: Iterable[Checkpoint], metric: Metric) -> list[Checkpoint]:
    """Sorts checkpoints by a metric. Perplexity settles ties, as while BLEU is still 0, and then the earlier wins.

    Those that were never validated come last, and of these the later wins.
    """

    def badness(checkpoint: Checkpoint, by: Metric) -> float:
        value = checkpoint.values.get(by.key)
        return math.inf if value is None else -value if by.maximize else value

    def rank(each: Checkpoint) -> tuple[float, ...]:
        return badness(each, metric), badness(each, _PERPLEXITY), 0 if each.is_validated(metric) else -each.number

    return sorted(checkpoints, key=rank)


class History(Stateful):
    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.checkpoints: list[Checkpoint] = []

    @property
    def last_number(self) -> int:
        return self.checkpoints[-1].number if self.checkpoints else 0

    def best_first(self) -> list[Checkpoint]:
        return best_first(self.checkpoints, self.metric)

    def not_improved(self) -> int:
        """Returns how many regular, validated checkpoints have followed the best of them."""
        regular = [each for each in self.checkpoints if each.regular and each.is_validated(self.metric)]
        return len(regular) - 1 - regular.index(best_first(regular, self.metric)[0]) if regular else 0

    def to_metrics(self) -> bytes:
        """Returns the content of the file `metrics`."""
        rows = (
            [str(each.number), *(f"{key}={each.values[key]}" for key in sorted(each.values))]
            for each in self.checkpoints
        )
        return "".join("\t".join(row) + "\n" for row in rows).encode()

    def state_dict(self) -> State:
        return {"checkpoints": [dataclasses.asdict(each) for each in self.checkpoints]}

    def load_state_dict(self, state: State) -> None:
        self.checkpoints = [Checkpoint(**each) for each in state["checkpoints"]]


def read_metrics(path: Path) -> list[Checkpoint]:
    """Reads our `metrics` or Sockeye's. Values that are not numbers are left out."""
    checkpoints = []
    for line_number, line in enumerate(read_bytes(path).decode(errors="replace").splitlines(), 1):
        if not line.strip():
            continue
        number, *cells = line.strip().split("\t")
        try:
            pairs = [cell.rsplit("=", 1) for cell in cells]
            values = {key: float(value) for key, value in pairs if value not in ("True", "False", "None")}
            checkpoints.append(Checkpoint(int(number), values))
        except ValueError:
            raise InputError(f"{path}, line {line_number}: not a number followed by key=value cells.") from None
    return checkpoints
