"""An imported family's graphs, with the inputs and outputs that optimum and transformers.js expect.

They take padded batches, whose cells are the rows of our layers. Only attention has to know of that.
Shapes: B sentences, S the source's cells, L the target's new ones, K the keys, D the width of all heads.
"""

import functools
import itertools
from typing import Any

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.formats.huggingface.writer import NEVER
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.network import Network
from sockeye_lite.model.transformer_options import StackSpec
from sockeye_lite.ops import Operators, Rows
from sockeye_lite.ops.reference import MASKED
from sockeye_lite.tools.onnx.graph import BOOL, INT64, Graph, Value, WeightFile
from sockeye_lite.tools.onnx.networks import Sentence, add_model

_SOURCE, _TARGET = ["batch_size", "encoder_sequence_length"], ["batch_size", "decoder_sequence_length"]


def build_encoder(model: ModelBundle, origins: np.ndarray, weights: WeightFile) -> Graph:
    """`origins` has our id for each of transformers', or -1."""
    graph = Graph()
    ids, mask = (graph.input(name, _SOURCE, INT64) for name in ("input_ids", "attention_mask"))
    cells = _Cells(ids, ids.size(1) * 0)
    network = Network(model.config, _PaddedOperators(graph, _spec(model, 0), cells, mask, {}))
    inputs = {"source": cells, "source_ids.0": _our_ids(ids, origins, model.tokenizers.source.special.unk)}
    (states,) = add_model(graph, network.encode(Rows("source")), inputs, model, weights)
    graph.output("last_hidden_state", _shaped(states, ids.op("Shape"), [-1]), [*_SOURCE, network.encoder.width])
    return graph


def build_decoder(model: ModelBundle, origins: np.ndarray, weights: WeightFile) -> Graph:
    """It extends both caches, which are empty at first. So unlike optimum's own, it needs no second branch."""
    graph, options, width = Graph(), model.config.options, _spec(model, 0).width
    mask, ids = graph.input("encoder_attention_mask", _SOURCE, INT64), graph.input("input_ids", _TARGET, INT64)
    states, spec = graph.input("encoder_hidden_states", [*_SOURCE, width]), _spec(model, 1)
    past = {
        f"{layer}.{side}.{part}": graph.input(
            f"past_key_values.{layer}.{side}.{part}",
            ["batch_size", spec.heads, f"past_{side}_sequence_length", spec.head_size],
        )
        for layer in range(options.num_layers[1])
        for side, part in itertools.product(("decoder", "encoder"), ("key", "value"))
    }
    graph.input("use_cache_branch", [1], BOOL)

    cells = _Cells(ids, past["0.decoder.key"].size(2))
    operators = _PaddedOperators(graph, spec, cells, mask, past)
    network, target = Network(model.config, operators), Rows("target")
    embedded = network.embed_target(mx.sym.var("ids"), target)
    hidden = network.decoder(embedded, target, mx.sym.var("memory"), Rows("source"))
    uncached = states.op("Slice", _length(past["0.encoder.key"], 2), _length(states, 1), [1])
    start = model.tokenizers.target.special.bos  # Marian's <pad>, which we lack, is its start
    inputs = {"target": cells, "ids": _our_ids(ids, origins, start), "memory": uncached.op("Flatten", axis=2)}
    (logits,) = add_model(graph, network.head(hidden).values(), inputs, model, weights)
    if not np.array_equal(origins, np.arange(model.config.data.target_vocab_size)):
        logits = logits.op("Pad", [0, 0, 0, 1], NEVER).op("Gather", origins.tolist(), axis=1)
    graph.output("logits", _shaped(logits, ids.op("Shape"), [-1]), [*_TARGET, len(origins)])
    for name in past:
        graph.output(f"present.{name}", operators.present[name], ["batch_size", spec.heads, None, spec.head_size])
    return graph


class _Cells(Sentence):
    """The rows of `ids` (B, L), which follow so many `cached` positions."""

    def __init__(self, ids: Value, cached: Value) -> None:
        super().__init__(cached + ids.size(1), cached * 0)
        self.batch, self.places = _length(ids, 0), ids.size(1).arange() + cached
        self.positions = (ids * 0 + self.places).op("Reshape", [-1])


