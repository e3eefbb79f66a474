"""Reservoir sampling: a uniform sample of a stream, in memory that does not follow the stream's length."""

from collections.abc import Iterable
from typing import TypeVar

from sockeye_lite.core.seeds import generator

T = TypeVar("T")


def fixed_sample(items: Iterable[T], size: int, purpose: str) -> list[T]:
    """Returns at most `size` of the items. The draw depends on `purpose`, and not on --seed."""
    random = generator(0, purpose)
    sample: list[T] = []
    for seen, item in enumerate(items):
        place = seen if seen < size else int(random.random() * (seen + 1))
        if place < size:
            sample[place : place + 1] = [item]
    return sample
