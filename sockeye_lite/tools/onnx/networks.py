"""The two graphs of a model or an ensemble: the start of one sentence's search, and a step of it.

Shapes: L the source's tokens, H hypotheses, V the vocabulary with the tokens that this source adds by copying.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.interfaces import Step
from sockeye_lite.model.network import Network
from sockeye_lite.ops import Operators, Rows
from sockeye_lite.ops.reference import GATES
from sockeye_lite.ops.rows import SINUSOID_BASE, relative_buckets, wavelengths
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tools.onnx.graph import INT64, Graph, Value, WeightFile

Inputs = Mapping[str, Any]  # like a `Feed`, with values of a graph in place of arrays


def build_graphs(model: ModelBundle, search: SearchOptions, weights: WeightFile) -> tuple[Graph, Graph]:
    """Returns the encoder and the decoder. docs/deploying.md lists their inputs and outputs."""
    members = [_Member(each, number, weights) for number, each in enumerate(model.members)]
    encoder, decoder = Graph(), Graph()
    ids = encoder.input("source_ids", ["source", 1 + len(model.tokenizers.factors)], INT64)
    features, copy_ids = encoder.input("features", [], INT64), encoder.input("copy_ids", ["source"], INT64)
    unk, known = model.tokenizers.target.special.unk, len(model.tokenizers.target_vocab)
    columns = encoder.ops(1 + len(model.tokenizers.factors), "Split", ids, axis=1)
    start = {
        "source": Sentence(ids.size(), features),
        "edit_copyable": copy_ids.op("Equal", unk).op("Not").cast().expand_dims(1),
        **{f"source_ids.{number}": each.op("Squeeze", [1]) for number, each in enumerate(columns)},
    }
    for member in members:
        member.start(encoder, start)
    encoder.output("constant.features", features, [])
    encoder.output("constant.copy_ids", copy_ids, ["source"])

    last_ids, parents = (decoder.input(name, ["hypotheses"], INT64) for name in ("last_ids", "parents"))
    position, features = decoder.input("position", [], INT64), decoder.input("constant.features", [])
    copy_ids = decoder.input("constant.copy_ids", ["source"])
    is_known, places = last_ids.op("Less", known), last_ids.expand_dims(1).op("Equal", copy_ids).cast()
    source, hypotheses = Sentence(copy_ids.size(), features), Sentence(last_ids.size(), features * 0, position)
    step = {
        **{"source": source, "hypotheses": hypotheses, "cells": _Cells(source, hypotheses), "parents": parents},
        "position": position.expand_dims(0),
        "last_ids": is_known.op("Where", last_ids, unk),
        "copy_generable": is_known.cast().expand_dims(1),
        "copy_previous": places / places.op("ReduceSum", [1]).op("Max", 1),
    }
    logits = [_with_copies(copy_ids, known, *member.step(decoder, step)) for member in members]
    decoder.output("logits", _mixture(logits, search), ["hypotheses", "vocabulary"])
    return encoder, decoder


def _with_copies(copy_ids: Value, known: int, generated: Value, copied: Value | None = None) -> Value:
    """Returns logits (H, V) from those of generating a token, and those (H, L) of copying from each place."""
    if not copied:
        return generated
    graph, largest = generated.graph, generated.op("Concat", copied, axis=1).op("ReduceMax", axes=[1])
    added = (copy_ids.op("ReduceMax") + (1 - known)).op("Max", 0).cast(INT64)
    weights = (generated - largest).op("Exp").op("Pad", graph.op("Concat", [0, 0, 0], added, axis=0))
    columns = copy_ids.cast(INT64).op("Expand", copied.op("Shape"))
    weights = weights.op("ScatterElements", columns, (copied - largest).op("Exp"), axis=1, reduction="add")
    return (weights + 1e-37).op("Log") + largest


def _mixture(members: Sequence[Value], search: SearchOptions) -> Value:
    first, *others = (each / search.softmax_temperature for each in members)
    if not others:
        return first
    if search.ensemble_mode == "log_linear":
        return first.op("Sum", *others) / len(members)
    return first.op("Softmax").op("Sum", *(each.op("Softmax") for each in others), math.exp(-80)).op("Log")


class _LoopingOperators(Operators):
    """The reference operators, with a loop in place of the unrolled recurrence. One graph then suits any length."""

    unrolls_recurrence = False

    def recurrence(
        self, kind: str, inputs: Symbol, weight: Symbol, bias: Symbol, width: int, rows: Rows, *_: Any, **__: Any
    ) -> Symbol:
        def advance(row: list[Symbol], state: list[Symbol]) -> tuple[Symbol, list[Symbol]]:
            state = [mx.sym.broadcast_mul(each, row[1]) for each in state]  # each sentence starts from zeros
            state = self.cell(kind, row[0], self.linear(state[0], weight, bias, GATES[kind] * width), state)
            return state[0], state

        goes_on = mx.sym.reshape(mx.sym.cast(rows.input("positions"), "float32") > 0, (-1, 1, 1))
        first = [mx.sym.zeros((1, width)) for _ in range(2 if kind == "lstm" else 1)]
        return mx.sym.flatten(mx.sym.contrib.foreach(advance, [mx.sym.expand_dims(inputs, 1), goes_on], first)[0])


class _Member:
    """One model's part in both graphs."""

    def __init__(self, model: ModelBundle, number: int, weights: WeightFile) -> None:
        self._model, self._number, self._weights = model, number, weights
        self._network = Network(model.config, _LoopingOperators())
        if self._network.encoder.unrolled:
            raise InputError(
                f"ONNX needs one graph for all lengths, and --encoder {model.config.options.encoder} has none."
            )
        columns = [[[tokenizer.special.unk]] for tokenizer in (model.tokenizers.source, *model.tokenizers.factors)]
        self._example = Collator(model.config, model.tokenizers).source(Sentences.from_lists(*columns))
        groups, counter = self._network.start(Rows("source")), itertools.count()
        self._start = mx.sym.Group([each for group in groups for each in group])
        self._groups = [
            [f"{kind}.{number}.{next(counter)}" for _ in group]
            for kind, group in zip(("constant", "state") * 2, groups, strict=True)
        ]
        inputs = set(self._start.list_inputs()) - set(model.weights)
        shapes = self._start.infer_shape(**{name: _look_up(self._example, name).shape for name in inputs})[1]
        self._shapes = {
            name: [None] * len(shape) for name, shape in zip(itertools.chain(*self._groups), shapes, strict=True)
        }

    def start(self, graph: Graph, inputs: Inputs) -> None:
        if "edit_bans" in self._example:
            inputs = {**inputs, "edit_bans": graph.constant(self._example["edit_bans"])}
        for name, value in zip(self._shapes, self._add(graph, self._start, inputs), strict=True):
            graph.output(name, value, self._shapes[name])

    def step(self, graph: Graph, inputs: Inputs) -> list[Value]:
        """Adds a step, with the outputs of its next state. Returns the head's scores."""
        step = Step(Rows("source"), Rows("hypotheses"), mx.sym.var("parents"), mx.sym.var("position"), aligned=False)
        output, scores, head_state = self._network.step(step, *(list(map(mx.sym.var, each)) for each in self._groups))
        symbol = mx.sym.Group([*output.state, *head_state, *scores(self._network.head(output.hidden))])
        own = {name: graph.input(name, shape) for name, shape in self._shapes.items()}
        results = self._add(graph, symbol, {**inputs, **own})
        for name in self._groups[1] + self._groups[3]:
            graph.output(f"next_{name}", results.pop(0), self._shapes[name])
        return results

    def _add(self, graph: Graph, symbol: Symbol, inputs: Inputs) -> list[Value]:
        return add_model(graph, symbol, inputs, self._model, self._weights, self._number)


