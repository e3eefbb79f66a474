"""The parameters that have one row per token, and how their rows follow a change of vocabulary."""

import unicodedata
from collections.abc import Collection

import numpy as np

from sockeye_lite.model.network import Network
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab

_DISTANCE = 0.5  # of a new row from its centre, as a share of the trained rows' spread
_SPREAD_ROWS = 4096  # so many rows tell the spread, and take little memory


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


def move_rows(trained: np.ndarray, old: Vocab, fresh: np.ndarray, new: Vocab) -> tuple[np.ndarray, int]:
    """Returns a table for the vocabulary `new`, and how many rows are trained. New tokens get rows of `fresh`."""
    old_ids = {entry: number for number, entry in enumerate(old.entries)}
    origins = np.array([old_ids.get(entry, -1) for entry in new.entries])
    kept = origins >= 0
    rows = fresh.copy()
    rows[kept] = trained[origins[kept]]
    return rows, int(kept.sum())


def reachable_rows(
    trained: np.ndarray, old: Vocab, fresh: np.ndarray, new: Vocab, *, near_unk: bool, codes: Collection[str]
) -> np.ndarray:
    """Returns `fresh` with the rows of new tokens put where the layers can learn to read and write them.

    Training hardly moves a row of T5, whose values are 50,000 times its step size, and LoRA moves none. So a new row
    must start near a trained one, and apart from the other new ones. A language's code starts among the other `codes`.
    Any other token starts near the mean, or `near_unk` if the model has learned to write <unk> in its place. A letter
    leans towards its relative, as Ö does towards ö, which the model favours in the same places.
    """
    if trained.ndim == 1:  # a bias
        return np.full_like(fresh, trained.mean())
    old_ids = {entry: number for number, entry in enumerate(old.entries)}
    mean, spread = trained.mean(axis=0), trained[:: len(trained) // _SPREAD_ROWS + 1].std(axis=0)
    characters = trained[[number for entry, number in old_ids.items() if len(entry) == 1]]
    usual_character = characters.mean(axis=0) if len(characters) else mean
    languages = trained[[number for entry, number in old_ids.items() if entry in codes]]
    rows = fresh * (_DISTANCE * spread / fresh[:_SPREAD_ROWS].std())
    for row, token in zip(rows, new.entries, strict=True):
        if token in old_ids:
            continue
        if token in codes and len(languages):
            row += languages.mean(axis=0)
            continue
        row += trained[old.special.unk] if near_unk else mean
        if relatives := [old_ids[each] for each in _relatives(token) if each in old_ids]:
            row += _DISTANCE * (trained[relatives[0]] - usual_character)
    return rows


def _relatives(token: str) -> list[str]:
    """Returns a character in the other case, and without its accents. The nearest relative comes first."""
    base = unicodedata.normalize("NFD", token)[:1]
    return [token.swapcase(), base, base.swapcase()] if len(token) == 1 else []
