"""Reads what a network computes on the way, such as its attention, for pairs with teacher forcing."""

from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.backend import Symbol
from sockeye_lite.core.errors import InputError
from sockeye_lite.model.collator import Feed
from sockeye_lite.model.replica import Replica
from sockeye_lite.ops import Rows


def read_taps(replica: Replica, feed: Feed, names: Sequence[str]) -> list[dict[str, np.ndarray]]:
    """Returns for each pair of `feed` its rows of these `Rows.taps`. Those of the source are named encoder.*."""
    network, longest = replica.network, replica.network.unrolled_lengths(feed)

    def build() -> Sequence[list[Symbol]]:
        source, target = Rows("source", longest=longest[0]), Rows("target", longest=longest[1])
        network.decode(target, source)
        taps = source.taps | target.taps
        if missing := set(names) - set(taps):
            raise InputError(f"The {network.config.options.decoder} decoder does not show its {min(missing)}.")
        return [[taps[name]() for name in names]]

    (arrays,) = replica.run_groups(("taps", tuple(names), longest), build, feed)
    by_pair = [
        np.split(array.asnumpy(), feed["source" if name.startswith("encoder.") else "target"].starts[1:])
        for name, array in zip(names, arrays, strict=True)
    ]
    return [dict(zip(names, each, strict=True)) for each in zip(*by_pair, strict=True)]
