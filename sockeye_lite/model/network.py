"""A whole network: embeddings, encoder, decoder and output head, as MXNet graphs."""

import threading
from collections.abc import Container

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.copying import CopyHead
from sockeye_lite.model.heads import Feed, HeadStep, OutputHead, Prediction
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Step
from sockeye_lite.model.parameters import Parameter, Scope
from sockeye_lite.model.probes import require_settable
from sockeye_lite.model.sparse_gradient import rows_input
from sockeye_lite.model.transducer import TransducerHead
from sockeye_lite.ops import Operators, Rows


def head_type(config: ModelConfig) -> type[OutputHead]:
    return TransducerHead if config.options.transducer else CopyHead if config.options.copy else OutputHead


class Network:
    """Declares the parameters of a config, which needs no MXNet, and builds graphs from them."""

    def __init__(self, config: ModelConfig, ops: Operators | None = None, frozen: Container[str] = ()) -> None:
        """The graphs compute no gradient for the parameters whose names are in `frozen`."""
        self.config = config
        self.ops = ops or Operators()
        self.parameters: dict[str, Parameter] = {}
        self.building = threading.Lock()  # held while a graph is built, since all graphs share the parameters' symbols
        scope = Scope(
            self.ops, self.parameters, adapters=config.adapters, frozen=frozen, unit_settings=config.unit_settings
        )
        self.probes = scope.probes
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
        tied_to = self.target_table if options.ties_output else None
        self.head = head_type(config)(scope, config, (self.encoder.width, self.decoder.width), tied_to)
        require_settable(config.unit_settings, self.probes)
        by_token = (self.source_table, self.target_table, *self.factor_tables, self.head.weight)
        # The names of the tables whose gradients a `SparseGradient` completes.
        self.sparse_tables = {each.name for each in by_token if self.ops.updates and not each.frozen}
        self.sparse_tables -= {self.head.weight.name} if self.head.has_own_output_layer else set()

    def look_up(self, table: Parameter, ids: Symbol, rows: Rows) -> Symbol:
        """Returns the rows (N, width) of a table of tokens for the graph input `ids` (N,)."""
        return rows_input(table, ids) if rows.training and table.name in self.sparse_tables else table.look_up(ids)

    def encode(self, source: Rows) -> Symbol:
        """Returns the encoder's output (source rows, encoder width) for the inputs of `Collator.source`."""
        tables = [self.source_table, *self.factor_tables]
        parts = [self.look_up(each, mx.sym.var(f"source_ids.{number}"), source) for number, each in enumerate(tables)]
        join = mx.sym.concat if self.config.options.source_factors_combine == "concat" else mx.sym.add_n
        embedded = join(*parts) if self.factor_tables else parts[0]
        return self.encoder(self.ops.dropout(embedded, source.dropout(self.config.options.embed_dropout[0])), source)

    def embed_target(self, ids: Symbol, target: Rows) -> Symbol:
        """Returns the decoder's input: (target rows,) to (target rows, embedding width)."""
        embedded, options = self.look_up(self.target_table, ids, target), self.config.options
        if options.zero_start_id is not None:
            is_token = mx.sym.cast(ids, "float32") != options.zero_start_id
            embedded = mx.sym.broadcast_mul(embedded, mx.sym.BlockGrad(mx.sym.expand_dims(is_token, 1)))
        return self.ops.dropout(embedded, target.dropout(options.embed_dropout[1]))

    def decode(self, target: Rows, source: Rows) -> Prediction:
        """Runs the whole network with teacher forcing, on the inputs of `Collator.pairs`."""
        embedded, memory = self.embed_target(mx.sym.var("previous_ids"), target), self.encode(source)
        return self.head.predict(self.decoder, embedded, target, memory, source)

    def start(self, source: Rows) -> tuple[list[Symbol], ...]:
        """Begins a search. Returns the decoder's constants and first state, and then the head's."""
        memory = self.encode(source)
        return *self.decoder.start(memory, source), *self.head.start(memory, source)

    def step(self, step: Step, *groups: list[Symbol]) -> HeadStep:
        """Decodes the token after the graph input `last_ids`. `groups` are those of `start`, with the latest state."""
        constants, state, head_constants, head_state = groups
        embedded = self.embed_target(mx.sym.var("last_ids"), step.hypotheses)
        return self.head.step(
            lambda read: self.decoder.step(read, constants, state, step), embedded, head_constants, head_state, step
        )

    def unrolled_lengths(self, feed: Feed) -> tuple[int | None, int | None]:
        """Returns the longest source and target of a feed, or None for a side whose graph does not depend on it."""
        unrolls_target = self.decoder.unrolled or (self.config.options.transducer and self.ops.unrolls_recurrence)
        return (
            feed["source"].longest if self.encoder.unrolled else None,
            feed["target"].longest if unrolls_target and "target" in feed else None,
        )