def add_model(
    graph: Graph, symbol: Symbol, inputs: Inputs, model: ModelBundle, weights: WeightFile, member: int = 0
) -> list[Value]:
    """Adds a symbol that reads the weights of a model, and these other `inputs`."""

    def variable(name: str) -> Value:
        if name in model.weights:
            return weights.value(graph, f"{member}.{name}", model.weights[name])
        return _look_up(inputs, name)

    return graph.add_symbol(symbol, variable)


def _look_up(inputs: Inputs, name: str) -> Any:
    owner, _, array = name.partition(":")
    try:
        return inputs[owner].array(array) if array else inputs[owner]
    except (KeyError, AttributeError):
        raise InputError(f"The export to ONNX lacks the input {name}, which this model reads.") from None


class Sentence:
    """The arrays of `Packing` for a batch of one sentence, as values of a graph. It documents each of them."""

    def __init__(self, length: Value, features: Value, step: Value | None = None, *, apart: bool = False) -> None:
        """With `apart`, each feature counts as a sentence of its own, wherever a row looks at its neighbours."""
        self.length, self.features, self._step, self._graph = length, features, step or length * 0, length.graph
        self.ramp = self.unpadded = length.arange()
        self.lengths, self.sentences, self.padded = length.expand_dims(0), self.ramp * 0, self.ramp.expand_dims(0)
        self.starts, self.ends, self.mask = self.lengths * 0, self.lengths - 1, self.padded * 0 + 1
        self._firsts, self._lasts = self.sentences, self.sentences + self.ends
        if apart:
            self._firsts = self.ramp.op("Min", features)
            self._lasts = self.ramp.op("Less", features).op("Where", self.ramp, self.ends)
        self.positions = self.ramp - self._firsts
        self.reversed = self._lasts - self.positions
        self.distances = self.ramp.expand_dims(1) - self.ramp + self.ends
        self.array: Callable[[str], Value] = functools.cache(self._array)

    def _array(self, key: str) -> Any:
        if key.startswith("features_apart:"):
            return Sentence(self.length, self.features, apart=True).array(key.partition(":")[2])
        name, *arguments = key.split(".")
        return getattr(self, name)(*map(int, arguments)) if arguments else getattr(self, name)

    def windows(self, width: int, behind: int) -> Value:
        rows = self.ramp.expand_dims(1) + np.arange(-behind, width - behind, dtype=np.float32)
        nearest = rows.op("Max", self._firsts.expand_dims(1)).op("Min", self._lasts.expand_dims(1))
        return rows.op("Equal", nearest).op("Where", rows, self.length)

    def sinusoids(self, *arguments: int) -> Value:
        return _sinusoids(self.ramp, *arguments)

    def step_sinusoids(self, *arguments: int) -> Value:
        return _sinusoids(self._step.expand_dims(0), *arguments)

    def relative_buckets(self, buckets: int, max_distance: int, causal: int) -> Value:
        return _buckets((self.length * 2 - 1).arange() - self.ends, buckets, max_distance, bool(causal))

    def step_relative_buckets(self, buckets: int, max_distance: int) -> Value:
        return _buckets(self._step - (self._step + 1).arange(), buckets, max_distance, causal=True)

    def head_numbers(self, heads: int) -> Value:
        return self._graph.constant(np.arange(heads, dtype=np.float32))

    def head_sentences(self, heads: int) -> Value:
        return self.sentences + np.zeros((heads, 1), np.float32)

    def padded_heads(self, heads: int, parts: int, part: int) -> Value:
        return (self.ramp * parts + part) * heads + self.head_numbers(heads).expand_dims(1)

    def unpadded_heads(self, heads: int) -> Value:
        return self.head_numbers(heads) * self.length + self.ramp.expand_dims(1)

    def visible(self, heads: int, causal: int) -> Value:
        return self.head_sentences(heads) + (self.ramp + 1 if causal else self.length)


