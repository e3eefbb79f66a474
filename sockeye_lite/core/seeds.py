"""Derives every random seed by hashing, so that no generator has to be saved."""

import hashlib
import itertools
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

T = TypeVar("T")
_BLOCK = 4096


def derive_seed(seed: int, *place: int | str) -> int:
    """Returns a 31-bit hash of a seed and what it is used for, such as an update's number.

    Similar inputs give unrelated seeds, which MXNet's generators need.
    """
    digest = hashlib.blake2b("/".join(map(str, (seed, *place))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, *place: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *place))


def fixed_sample(items: Iterable[T], size: int, purpose: str) -> list[T]:
    """Returns at most `size` of the items. The draw depends on `purpose`, and not on --seed."""
    random, rest = generator(0, purpose), iter(items)
    sample = list(itertools.islice(rest, size))
    seen = len(sample)
    while block := list(itertools.islice(rest, _BLOCK)):
        places = (random.random(len(block)) * (seen + 1 + np.arange(len(block)))).astype(np.int64)
        for number in np.flatnonzero(places < size):
            sample[places[number]] = block[number]
        seen += len(block)
    return sample
