"""Infers the score that best separates true pairs from false ones, without labels for either."""

import math

import numpy as np

MIN_DECOYS = 10
_MIN_PRECISION = 0.8


def infer_threshold(scores: np.ndarray, decoys: np.ndarray, known: np.ndarray | None = None) -> float:
    """Returns the lowest of the `scores` to accept, or infinity if too few of them stand out.

    `decoys` are scores of pairs that are surely false, and `known` those of pairs that are surely true.
    The threshold has the best estimated F1 among those with an estimated precision of at least 80%.
    """
    cuts = np.unique(scores)
    accepted = _count_from(cuts, scores)
    false = 0.0
    if len(decoys) >= MIN_DECOYS:  # hardly any true pair scores below the median decoy, and half of the false ones do
        false = min(len(scores), 2 * np.count_nonzero(scores < np.median(decoys)))
    found, true = accepted - false * (_count_from(cuts, decoys) + 1) / (len(decoys) + 1), len(scores) - false
    precise = found >= _MIN_PRECISION * accepted
    if known is not None:  # likewise, half of the true pairs score above the median known one, and hardly a false one
        true = min(len(scores), 2 * np.count_nonzero(scores >= np.median(known)))
        found = np.minimum(accepted, true * _count_from(cuts, known) / len(known))
    f1 = np.where(precise, 2 * found / (accepted + true), 0)
    return float(cuts[f1.argmax()]) if f1.any() else math.inf


def _count_from(cuts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns how many of the values are at or above each cut."""
    return len(values) - np.searchsorted(np.sort(values), cuts)
