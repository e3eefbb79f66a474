"""Turns sentences into the input arrays of a network's graphs."""

from typing import Any

import numpy as np

from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.sampled_softmax import SampledVocab
from sockeye_lite.ops import Packing
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import DEFAULT_SPECIAL_IDS

# A graph's inputs by name: arrays, and a `Packing` for each `Rows`.
Feed = dict[str, Any]


class Collator:
    """Adds the special tokens that a model expects around sentences. It pads nothing."""

    def __init__(self, config: ModelConfig, tokenizers: TokenizerSet | None) -> None:
        """Without `tokenizers`, the special ids are those of the vocabularies that we build."""
        default = [DEFAULT_SPECIAL_IDS] * (2 + len(config.data.factor_vocab_sizes))
        source, self.target_special, *factors = [each.special for each in tokenizers.columns] if tokenizers else default
        self._source_eos = np.array([each.eos for each in (source, *factors)], np.int32)
        self._source_unk = np.array([each.unk for each in (source, *factors)], np.int32)
        self._source_with_eos = config.data.source_with_eos

    def source(self, source: Sentences, *, seed: int = 0, first_row: int = 0) -> Feed:
        """Returns the encoder's inputs. `seed` and `first_row` determine the dropout masks."""
        with_eos = (source.lengths == 0) | self._source_with_eos  # attention needs at least one row
        ids = np.insert(source.ids, (source.starts + source.lengths)[with_eos], self._source_eos, axis=0)
        packing = Packing(source.lengths + with_eos, seed=derive_seed(seed, "source"), first_row=first_row)
        return {"source": packing, **{f"source_ids.{number}": column for number, column in enumerate(ids.T)}}

    def pairs(
        self,
        batch: Pairs,
        numbers: np.ndarray,
        *,
        seed: int = 0,
        noised: Pairs | None = None,
        sampled: SampledVocab | None = None,
    ) -> Feed:
        """Returns the inputs and labels for the pairs with these `numbers`, for teacher forcing.

        The model reads `noised`, a copy of the batch after word dropout, and predicts `batch`.
        """
        inputs, target, first = (noised or batch).take(numbers), batch.target.take(numbers), int(numbers[0])
        source_row = batch.source.starts[first] + first * self._source_with_eos
        labels = np.insert(target.ids[:, 0], target.starts + target.lengths, self.target_special.eos)
        feed = {
            **self.source(inputs.source, seed=seed, first_row=source_row),
            "target": Packing(target.lengths + 1, seed=seed, first_row=batch.target.starts[first] + first),
            "previous_ids": np.insert(inputs.target.ids[:, 0], target.starts, self.target_special.bos),
            "labels": labels,
        }
        if sampled:
            feed.update(labels=sampled.index_of(labels), sampled_ids=sampled.ids, log_weights=sampled.log_weights)
        return feed

    def word_dropout(self, batch: Pairs, rates: tuple[float, float], random: np.random.Generator) -> Pairs:
        """Returns a copy in which about these shares of the source and target tokens, with their factors, are <unk>."""

        def dropped(side: Sentences, rate: float, unk: np.ndarray | np.int32) -> Sentences:
            return Sentences(np.where(random.random((len(side.ids), 1)) < rate, unk, side.ids), side.lengths)

        source = dropped(batch.source, rates[0], self._source_unk)
        return Pairs(source, dropped(batch.target, rates[1], np.int32(self.target_special.unk)))
