"""How far a run has come, and the criteria that stop it. They have no state, so they may change on any resume."""

import re
from dataclasses import dataclass, replace

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, flag_of, option
from sockeye_lite.training.history import History

_TOTALS = {"updates": "updates", "num_epochs": "epochs", "samples": "samples", "seconds": "seconds"}


@dataclass(frozen=True)
class Progress:
    """A run's totals over all of its restarts."""

    updates: int = 0
    epochs: float = 0.0
    tokens: int = 0  # of the target
    samples: int = 0
    seconds: float = 0.0


class _PlannedLength(str):
    def __init__(self, text: str) -> None:
        if not (match := re.fullmatch(r"(\d{1,12}):(\d{1,12})", text)):
            raise ValueError("UPDATE:TOTAL")
        self.start, self.total = int(match[1]), int(match[2])


@dataclass(frozen=True)
class Limits(Options):
    """Stopping"""

    max_updates: int | None = option(None, "Stop after this many updates.", minimum=0)
    max_num_epochs: int | None = option(None, "Stop after this many epochs.", minimum=0)
    max_samples: int | None = option(None, "Stop after this many sentences.", minimum=0)
    max_seconds: float | None = option(None, "Stop after this much training time, summed over restarts.", minimum=0)
    max_checkpoints: int | None = option(None, "Stop at the checkpoint with this number.", minimum=1)
    max_num_checkpoint_not_improved: int = option(
        32, "Stop early after this many checkpoints without a new best. Negative: never."
    )
    min_updates: int | None = option(
        None, "Do not stop early before this many updates.", minimum=0, unless="max_num_checkpoint_not_improved -1"
    )
    min_num_epochs: int | None = option(
        None, "Do not stop early before this many epochs.", minimum=0, unless="max_num_checkpoint_not_improved -1"
    )
    min_samples: int | None = option(
        None, "Do not stop early before this many sentences.", minimum=0, unless="max_num_checkpoint_not_improved -1"
    )
    length_history: tuple[_PlannedLength, ...] = option(
        (),
        "UPDATE:TOTAL for each length that a time budget chose. They apply if the last total is --max-updates.",
        config_only=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _TOTALS:
            least, most = getattr(self, f"min_{name}", None), getattr(self, f"max_{name}")
            if least is not None and most is not None and least > most:
                raise InputError(f"{flag_of('min_' + name)} {least} exceeds {flag_of('max_' + name)} {most}.")

    @property
    def planned_lengths(self) -> tuple[tuple[int, int], ...]:
        """The `RunLength.history` that led to `max_updates`."""
        history = tuple((each.start, each.total) for each in self.length_history)
        return history if history and history[-1][1] == self.max_updates else ()

    def replanned(self, update: int, total: int) -> "Limits":
        """Returns the limits of a run whose length changes to `total` after this update."""
        history = [*(self.planned_lengths or [(0, self.max_updates or update)]), (update, total)]
        steps = tuple(_PlannedLength(f"{start}:{planned}") for start, planned in history)
        return replace(self, max_updates=total, max_num_epochs=None, length_history=steps)

    def reason(self, progress: Progress, history: History) -> str | None:
        """Returns why the run is over, or None if it is not."""
        for name, (done, limit) in self._maxima(progress, history).items():
            if done >= limit:
                return f"{flag_of(name)} {limit} is reached"
        if self.converged(history):
            return (
                f"{history.metric.name} has not improved for {history.not_improved()} checkpoints "
                f"(--max-num-checkpoint-not-improved {self.max_num_checkpoint_not_improved})"
            )
        return None

    def converged(self, history: History) -> bool:
        """Says whether early stopping ends the run. The last checkpoint decides, so it never stops between two."""
        if not history.checkpoints or self.max_num_checkpoint_not_improved < 0:
            return False
        last = history.checkpoints[-1].values
        minima = {"updates": self.min_updates, "epoch": self.min_num_epochs, "samples": self.min_samples}
        long_enough = all(last[key] >= (least or 0) for key, least in minima.items())
        return long_enough and history.not_improved() >= max(1, self.max_num_checkpoint_not_improved)

    def share_done(self, progress: Progress, history: History) -> float | None:
        """Returns how much of the nearest limit is used up, from 0 to 1, or None without a limit."""
        nearest = self.nearest(progress, history)
        return nearest[1] if nearest else None

    def nearest(self, progress: Progress, history: History) -> tuple[str, float] | None:
        """Returns the name of the limit that is used up most, and how much of it is."""
        shares = {
            name: min(1, done / limit) for name, (done, limit) in self._maxima(progress, history).items() if limit
        }
        return max(shares.items(), key=lambda each: each[1], default=None)

    def _maxima(self, progress: Progress, history: History) -> dict[str, tuple[float, float]]:
        totals = {f"max_{name}": getattr(progress, total) for name, total in _TOTALS.items()}
        totals["max_checkpoints"] = history.last_number
        return {name: (done, getattr(self, name)) for name, done in totals.items() if getattr(self, name) is not None}