class _PaddedOperators(Operators):
    """The reference operators. Each attention leaves a node, which the graph replaces."""

    def __init__(self, graph: Graph, spec: StackSpec, cells: _Cells, mask: Value, past: dict[str, Value]) -> None:
        """`mask` (B, S) is 0 for the source's padding. A decoder has `past` keys and values, (B, heads, K, size)."""
        self._graph, self._spec, self._cells, self._past = graph, spec, cells, past
        self._padding = ((mask - 1) * -MASKED).op("Unsqueeze", [1, 2])
        self._layer = -1
        self.present: dict[str, Value] = {}

    def self_attention(
        self, x: Symbol, rows: Rows, heads: int, scale: float, *, position_bias: Symbol | None = None, **_: Any
    ) -> Symbol:
        self._layer += 1
        return self._node(self._self_attention, scale, x, *([] if position_bias is None else [position_bias]))

    def cross_attention(
        self, x: Symbol, rows: Rows, memory: Symbol, memory_rows: Rows, heads: int, scale: float, **_: Any
    ) -> Symbol:
        return self._node(self._cross_attention, scale, x, memory)

    def _node(self, build: Any, scale: float, *inputs: Symbol) -> Symbol:
        name = f"attention.{len(self._graph.replaced)}"
        self._graph.replaced[name] = functools.partial(build, self._layer, scale)
        return mx.sym.add_n(*inputs, name=name)

    def _self_attention(self, layer: int, scale: float, x: Value, table: Value | None = None, **_: Any) -> Value:
        (queries, *keys_values), bias, cells = self._heads(x, 3), self._padding, self._cells
        distances = cells.places.expand_dims(1) - cells.ramp
        if self._past:
            keys_values, bias = self._extended(f"{layer}.decoder", keys_values), distances.op("Min", 0) * -MASKED
        if table:
            bias += table.take(distances + cells.ends).op("Transpose", perm=[2, 0, 1])
        return _attend(queries * scale, keys_values, bias)

    def _cross_attention(self, layer: int, scale: float, x: Value, memory: Value, **_: Any) -> Value:
        keys_values = self._extended(f"{layer}.encoder", self._heads(memory, 2))
        return _attend(self._heads(x, 1)[0] * scale, keys_values, self._padding)

    def _heads(self, x: Value, parts: int) -> list[Value]:
        """Splits x (B x cells, parts x D) into `parts` of (B, heads, cells, size)."""
        batch, spec = self._cells.batch, self._spec
        padded = _shaped(x, batch, _length(x, 0) / batch, [parts * spec.heads, spec.head_size])
        return self._graph.ops(parts, "Split", padded.op("Transpose", perm=[0, 2, 1, 3]), axis=1)

    def _extended(self, cache: str, keys_values: list[Value]) -> list[Value]:
        names = f"{cache}.key", f"{cache}.value"
        for name, new in zip(names, keys_values, strict=True):
            self.present[name] = self._past[name].op("Concat", new, axis=2)
        return [self.present[name] for name in names]


def _attend(queries: Value, keys_values: list[Value], bias: Value) -> Value:
    keys, values = keys_values
    weights = (queries.op("MatMul", keys.op("Transpose", perm=[0, 1, 3, 2])) + bias).op("Softmax", axis=-1)
    return weights.op("MatMul", values).op("Transpose", perm=[0, 2, 1, 3]).op("Flatten", axis=2)


def _spec(model: ModelBundle, side: int) -> StackSpec:
    return StackSpec.of(model.config.side(side).options, side, model.config.side(side).embedding_width)


def _our_ids(ids: Value, origins: np.ndarray, otherwise: int) -> Value:
    table = np.where(origins < 0, otherwise, origins).astype(np.float32)
    return ids.graph.constant(table).take(ids.op("Reshape", [-1]))


def _length(x: Value, axis: int) -> Value:
    return x.op("Shape", start=axis, end=axis + 1)


def _shaped(x: Value, *lengths: Value | list[int]) -> Value:
    return x.op("Reshape", x.graph.op("Concat", *lengths, axis=0), allowzero=1)