def _sinusoids(positions: Value, width: int, base: int = SINUSOID_BASE, offset: int = 0, endpoint: int = 0) -> Value:
    angles = (positions + offset).expand_dims(1) / wavelengths(width, base, bool(endpoint)).astype(np.float32)
    return angles.op("Sin").op("Concat", angles.op("Cos"), axis=1)


def _buckets(distances: Value, buckets: int, max_distance: int, causal: bool) -> Value:
    table = relative_buckets(np.arange(-max_distance, max_distance + 1), buckets, max_distance, causal)
    return distances.graph.constant(table.astype(np.float32)).take(distances + max_distance)


class _Cells:
    """The arrays of `lattice.Cells` for the hypotheses of one sentence."""

    def __init__(self, source: Sentence, hypotheses: Sentence) -> None:
        zeros, letters = hypotheses.sentences.expand_dims(1), source.length - source.features
        bounds = zeros, zeros + source.features, zeros + source.length
        self.by_source = zeros.op("Concat", *bounds, axis=1)
        self.by_cell = (hypotheses.ramp * letters - source.features).expand_dims(1).op("Concat", *bounds, axis=1)
        self.target_rows = (hypotheses.ramp.expand_dims(1) + letters.arange() * 0).op("Reshape", [-1])
        self.source_rows = (zeros + letters.arange() + source.features).op("Reshape", [-1])

    def array(self, key: str) -> Any:
        return getattr(self, key)
