"""A whole model: embeddings, encoder, decoder and output layer, as MXNet graphs."""

import threading
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.data_io.pairs import Pairs, Sentences
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.interfaces import DECODERS, ENCODERS
from sockeye_lite.model.parameters import Parameter, Scope
from sockeye_lite.model.shortlist import Shortlist
from sockeye_lite.ops import Operators, Packing, Rows

# A graph's inputs by name: arrays, and a `Packing` for each `Rows`.
Feed = dict[str, Any]


class Network:
    """Building one declares its parameters and needs no MXNet. Only its graphs do."""

    def __init__(self, config: ModelConfig, ops: Operators | None = None) -> None:
        self.config = config
        self.ops = ops or Operators()
        self.parameters: dict[str, Parameter] = {}
        self.building = threading.Lock()  # held while a graph is built, since all graphs share the parameters' symbols
        scope = Scope(self.ops, self.parameters)
        data, options, widths = config.data, config.options, config.word_widths

        tables = scope / "embedding"
        self.target_table = (tables / "target").table("weight", data.target_vocab_size, widths[1])
        self.source_table = (
            self.target_table
            if options.ties_embeddings
            else (tables / "source").table("weight", data.source_vocab_size, widths[0])
        )
        self.factor_tables = [
            (tables / "factors" / number).table("weight", *shape)
            for number, shape in enumerate(zip(data.factor_vocab_sizes, config.factor_widths, strict=True))
        ]
        self.encoder = ENCODERS[options.encoder](scope / "encoder", config.side(0))
        self.decoder = DECODERS[options.decoder](scope / "decoder", config.side(1), self.encoder.width)
        if options.ties_output and widths[1] != self.decoder.width:
            raise InputError(
                f"Tying the output layer needs a target --num-embed of the decoder's width, {self.decoder.width}, "
                f"not {widths[1]}."
            )
        self.output_table = (
            self.target_table
            if options.ties_output
            else (scope / "output").table("weight", data.target_vocab_size, self.decoder.width)
        )
        self.output_bias = (scope / "output").vector("bias", data.target_vocab_size)

    def encode(self, source: Rows) -> Symbol:
        """The memory (S, encoder width) for the inputs of `source_feed`."""
        tables = [self.source_table, *self.factor_tables]
        parts = [_look_up(table, mx.sym.var(f"source_ids.{number}")) for number, table in enumerate(tables)]
        join = mx.sym.concat if self.config.options.source_factors_combine == "concat" else mx.sym.add_n
        embedded = join(*parts) if self.factor_tables else parts[0]
        return self.encoder(self.ops.dropout(embedded, source.dropout(self.config.options.embed_dropout[0])), source)

    def embed_target(self, ids: Symbol, target: Rows) -> Symbol:
        return self.ops.dropout(_look_up(self.target_table, ids), target.dropout(self.config.options.embed_dropout[1]))

    def logits(self, hidden: Symbol) -> Symbol:
        """(T, decoder width) to (T, V)."""
        return self.ops.linear(hidden, self.output_table.symbol, self.output_bias.symbol, self.output_bias.size)

    def best_tokens(self, hidden: Symbol, count: int) -> list[Symbol]:
        """The best log-probabilities (T, count), their ids, and the log-probability of </s> (T, 1)."""
        weight, bias = self.output_table.symbol, self.output_bias.symbol
        return list(self.ops.output_top_k(hidden, weight, bias, self.output_bias.size, count, C.EOS_ID))

    def loss(
        self, *, training: bool, smoothing: float, longest: tuple[int | None, int | None], shortlisted: int = 0
    ) -> Symbol:
        """The outputs of `Operators.output_loss` for the inputs of `pairs_feed`, with a shortlist of that size."""
        source = Rows("source", training=training, longest=longest[0])
        target = Rows("target", training=training, longest=longest[1])
        hidden = self.decoder(
            self.embed_target(mx.sym.var("previous_ids"), target), target, self.encode(source), source
        )
        weight, bias, words = self.output_table.symbol, self.output_bias.symbol, shortlisted or self.output_bias.size
        if shortlisted:
            chosen = mx.sym.var("shortlist")
            weight, bias = _look_up(self.output_table, chosen), mx.sym.take(bias, chosen) + mx.sym.var("log_weights")
        return mx.sym.Group(
            self.ops.output_loss(hidden, weight, bias, mx.sym.var("labels"), words, smoothing, training)
        )

    def unrolled_lengths(self, feed: Feed) -> tuple[int | None, int | None]:
        """The longest source and target of a feed, for each side whose graph depends on it."""
        return (
            feed["source"].longest if self.encoder.unrolled else None,
            feed["target"].longest if self.decoder.unrolled and "target" in feed else None,
        )

    def source_feed(self, source: Sentences, *, seed: int = 0, first_row: int = 0) -> Feed:
        with_eos = self.config.data.source_with_eos
        marked = np.full(len(source), True) if with_eos else source.lengths == 0  # attention needs at least one row
        ids = np.insert(source.ids, (source.starts + source.lengths)[marked], C.EOS_ID, axis=0)
        packing = Packing(source.lengths + marked, seed=derive_seed(seed, "source"), first_row=first_row)
        return {"source": packing, **{f"source_ids.{number}": column for number, column in enumerate(ids.T)}}

    def pairs_feed(
        self,
        batch: Pairs,
        numbers: np.ndarray,
        *,
        seed: int = 0,
        shown: Pairs | None = None,
        shortlist: Shortlist | None = None,
    ) -> Feed:
        """The inputs for some of a batch's pairs. The model reads `shown`, a noisy copy, and predicts `batch`."""
        inputs, target, first = (shown or batch).take(numbers), batch.target.take(numbers), int(numbers[0])
        source_row = batch.source.starts[first] + first * self.config.data.source_with_eos
        feed = {
            **self.source_feed(inputs.source, seed=seed, first_row=source_row),
            "target": Packing(target.lengths + 1, seed=seed, first_row=batch.target.starts[first] + first),
            "previous_ids": np.insert(inputs.target.ids[:, 0], target.starts, C.BOS_ID),
            "labels": np.insert(target.ids[:, 0], target.starts + target.lengths, C.EOS_ID),
        }
        if shortlist:
            feed.update(
                labels=shortlist.places(feed["labels"]), shortlist=shortlist.words, log_weights=shortlist.log_weights
            )
        return feed


def _look_up(table: Parameter, ids: Symbol) -> Symbol:
    return mx.sym.Embedding(ids, table.symbol, input_dim=table.shape[0], output_dim=table.shape[1])
