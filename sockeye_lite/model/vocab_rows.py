"""The parameters that have one row per token, and how their rows follow a change of vocabulary."""

import numpy as np

from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab


def vocabs_by_table(network: Network, tokenizers: TokenizerSet) -> dict[str, Vocab]:
    """Returns the vocabulary of each parameter that has one row per token."""
    return {
        network.source_table.name: tokenizers.source_vocab,
        **{table.name: vocab for table, vocab in zip(network.factor_tables, tokenizers.factor_vocabs, strict=True)},
        **{
            each.name: tokenizers.target_vocab
            for each in (network.target_table, network.head.weight, network.head.bias)
            if each
        },
    }


def move_rows(
    trained: np.ndarray, old: Vocab, fresh: np.ndarray, new: Vocab, *, around_mean: bool = False
) -> tuple[np.ndarray, int]:
    """Returns a table for the vocabulary `new`, and how many rows are trained. New tokens get rows of `fresh`.

    `around_mean` adds the mean trained row to those, for a table whose scale our initialisation does not know.
    """
    old_ids = {entry: number for number, entry in enumerate(old.entries)}
    origins = np.array([old_ids.get(entry, -1) for entry in new.entries])
    kept = origins >= 0
    rows = fresh + trained.mean(axis=0) if around_mean else fresh.copy()
    rows[kept] = trained[origins[kept]]
    return rows, int(kept.sum())
