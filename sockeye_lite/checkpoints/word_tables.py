"""The parameters that have one row per token, and how their rows follow a change of vocabulary."""

import numpy as np

from sockeye_lite.data_io.codec import Codec
from sockeye_lite.data_io.vocab import Vocab
from sockeye_lite.model.network import Network


def vocabs_by_table(network: Network, codec: Codec) -> dict[str, Vocab]:
    """The vocabulary that numbers the rows of each parameter that has one."""
    return {
        network.source_table.name: codec.source_vocab,
        **{table.name: vocab for table, vocab in zip(network.factor_tables, codec.factor_vocabs, strict=True)},
        **{each.name: codec.target_vocab for each in (network.target_table, network.output_table, network.output_bias)},
    }


def move_rows(trained: np.ndarray, old: Vocab, fresh: np.ndarray, new: Vocab) -> tuple[np.ndarray, int]:
    """A table for `new`, with the rows of `fresh` for tokens that `old` lacks, and how many rows are trained ones."""
    old_ids = {entry: number for number, entry in enumerate(old.entries)}
    origins = np.array([old_ids.get(entry, -1) for entry in new.entries])
    kept = origins >= 0
    rows = fresh.copy()
    rows[kept] = trained[origins[kept]]
    return rows, int(kept.sum())
