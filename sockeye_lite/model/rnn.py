"""The attentional RNN with input feeding (Luong et al., 2015). No step computes a sentence that has ended."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Decoder, Encoder, StackConfig, Step, StepOutput
from sockeye_lite.model.layers import Linear, StackProbes, zeros_per_sentence
from sockeye_lite.model.parameters import Scope, frozen_among
from sockeye_lite.model.probes import ALIGNMENT
from sockeye_lite.ops import Dropout, Rows
from sockeye_lite.ops.reference import GATES


@dataclass(frozen=True)
class RnnOptions(Options):
    """RNN"""

    rnn_num_hidden: int = option(1024, "Width of the layers.", minimum=1, fixed=True)
    rnn_cell_type: str = option("lstm", "The recurrent unit.", choices=tuple(GATES), fixed=True)
    rnn_residual_connections: bool = option(False, "Add each upper layer's input to its output.", fixed=True)
    rnn_first_residual_layer: int = option(
        2, "The lowest layer that does so, from 1.", minimum=2, needs="rnn_residual_connections", fixed=True
    )
    rnn_encoder_reverse_input: bool = option(False, "Read the source backwards.", fixed=True)
    rnn_dropout_inputs: tuple[float, float] = option(
        0.0, "Dropout on each layer's input, with one mask per sentence.", minimum=0, below=1
    )
    rnn_dropout_states: tuple[float, float] = option(0.0, "The same on its previous output.", minimum=0, below=1)
    rnn_forget_bias: float = option(0.0, "Initial bias of an LSTM's forget gates.", needs="rnn_cell_type lstm")
    rnn_h2h_init: str = option(
        "orthogonal", "Initial recurrent weights. default follows --weight-init.", choices=("orthogonal", "default")
    )

    def is_residual(self, layer: int) -> bool:
        """`layer` counts from 0."""
        return self.rnn_residual_connections and layer + 1 >= self.rnn_first_residual_layer


@dataclass(frozen=True)
class RnnDecoderOptions(RnnOptions):
    """RNN"""

    rnn_decoder_state_init: str = option(
        "last", "What of the encoder's output the first state comes from.", choices=("last", "avg", "zero"), fixed=True
    )
    rnn_attention_type: str = option(
        "mlp",
        "How attention scores a source token.",
        choices=("mlp", "dot", "bilinear"),
        aliases=("--attention-type",),
        fixed=True,
    )
    rnn_attention_num_hidden: int | None = option(
        None,
        "Width of mlp and dot attention. Default: --rnn-num-hidden.",
        minimum=1,
        fixed=True,
        unless="rnn_attention_type bilinear",
    )
    rnn_attention_use_prev_word: bool = option(
        False, "Add the previous word to mlp and dot queries.", fixed=True, unless="rnn_attention_type bilinear"
    )
    rnn_scale_dot_attention: bool = option(
        False, "Divide dot scores by the root of their width.", fixed=True, needs="rnn_attention_type dot"
    )
    rnn_decoder_hidden_dropout: float = option(0.2, "Dropout before the decoder's hidden layer.", minimum=0, below=1)


_Masks = tuple[Symbol | None, Symbol | None]  # for a layer's input and for its state


class _Layer:
    """One LSTM or GRU. `side` is 0 in the encoder and 1 in the decoder."""

    def __init__(self, scope: Scope, options: RnnOptions, side: int, inputs: int, width: int) -> None:
        self._ops, self._kind, self._width = scope.ops, options.rnn_cell_type, width
        self._gates = GATES[self._kind] * width
        self._dropouts = ((options.rnn_dropout_inputs[side], inputs), (options.rnn_dropout_states[side], width))
        self.state_parts = 2 if self._kind == "lstm" else 1
        biases = [0, options.rnn_forget_bias, 0, 0] if self._kind == "lstm" else [0, 0, 0]
        self._input = Linear(scope / "input", inputs, self._gates)
        self._weight = (scope / "recurrent").matrix(
            "weight", self._gates, width, orthogonal=options.rnn_h2h_init == "orthogonal"
        )
        self._bias = (scope / "recurrent").vector("bias", self._gates, lambda _: np.repeat(biases, width))
        self._frozen = frozen_among(weight=self._weight, bias=self._bias)

    def masks(self, rows: Rows) -> _Masks:
        """Returns the dropout masks for input and state. Each is (B, width), or None without dropout."""

        def mask(rate: float, width: int) -> Symbol | None:
            dropout = rows.dropout(rate, rows.input("starts"))
            return dropout and mx.sym.BlockGrad(self._ops.dropout(zeros_per_sentence(rows, width) + 1, dropout))

        return mask(*self._dropouts[0]), mask(*self._dropouts[1])

    def __call__(self, x: Symbol, rows: Rows) -> Symbol:
        """Runs along whole sentences: (T, inputs) to (T, width)."""
        input_mask, state_mask = self.masks(rows)
        projected = self._input(_masked(x, input_mask, rows.input("sentences")))
        weight, bias = self._weight.symbol, self._bias.symbol
        return self._ops.recurrence(
            self._kind, projected, weight, bias, self._width, rows, state_mask, frozen=self._frozen
        )

    def step(self, x: Symbol, state: list[Symbol], masks: _Masks, sentences: Symbol) -> list[Symbol]:
        """Returns the next state, which begins with the output (H, width)."""
        state = [_masked(state[0], masks[1], sentences), *state[1:]]
        recurrent = self._ops.linear(state[0], self._weight.symbol, self._bias.symbol, self._gates, frozen=self._frozen)
        return self._ops.cell(self._kind, self._input(_masked(x, masks[0], sentences)), recurrent, state)


def _masked(x: Symbol, mask: Symbol | None, sentences: Symbol) -> Symbol:
    return x if mask is None else x * mx.sym.take(mask, sentences)


@ENCODERS.register("rnn")
class RnnEncoder(Encoder):
    """A stack of recurrent layers, of which only the first is bidirectional."""

    options_type = RnnOptions

    def __init__(self, scope: Scope, side: StackConfig) -> None:
        self._options = options = side.options
        self.width, self.unrolled = options.rnn_num_hidden, scope.ops.unrolls_recurrence
        if self.width % 2:
            raise InputError(f"The encoder's two directions need an even --rnn-num-hidden, not {self.width}.")
        self._forward, self._backward = (
            _Layer(scope / "layers" / 0 / direction, options, 0, side.embedding_width, self.width // 2)
            for direction in ("forward", "backward")
        )
        self._upper = [
            _Layer(scope / "layers" / number, options, 0, self.width, self.width) for number in range(1, side.layers)
        ]
        self._probes = StackProbes(scope, side.layers, side.embedding_width, self.width)

    def __call__(self, embedded: Symbol, source: Rows) -> Symbol:
        """Encodes the source. One that is read backwards is reversed again, so alignments point at the right words."""
        source = source.with_features_apart()
        reverse = source.reverse if self._options.rnn_encoder_reverse_input else lambda rows: rows

        def probed(number: int, x: Symbol) -> Symbol:
            probe = self._probes.layers[number]
            x = probe(x, source)
            probe.offer(source, lambda: reverse(x))
            return x

        x = reverse(self._probes.input(embedded, source))
        x = mx.sym.concat(self._forward(x, source), source.reverse(self._backward(source.reverse(x), source)))
        x = probed(0, x)
        for number, layer in enumerate(self._upper, 1):
            x = probed(number, x + layer(x, source) if self._options.is_residual(number) else layer(x, source))
        return self._probes.output(reverse(x), source)


class _Attention:
    """MLP, dot or bilinear attention. They differ in what they project, and in whether a scoring layer follows."""

    def __init__(self, scope: Scope, options: RnnDecoderOptions, word_width: int, memory_width: int) -> None:
        kind, hidden = options.rnn_attention_type, options.rnn_num_hidden
        width = hidden if kind == "bilinear" else options.rnn_attention_num_hidden or hidden
        self._sees_word = options.rnn_attention_use_prev_word and kind != "bilinear"
        self._scale = 1 / math.sqrt(width) if kind == "dot" and options.rnn_scale_dot_attention else 1
        self._key = self._query = None
        if kind != "dot" or memory_width != width:
            self._key = Linear(scope / "key", memory_width, width, bias=False)
        if kind == "mlp" or hidden != width or self._sees_word:
            self._query = Linear(scope / "query", hidden + word_width * self._sees_word, width, bias=False)
        self._scorer = (scope / "scorer").matrix("weight", 1, width) if kind == "mlp" else None

    @property
    def scorer(self) -> Symbol | None:
        return self._scorer and self._scorer.symbol

    def keys(self, memory: Symbol) -> Symbol:
        keys = self._key(memory) if self._key else memory
        return keys if self._scale == 1 else keys * self._scale

    def queries(self, word: Symbol, output: Symbol) -> Symbol:
        queries = mx.sym.concat(word, output) if self._sees_word else output
        return self._query(queries) if self._query else queries


@DECODERS.register("rnn")
class RnnDecoder(Decoder):
    """A recurrent decoder. Its state is the previous step's hidden vector, then each layer's state."""

    options_type = RnnDecoderOptions
    main_dropouts = ("rnn_decoder_hidden_dropout",)
    unrolled = taps_alignment = True

    def __init__(self, scope: Scope, side: StackConfig, memory_width: int) -> None:
        self._ops, self._options = scope.ops, side.options
        self.width = width = side.options.rnn_num_hidden
        self._layers = [
            _Layer(scope / "layers" / number, side.options, 1, width + (0 if number else side.embedding_width), width)
            for number in range(side.layers)
        ]
        self._state_parts = sum(layer.state_parts for layer in self._layers)
        bridges = 0 if side.options.rnn_decoder_state_init == "zero" else self._state_parts
        self._bridges = [Linear(scope / "bridges" / number, memory_width, width) for number in range(bridges)]
        self._attention = _Attention(scope / "attention", side.options, side.embedding_width, memory_width)
        self._hidden = Linear(scope / "hidden", width + memory_width, width)
        self._probes = StackProbes(scope, side.layers, side.embedding_width, width)
        self._weights = (scope / "attention").probe("weights")
        self._context = (scope / "attention").probe("context", memory_width)

    def __call__(self, embedded: Symbol, target: Rows, memory: Symbol, source: Rows) -> Symbol:
        constants, state = self.start(memory, source)
        masks, outputs, queries = [layer.masks(target) for layer in self._layers], [], []
        steps: list[Rows] = []  # they only collect each step's taps
        for position, words in enumerate(target.steps(self._probes.input(embedded, target))):
            sentences, parents = target.input("live", position), target.input("live_parents", position)
            dropout = target.dropout(self._options.rnn_decoder_hidden_dropout, target.input("live_rows", position))
            state = [mx.sym.take(part, parents) for part in state]
            word = mx.sym.take(words, sentences)
            steps.append(Rows("step"))
            state, query = self._advance(word, state, constants, source, sentences, masks, dropout, steps[-1])
            outputs.append(state[0])
            queries.append(query)

        def packed(parts: list[Symbol]) -> Symbol:
            return mx.sym.take(mx.sym.concat(*parts, dim=0), target.input("from_steps"))

        for name in steps[0].taps:
            target.taps[name] = functools.partial(lambda name: packed([each.taps[name]() for each in steps]), name)
        target.taps[ALIGNMENT] = lambda: self._ops.single_query_attention_weights(
            packed(queries), target.input("sentences"), constants[0], source, self._attention.scorer
        )
        self._weights.offer(target, lambda: mx.sym.expand_dims(target.taps[ALIGNMENT](), 1))
        return packed(outputs)

    def start(self, memory: Symbol, source: Rows) -> tuple[list[Symbol], list[Symbol]]:
        zeros, summary = zeros_per_sentence(source, self.width), self._summary(memory, source)
        layers = [bridge(summary, activation="tanh") for bridge in self._bridges] or [zeros] * self._state_parts
        return [self._attention.keys(memory), memory], [zeros, *layers]

    def step(self, embedded: Symbol, constants: list[Symbol], state: list[Symbol], step: Step) -> StepOutput:
        sentences, masks = step.hypotheses.input("sentences"), [layer.masks(step.hypotheses) for layer in self._layers]
        state = [step.follow(part) for part in state]
        word = self._probes.input(embedded, step.hypotheses)
        state, queries = self._advance(word, state, constants, step.source, sentences, masks, None, step.hypotheses)
        if not step.aligned:
            return StepOutput(state[0], state)
        weights = self._ops.single_query_attention_weights(
            queries, sentences, constants[0], step.source, self._attention.scorer
        )
        return StepOutput(state[0], state, weights)

    def _summary(self, memory: Symbol, source: Rows) -> Symbol:
        """Returns (B, memory width): the mean of each sentence's rows, or the row that the encoder read last."""
        if self._options.rnn_decoder_state_init == "avg":
            mask = source.input("mask")
            shares = mx.sym.broadcast_div(mask, mx.sym.sum(mask, axis=1, keepdims=True))
            return mx.sym.flatten(self._ops.batch_dot(mx.sym.expand_dims(shares, 1), source.pad(memory)))
        return mx.sym.take(memory, source.input("starts" if self._options.rnn_encoder_reverse_input else "ends"))

    def _advance(
        self,
        word: Symbol,
        state: list[Symbol],
        constants: list[Symbol],
        source: Rows,
        sentences: Symbol,
        masks: list[_Masks],
        dropout: Dropout | None,
        rows: Rows,
    ) -> tuple[list[Symbol], Symbol]:
        """Returns the next state of H `rows`, which belong to `sentences` (H,), and their attention queries."""
        x, layers = mx.sym.concat(word, state[0]), []
        for number, layer in enumerate(self._layers):
            first = 1 + number * layer.state_parts
            own = layer.step(x, state[first : first + layer.state_parts], masks[number], sentences)
            x = self._probes.layers[number](x + own[0] if self._options.is_residual(number) else own[0], rows)
            layers += own
        queries, (keys, memory) = self._attention.queries(word, x), constants
        context = self._ops.single_query_attention(queries, sentences, keys, memory, source, self._attention.scorer)
        hidden = self._hidden(
            self._ops.dropout(mx.sym.concat(x, self._context(context, rows)), dropout), activation="tanh"
        )
        return [self._probes.output(hidden, rows), *layers], queries
