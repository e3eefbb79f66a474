"""Turns sentences into the input arrays of a network's graphs."""

import numpy as np

from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.data_io.alignments import linked_tokens
from sockeye_lite.data_io.batching import Pairs
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.heads import Feed, SampledVocab, TargetFrame
from sockeye_lite.model.network import head_type
from sockeye_lite.ops import Packing
from sockeye_lite.ops.lattice import Cells
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer import Frame
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import DEFAULT_SPECIAL_IDS


class Collator:
    """Adds the special tokens that a model expects around sentences. It pads nothing."""

    def __init__(self, config: ModelConfig, tokenizers: TokenizerSet | None) -> None:
        """Without `tokenizers`, the special ids are those of the vocabularies that we build."""
        default = [DEFAULT_SPECIAL_IDS] * (2 + len(config.data.factor_vocab_sizes))
        source, self.target_special, *factors = [each.special for each in tokenizers.columns] if tokenizers else default
        source_frame, target_frame = tokenizers.frames() if tokenizers else (Frame(), Frame())
        if target_frame.after:  # mBART's decoder starts from the language code that ends its labels
            self.target_special = self.target_special._replace(bos=target_frame.after[-1])
        ending = (self.target_special.eos, *target_frame.after)
        self._source_frame = source_frame
        self._target_frame = TargetFrame(self.target_special.bos, target_frame.before, ending)
        self._source_eos = np.array([each.eos for each in (source, *factors)], np.int32)
        self._source_unk = np.array([each.unk for each in (source, *factors)], np.int32)
        self._source_with_eos = config.data.source_with_eos
        self._is_feature = np.isin(
            np.arange(config.data.source_vocab_size), tokenizers.source.feature_ids if tokenizers else ()
        )
        self._has_features = self._is_feature.any()
        self._guided, self._longest = config.options.guided, config.data.max_seq_len
        self.head_inputs = head_type(config).inputs_type(config, tokenizers)

    @property
    def added_labels(self) -> list[int]:
        """The labels that each target has beside its text: </s>, and any start token or language code."""
        return [*self._target_frame.before, *self._target_frame.ending]

    def label_count(self, pairs: Pairs) -> int:
        """Returns the number of tokens that the model predicts for these pairs."""
        return len(pairs.target.ids) + len(pairs) * len(self.added_labels)

    def source(self, source: Sentences, *, seed: int = 0, first_row: int = 0) -> Feed:
        """Returns the encoder's inputs. `seed` and `first_row` determine the dropout masks."""
        with_eos = (source.lengths == 0) | self._source_with_eos  # attention needs at least one row
        ids = np.insert(source.ids, (source.starts + source.lengths)[with_eos], self._source_eos, axis=0)
        lengths, frame = source.lengths + with_eos, self._source_frame
        if frame.size:
            ids = Sentences(ids, lengths).framed(frame.before, frame.after)[:, None]
        features = None
        if self._has_features:
            features = np.bincount(source.row_sentences[self._is_feature[source.ids[:, 0]]], minlength=len(source))
        packing = Packing(
            lengths + frame.size, features=features, seed=derive_seed(seed, "source"), first_row=first_row
        )
        feed: Feed = {"source": packing, **{f"source_ids.{number}": column for number, column in enumerate(ids.T)}}
        return feed | self.head_inputs.for_source(source, ids[:, 0], packing, len(frame.before))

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
        inputs, first = (noised or batch).take(numbers), int(numbers[0])
        target = batch.target.take(numbers) if noised else inputs.target
        source_row = batch.source.starts[first] + first * (self._source_with_eos + self._source_frame.size)
        labels, added = self._target_frame.labels(target), len(self.added_labels)
        feed = {
            **self.source(inputs.source, seed=seed, first_row=source_row),
            "target": Packing(target.lengths + added, seed=seed, first_row=batch.target.starts[first] + first * added),
            "previous_ids": self._target_frame.previous_ids(inputs.target),
            "labels": labels,
        }
        feed["cells"] = Cells(feed["source"], feed["target"])
        feed |= self.head_inputs.for_target(
            self._target_frame,
            target,
            inputs.target,
            lambda: self.source(batch.source.take(numbers)) if noised else feed,
        )
        if self._guided:
            feed["links"] = self._links(target, feed["source"], feed["target"])
        if sampled:
            feed.update(labels=sampled.index_of(labels), sampled_ids=sampled.ids, log_weights=sampled.log_weights)
        return feed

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

    def word_dropout(self, batch: Pairs, rates: tuple[float, float], random: np.random.Generator) -> Pairs:
        """Returns a copy in which about these shares of the source and target tokens, with their factors, are <unk>."""

        def dropped(side: Sentences, rate: float, unk: np.ndarray | np.int32) -> Sentences:
            return Sentences(np.where(random.random((len(side.ids), 1)) < rate, unk, side.ids), side.lengths)

        source = dropped(batch.source, rates[0], self._source_unk)
        if self._has_features:  # nothing could make up for a lost one
            np.copyto(source.ids, batch.source.ids, where=self._is_feature[batch.source.ids[:, :1]])
        return Pairs(source, dropped(batch.target, rates[1], np.int32(self.target_special.unk)))

    def concatenated(self, batch: Pairs, rate: float, random: np.random.Generator) -> Pairs:
        """Appends about this share of the pairs to the one before, as far as the lengths allow.

        A </s> stays between the sources, so a task such as reversing keeps one right answer for each input.
        """
        if self._guided:  # its links count from the start of a source
            return batch
        sizes, firsts = np.column_stack([batch.source.lengths + 1, batch.target.lengths]), []
        total = np.array(self._longest)
        for number, is_wanted in enumerate(random.random(len(batch)) < rate):
            total += sizes[number]
            if not (is_wanted and (total <= self._longest).all()):
                firsts.append(number)
                total[:] = sizes[number]
        source_lengths, target_lengths = np.add.reduceat(sizes, firsts, dtype=np.int32).T
        source, count = batch.source, len(batch.source.ids)
        rows = np.insert(np.arange(count), np.delete(source.starts, firsts), count)
        with_eos = Sentences.join([source, Sentences(self._source_eos[None], np.ones(1, np.int32))])
        return Pairs(with_eos.regrouped(rows, source_lengths - 1), batch.target.regrouped(slice(None), target_lengths))
