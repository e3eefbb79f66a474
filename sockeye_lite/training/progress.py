"""How far a run has come."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """A run's totals over all of its restarts."""

    updates: int = 0
    epochs: float = 0.0
    tokens: int = 0  # of the target
    samples: int = 0
    seconds: float = 0.0
