"""Derives every random seed by hashing, so that no generator has state to save."""

import hashlib

import numpy as np


def derive_seed(seed: int, *place: int | str) -> int:
    """Returns a 31-bit hash of a seed and what it is used for, such as an update's number.

    Similar inputs give unrelated seeds, which MXNet's generators need.
    """
    digest = hashlib.blake2b("/".join(map(str, (seed, *place))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, *place: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *place))
