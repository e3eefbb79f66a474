"""The fixed functions of a position: sinusoids, and the buckets of relative positions."""

from functools import lru_cache

import numpy as np

SINUSOID_BASE = 10000


def sinusoids(positions: np.ndarray, width: int, base: int = SINUSOID_BASE, endpoint: bool = False) -> np.ndarray:
    """Returns the sinusoids (N, width) of `positions` (N,): all the sines, then all the cosines.

    Their frequencies fall from 1 towards 1 / `base`. With `endpoint` the last one reaches it.
    """
    angles = positions[:, None] / base ** (np.arange(width // 2) * 2 / (width - 2 if endpoint else width))
    return np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)


@lru_cache(maxsize=1024)
def sinusoids_at(position: int, width: int, base: int, endpoint: bool) -> np.ndarray:
    """Returns the sinusoids (1, width) of one position. They are cached, since each step of a search needs them."""
    return sinusoids(np.array([position]), width, base, endpoint)


def relative_buckets(distances: np.ndarray, buckets: int, max_distance: int, causal: bool) -> np.ndarray:
    """Returns T5's bucket for each of `distances`, which are query positions minus key positions.

    Unless `causal`, the upper half of the buckets is for keys after the query. In each direction, half of the buckets
    hold one distance each, and the others grow logarithmically up to `max_distance`.
    """
    count = buckets if causal else buckets // 2
    exact = count // 2
    sizes = np.maximum(distances, 0) if causal else np.abs(distances)
    growth = np.log(np.maximum(sizes, exact) / exact) / np.log(max_distance / exact)
    # Rounding must not push a distance that begins a bucket into the one before.
    far = np.minimum(exact + (growth * (count - exact) + 1e-9).astype(np.int32), count - 1)
    first = 0 if causal else count * (distances < 0)
    return (first + np.where(sizes < exact, sizes, far)).astype(np.int32)
