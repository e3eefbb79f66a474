"""Turns sentences into the input arrays of a network's graphs."""

from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.data_io.alignments import linked_tokens
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.copying import CopyIds
from sockeye_lite.model.heads import SampledVocab
from sockeye_lite.ops import Packing
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import Frame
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
        source_frame, target_frame = tokenizers.frames() if tokenizers else (Frame(), Frame())
        if target_frame.after:  # mBART's decoder starts from the language code that ends its labels
            self.target_special = self.target_special._replace(bos=target_frame.after[-1])
        self._source_frame, self._target_frame = source_frame, target_frame
        self._source_eos = np.array([each.eos for each in (source, *factors)], np.int32)
        self._source_unk = np.array([each.unk for each in (source, *factors)], np.int32)
        self._source_with_eos = config.data.source_with_eos
        self._guided = config.options.guided
        if config.options.copy and not tokenizers:
            raise InputError("--copy needs an iterator that knows its vocabularies.")
        copies = config.options.copy and tokenizers
        self._copy_ids = CopyIds(copies.source_vocab, copies.target_vocab) if copies else None

    @property
    def added_labels(self) -> list[int]:
        """The labels that each target has beside its text: </s>, and any start token or language code."""
        return [*self._target_frame.before, self.target_special.eos, *self._target_frame.after]

    def label_count(self, pairs: Pairs) -> int:
        """Returns the number of tokens that the model predicts for these pairs."""
        return len(pairs.target.ids) + len(pairs) * len(self.added_labels)

    def source(self, source: Sentences, *, seed: int = 0, first_row: int = 0) -> Feed:
        """Returns the encoder's inputs. `seed` and `first_row` determine the dropout masks."""
        with_eos = (source.lengths == 0) | self._source_with_eos  # attention needs at least one row
        ids = np.insert(source.ids, (source.starts + source.lengths)[with_eos], self._source_eos, axis=0)
        lengths, frame = source.lengths + with_eos, self._source_frame
        if frame.size:
            ids = _framed(Sentences(ids, lengths), frame.before, frame.after)[:, None]
        packing = Packing(lengths + frame.size, seed=derive_seed(seed, "source"), first_row=first_row)
        feed: Feed = {"source": packing, **{f"source_ids.{number}": column for number, column in enumerate(ids.T)}}
        if self._copy_ids:
            feed["copyable"] = self._copy_ids.offered(source, ids[:, 0], packing, len(frame.before))
        return feed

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
        source_row = batch.source.starts[first] + first * (self._source_with_eos + self._source_frame.size)
        labels, added = self._labels(target), len(self.added_labels)
        feed = {
            **self.source(inputs.source, seed=seed, first_row=source_row),
            "target": Packing(target.lengths + added, seed=seed, first_row=batch.target.starts[first] + first * added),
            "previous_ids": self._previous_ids(inputs.target),
            "labels": labels,
        }
        if self._copy_ids:
            feed |= self._copy_inputs(batch.source.take(numbers), target, inputs.target, feed["target"].sentences)
        if self._guided:
            feed["links"] = self._links(target, feed["source"], feed["target"])
        if sampled:
            feed.update(labels=sampled.index_of(labels), sampled_ids=sampled.ids, log_weights=sampled.log_weights)
        return feed

    def _labels(self, target: Sentences) -> np.ndarray:
        return _framed(target, self._target_frame.before, (self.target_special.eos, *self._target_frame.after))

    def _previous_ids(self, target: Sentences) -> np.ndarray:
        ending = (self.target_special.eos, *self._target_frame.after)
        return _framed(target, (self.target_special.bos, *self._target_frame.before), ending[:-1])

    def _links(self, target: Sentences, source_rows: Packing, target_rows: Packing) -> np.ndarray:
        """Returns the attention (labels, longest source) that the alignments ask for. A row without any is zero."""
        wanted = np.zeros((target_rows.lengths.sum(), source_rows.longest), np.float32)
        if target.links is not None:
            rows, places = linked_tokens(target.links)
            sentences, places = target.row_sentences[rows], places + len(self._source_frame.before)
            rows = rows + sentences * len(self.added_labels) + len(self._target_frame.before)
            exists = places < source_rows.lengths[sentences]  # some models have no </s> after the source
            wanted[rows[exists], places[exists]] = 1
        return np.asarray(wanted / np.maximum(wanted.sum(axis=1, keepdims=True), 1))

    def _copy_inputs(self, source: Sentences, target: Sentences, noised: Sentences, sentences: np.ndarray) -> Feed:
        """Returns where in the source each label and each previous token stand, and which labels can be generated."""
        copyable = self.source(source)["copyable"]
        extended = copyable.extend(target, self.target_special.unk)
        labels = self._labels(extended)
        read = Sentences(np.where(noised.ids == target.ids, extended.ids, noised.ids), target.lengths)
        return {
            "copy_places": copyable.places(sentences, labels),
            "copy_previous": copyable.shares(sentences, self._previous_ids(read)),
            "copy_generable": (labels == self._labels(target)).astype(np.float32)[:, None],
        }

    def word_dropout(self, batch: Pairs, rates: tuple[float, float], random: np.random.Generator) -> Pairs:
        """Returns a copy in which about these shares of the source and target tokens, with their factors, are <unk>."""

        def dropped(side: Sentences, rate: float, unk: np.ndarray | np.int32) -> Sentences:
            return Sentences(np.where(random.random((len(side.ids), 1)) < rate, unk, side.ids), side.lengths)

        source = dropped(batch.source, rates[0], self._source_unk)
        return Pairs(source, dropped(batch.target, rates[1], np.int32(self.target_special.unk)))


def _framed(sentences: Sentences, before: tuple[int, ...], after: tuple[int, ...]) -> np.ndarray:
    """Returns the ids of all sentences end to end, each with `before` and `after` around it."""
    bounds = np.stack([sentences.starts, sentences.starts + sentences.lengths], axis=1)
    places = bounds.repeat([len(before), len(after)], axis=1).ravel()
    return np.insert(sentences.ids[:, 0], places, np.tile(before + after, len(sentences)))
