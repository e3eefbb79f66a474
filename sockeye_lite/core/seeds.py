"""Randomness is a hash of a seed and a place, so no generator has state to save."""

import hashlib

import numpy as np


def derive_seed(seed: int, *place: int | str) -> int:
    """31 bits. Neighbouring places give unrelated seeds, which MXNet's generators need."""
    digest = hashlib.blake2b("/".join(map(str, (seed, *place))).encode(), digest_size=4).digest()
    return int.from_bytes(digest, "little") >> 1


def generator(seed: int, *place: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *place))
