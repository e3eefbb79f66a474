"""The reference operators, built from MXNet's own. They define what the native ones compute, and run on any device.

On the CPU, MXNet's broadcasts, reductions, splits and transposes cost many times what `take` and `dot` do. So where
training spends its time, those two stand in for them.

Shapes: T rows, D width, B sentences, L the longest of them, H hypotheses, V vocabulary size.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.ops import lattice
from sockeye_lite.ops.attention_weights import cross_weights, rotated, self_weights
from sockeye_lite.ops.lattice import Choices, Trace, Written
from sockeye_lite.ops.rows import Dropout, Rows
from sockeye_lite.ops.updates import NativeUpdates

DEFAULT_EPSILON = 1e-6
GATES = {"lstm": 4, "gru": 3}
MASKED = -1e30


@dataclass(frozen=True)
class Adapter:
    """A low-rank change of a matrix (outputs, inputs). Each of `parts` blocks of rows gains `scale` x its B x its A."""

    a: Symbol  # (parts x rank, inputs), called "lora_a" in `frozen`
    b: Symbol  # (outputs, rank), called "lora_b"
    rank: int
    parts: int
    scale: float


class Operators:
    """Each method takes symbols and returns the symbols of its results.

    `frozen` names the parameters among a method's arguments, such as "weight", whose gradients nobody will ask for.
    The native operators then skip them and leave them undefined. The reference operators need not be told, since MXNet
    skips every gradient of its own operators that has no buffer. `BlockGrad` would only add a copy of the parameter.
    """

    draws_random_numbers = True  # from MXNet's generator, which then needs a seed for each pass
    tokens_per_pass = 1100  # a context splits a larger batch into several passes, which bounds memory
    unrolls_recurrence = True  # so `recurrence` needs `Rows.longest`
    # For estimates of memory, from measured peaks. A pass keeps each dense layer's input and output so many times,
    # and each token's logits so many times. It also needs so many floats for each word of the vocabulary.
    activation_copies, logit_copies, scratch_per_word = 4.0, 4.0, 0
    fuses = False  # whether training graphs go through `fusion.fuse`
    updates: NativeUpdates | None = None  # with these, the gradients of embeddings are completed outside the graph

    def dropout(self, x: Symbol, dropout: Dropout | None) -> Symbol:
        """Returns x with dropout applied, or x itself if `dropout` is None."""
        return mx.sym.Dropout(x, p=dropout.rate, cudnn_off=True) if dropout else x  # cuDNN would ignore the seed

    def activation(self, x: Symbol, kind: str) -> Symbol:
        """Applies an activation function to x (T, D).

        `kind` is relu, gelu (the tanh approximation), gelu_exact, swish1, sigmoid, tanh, softrelu, or glu, which
        halves D.
        """
        if kind == "glu":
            values, gates = mx.sym.split(x, 2)
            return values * mx.sym.sigmoid(gates)
        if kind == "gelu":
            return 0.5 * x * (1 + mx.sym.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        if kind == "gelu_exact":
            return 0.5 * x * (1 + mx.sym.erf(x / math.sqrt(2)))
        if kind == "swish1":
            return x * mx.sym.sigmoid(x)
        return mx.sym.Activation(x, act_type=kind)

    def gated_activation(self, x: Symbol, kind: str, dropout: Dropout | None = None) -> Symbol:
        """Returns dropout(activation(gates) x values), (T, D), for x (T, 2D) as [gates, values]."""
        gates, values = mx.sym.split(x, 2)
        return self.dropout(self.activation(gates, kind) * values, dropout)

    def linear(
        self,
        x: Symbol,
        weight: Symbol,
        bias: Symbol | None,
        outputs: int,
        *,
        activation: str | None = None,
        dropout: Dropout | None = None,
        residual: Symbol | None = None,
        adapter: Adapter | None = None,
        frozen: Collection[str] = (),
    ) -> Symbol:
        """Returns dropout(activation(x weight^T + bias)) + residual, (T, outputs), for x (T, inputs)."""
        y = mx.sym.FullyConnected(x, weight, no_bias=True, num_hidden=outputs)
        if adapter:
            y = y + _adapted(x, adapter, outputs)
        return self._epilogue(y if bias is None else y + _for_each_row(x, bias), activation, dropout, residual)

    def _epilogue(self, y: Symbol, activation: str | None, dropout: Dropout | None, residual: Symbol | None) -> Symbol:
        y = self.dropout(self.activation(y, activation) if activation else y, dropout)
        return y if residual is None else y + residual

    def layer_norm(
        self, x: Symbol, gamma: Symbol, beta: Symbol, epsilon: float = DEFAULT_EPSILON, *, frozen: Collection[str] = ()
    ) -> Symbol:
        """Normalises each row of x (T, D) to mean 0 and variance 1, then scales it by `gamma` and adds `beta`."""
        ones = _as_row(mx.sym.ones_like(gamma))
        centred = x - mx.sym.dot(_row_means(x, gamma), ones)
        return self.rms_norm(centred, gamma, epsilon) + _for_each_row(x, beta)

    def rms_norm(
        self, x: Symbol, gamma: Symbol, epsilon: float = DEFAULT_EPSILON, *, frozen: Collection[str] = ()
    ) -> Symbol:
        """Divides each row of x (T, D) by its root mean square, then scales it by `gamma`."""
        return x * mx.sym.dot(mx.sym.rsqrt(_row_means(mx.sym.square(x), gamma) + epsilon), _as_row(gamma))

    def self_attention(
        self,
        x: Symbol,
        rows: Rows,
        heads: int,
        scale: float,
        *,
        causal: bool = False,
        dropout: Dropout | None = None,
        rotary: Symbol | None = None,
        position_bias: Symbol | None = None,
        frozen: Collection[str] = (),
    ) -> Symbol:
        """Returns the multi-head self-attention (T, D) within each sentence of x (T, 3D), [queries, keys, values].

        `rotary` (L, D / heads) are the sinusoids of rotary positions, by which queries and keys are rotated.
        Of `position_bias` (2L - 1, heads), row L - 1 + query position - key position is added to a scaled score.
        """
        weights, values = self_weights(x, rows, heads, scale, causal, rotary, position_bias)
        return rows.join_heads(mx.sym.batch_dot(self.dropout(weights, dropout), values), heads)

    def cross_attention(
        self,
        x: Symbol,
        rows: Rows,
        memory: Symbol,
        memory_rows: Rows,
        heads: int,
        scale: float,
        *,
        dropout: Dropout | None = None,
    ) -> Symbol:
        """Returns the attention (T, D) of the queries x (T, D) over `memory` (its own T, 2D), [keys, values]."""
        weights, values = cross_weights(x, rows, memory, memory_rows, heads, scale)
        return rows.join_heads(mx.sym.batch_dot(self.dropout(weights, dropout), values), heads)

    def alignment(self, x: Symbol, rows: Rows, memory: Symbol, memory_rows: Rows, heads: int, scale: float) -> Symbol:
        """Returns the weights of `cross_attention`, averaged over the heads: (T, the memory's L)."""
        weights, _ = cross_weights(x, rows, memory, memory_rows, heads, scale)
        return rows.unpad(mx.sym.mean(mx.sym.reshape(weights, (-4, -1, heads, 0, 0)), axis=1))

    def attention_step(
        self,
        x: Symbol,
        cache: Symbol,
        parents: Symbol,
        heads: int,
        width: int,
        rotary: Symbol | None = None,
        *,
        position_bias: Symbol | None = None,
        scaled: bool = True,
    ) -> tuple[Symbol, Symbol]:
        """Returns the causal self-attention (H, D) of one more token, x (H, 3D), and the extended key-value cache.

        Hypothesis i continues row `parents[i]` of `cache` (earlier H, 1 + steps, 2D).
        The cache starts as one slot of zeros, because MXNet has no empty arrays. Only this operator can read it.
        `rotary` is this position's row of the `rotary` of `self_attention`.
        If `scaled`, the scores are divided by the root of the head size. Then `position_bias` (steps + 1, heads), with
        a row for each key, is added to them.
        """
        if rotary is not None:
            queries_keys = mx.sym.reshape(mx.sym.slice_axis(x, 1, 0, 2 * width), (0, 2 * heads, -1))
            x = mx.sym.concat(mx.sym.flatten(rotated(queries_keys, rotary)), mx.sym.slice_axis(x, 1, 2 * width, None))
        x = mx.sym.expand_dims(x, 1)
        cache = mx.sym.concat(mx.sym.take(cache, parents), mx.sym.slice_axis(x, 2, width, None), dim=1)
        keys, values = (_split_heads(part, heads) for part in mx.sym.split(mx.sym.slice_axis(cache, 1, 1, None), 2, 2))
        query = _split_heads(mx.sym.slice_axis(x, 2, 0, width), heads)
        scores = mx.sym.batch_dot(query / math.sqrt(width // heads) if scaled else query, keys, transpose_b=True)
        if position_bias is not None:
            by_head = mx.sym.reshape(scores, (-4, -1, heads, -3))  # (H, heads, steps + 1)
            bias = mx.sym.expand_dims(mx.sym.transpose(position_bias), 0)
            scores = mx.sym.reshape_like(mx.sym.broadcast_add(by_head, bias), scores)
        return mx.sym.reshape(mx.sym.batch_dot(mx.sym.softmax(scores), values), (-1, width)), cache

    def batch_dot(self, a: Symbol, b: Symbol, *, transpose_b: bool = False) -> Symbol:
        """Returns the products (B, M, N) of `a` (B, M, K) and `b` (B, K, N), or with `transpose_b` (B, N, K)."""
        return mx.sym.batch_dot(a, b, transpose_b=transpose_b)

    def single_query_attention(
        self, queries: Symbol, sentences: Symbol, keys: Symbol, values: Symbol, rows: Rows, scorer: Symbol | None
    ) -> Symbol:
        """Returns the attention (H, D) of `queries` (H, A) over `keys` (T, A) and `values` (T, D).

        Query i attends to the rows of the sentence `sentences[i]`.
        """
        weights = mx.sym.expand_dims(self.single_query_attention_weights(queries, sentences, keys, rows, scorer), 1)
        return mx.sym.flatten(mx.sym.batch_dot(weights, mx.sym.take(rows.pad(values), sentences)))

    def single_query_attention_weights(
        self, queries: Symbol, sentences: Symbol, keys: Symbol, rows: Rows, scorer: Symbol | None
    ) -> Symbol:
        """Returns the weights (H, L) of `single_query_attention`.

        A score is query . key or, with a `scorer` (1, A), scorer . tanh(query + key).
        """
        queries, keys = mx.sym.expand_dims(queries, 1), mx.sym.take(rows.pad(keys), sentences)
        if scorer is None:
            scores = mx.sym.batch_dot(keys, queries, transpose_b=True)
        else:
            hidden = mx.sym.tanh(mx.sym.broadcast_add(keys, queries))
            scores = mx.sym.FullyConnected(hidden, scorer, no_bias=True, num_hidden=1, flatten=False)
        padding = mx.sym.take(1 - rows.input("mask"), sentences)
        return mx.sym.softmax(mx.sym.flatten(scores) + mx.sym.BlockGrad(padding * MASKED))

    def cell(self, kind: str, inputs: Symbol, recurrent: Symbol, state: list[Symbol]) -> list[Symbol]:
        """Returns a recurrent cell's next state: [output, cell state] of an lstm or [output] of a gru, each (H, D).

        `inputs` and `recurrent` (H, gates x D) are the projections of the input and of the previous output.
        """
        if kind == "lstm":
            input_gate, forget_gate, candidate, output_gate = mx.sym.split(inputs + recurrent, 4)
            cell_state = mx.sym.sigmoid(forget_gate) * state[1] + mx.sym.sigmoid(input_gate) * mx.sym.tanh(candidate)
            return [mx.sym.sigmoid(output_gate) * mx.sym.tanh(cell_state), cell_state]
        new, old = mx.sym.split(inputs, 3), mx.sym.split(recurrent, 3)
        reset, update = mx.sym.sigmoid(new[0] + old[0]), mx.sym.sigmoid(new[1] + old[1])
        candidate = mx.sym.tanh(new[2] + reset * old[2])
        return [candidate + update * (state[0] - candidate)]

    def recurrence(
        self,
        kind: str,
        inputs: Symbol,
        weight: Symbol,
        bias: Symbol,
        width: int,
        rows: Rows,
        state_mask: Symbol | None,
        *,
        frozen: Collection[str] = (),
    ) -> Symbol:
        """Runs `cell` along each sentence of `inputs` (T, gates x D) from a zero state. Returns the outputs (T, D).

        `state_mask` (B, D) scales each output on its way into the next step.
        MXNet's own RNN operator has no place for that mask.
        """
        steps, outputs = rows.steps(inputs), []
        state = [mx.sym.zeros_like(mx.sym.slice_axis(steps[0], 1, 0, width))] * 2
        for projected in steps:
            state = state if state_mask is None else [state[0] * state_mask, *state[1:]]
            state = self.cell(kind, projected, self.linear(state[0], weight, bias, GATES[kind] * width), state)
            outputs.append(state[0])
        return rows.unpad(mx.sym.stack(*outputs, axis=1))

    def top_k(self, logits: Symbol, count: int) -> tuple[Symbol, Symbol, Symbol]:
        """Returns the best log-probabilities (H, count) of `logits` (H, V), their ids, and the log-sum-exp (H, 1)."""
        best, ids = mx.sym.topk(mx.sym.log_softmax(logits), k=count, ret_typ="both", dtype="int32")
        return best, ids, mx.sym.max(logits, axis=1, keepdims=True) - mx.sym.slice_axis(best, 1, 0, 1)

    def top_k_and_eos(self, logits: Symbol, count: int, eos_id: int) -> tuple[Symbol, Symbol, Symbol]:
        """Returns the first two results of `top_k`, and the log-probability (H, 1) of `eos_id`."""
        best, ids, normalizers = self.top_k(logits, count)
        return best, ids, mx.sym.slice_axis(logits, 1, eos_id, eos_id + 1) - normalizers

    def output_top_k(
        self, x: Symbol, weight: Symbol, bias: Symbol | None, words: int, count: int, eos_id: int
    ) -> tuple[Symbol, Symbol, Symbol]:
        """Returns `top_k_and_eos` of the logits that an output layer gives for x (H, D)."""
        return self.top_k_and_eos(self.linear(x, weight, bias, words), count, eos_id)

    def output_loss(
        self,
        x: Symbol,
        weight: Symbol,
        bias: Symbol | None,
        labels: Symbol,
        words: int,
        smoothing: float,
        training: bool,
        *,
        frozen: Collection[str] = (),
        weight_gradient: Symbol | None = None,
        rivals: Symbol | None = None,
    ) -> tuple[Symbol, Symbol]:
        """Returns the summed cross-entropy of an output layer on x (T, D), and scores without a gradient.

        Label smoothing spreads the probability `smoothing` over the other V - 1 words.
        The scores (T, 3) are the smoothed loss, -ln p(label), and 1 where no word outranks the label.
        `weight_gradient` is the memory of the weight's gradient, if the loss is the graph's result and nothing else in
        it reads the weight. The native operator then writes there at once, and keeps no matrix for the backward pass.
        `rivals` (T, 1) serve a mixture, in which another part gives each label a weight of exp(rival) beside p(label).
        The gradient of the label's term is then weighted by this layer's share of the two. No value changes.
        """
        logits = self.linear(x, weight, bias, words)
        label_logit, largest = mx.sym.pick(logits, labels, keepdims=True), _row_maxima(mx.sym.BlockGrad(logits))
        # One exponential per logit, where log_softmax and its gradient take three.
        ones = mx.sym.ones((1, words))
        exponentials = mx.sym.exp(logits + mx.sym.BlockGrad(mx.sym.dot(-largest, ones)))
        nll = largest - label_logit + mx.sym.log(mx.sym.dot(exponentials, ones, transpose_b=True))
        # The sum of a row's logits comes from the summed weights, which saves two passes over (T, V).
        logit_sum = self.linear(x, mx.sym.dot(ones, weight), None if bias is None else mx.sym.sum(bias), 1)
        loss = nll + smoothing / (words - 1) * (words * label_logit - logit_sum)
        if rivals is not None:
            yielded = label_weight(smoothing, words) * mx.sym.BlockGrad(mx.sym.sigmoid(rivals + nll))
            loss = loss - yielded * (nll - mx.sym.BlockGrad(nll))
        return mx.sym.sum(loss), mx.sym.BlockGrad(mx.sym.concat(loss, nll, label_logit >= largest, dim=1))

    def lattice_loss(
        self, choices: Choices, labels: Written, target: Rows, source: Rows, words: int, smoothing: float
    ) -> tuple[Symbol, Symbol, Trace]:
        """Returns a transducer's summed loss and scores, as `output_loss` does, and its trace. See ops/lattice.py.

        Smoothing applies to the tokens that are not copied. A label is correct if it is likelier than all others.
        """
        scores, trace = lattice.loss(choices, labels, target, source, words, smoothing)
        return mx.sym.sum(mx.sym.slice_axis(scores, 1, 0, 1)), mx.sym.BlockGrad(scores), trace

    def lattice_step(
        self, choices: Choices, state: Symbol, parents: Symbol, last: Written, source: Rows, words: int
    ) -> tuple[Symbol, list[Symbol], Trace]:
        """Moves the rows `parents` of a transducer's state on. Returns the state, `lattice.chances` and the trace."""
        state, trace = lattice.step(choices, mx.sym.take(state, parents), last, source, words)
        return state, list(lattice.chances(state, words)), trace


def label_weight(smoothing: float, words: int) -> float:
    """Returns the weight of -ln p(label) in a smoothed loss, beyond the weight that every word has."""
    return 1 - smoothing - smoothing / (words - 1)


def _adapted(x: Symbol, adapter: Adapter, outputs: int) -> Symbol:
    """Returns what an adapter adds to a layer's product, (T, outputs)."""
    parts = adapter.parts
    low_rank = mx.sym.FullyConnected(x, adapter.a, no_bias=True, num_hidden=parts * adapter.rank) * adapter.scale
    by_part = zip(mx.sym.split(low_rank, parts), mx.sym.split(adapter.b, parts, axis=0), strict=True)
    return mx.sym.concat(*(mx.sym.FullyConnected(*part, no_bias=True, num_hidden=outputs // parts) for part in by_part))


def _as_row(vector: Symbol) -> Symbol:
    return mx.sym.reshape(vector, (1, -1))


def _for_each_row(x: Symbol, vector: Symbol) -> Symbol:
    """Repeats `vector` once for each row of x: (T, the vector's length)."""
    zeros = mx.sym.zeros_like(mx.sym.slice_axis(mx.sym.flatten(mx.sym.BlockGrad(x)), 1, 0, 1))
    return mx.sym.take(_as_row(vector), mx.sym.reshape(zeros, -1))


def _row_means(x: Symbol, like: Symbol) -> Symbol:
    """Returns the mean (T, 1) of each row of x (T, D). `like` is any vector of D elements."""
    weights = mx.sym.BlockGrad(mx.sym.softmax(_as_row(mx.sym.ones_like(like))))  # 1 / D each
    return mx.sym.dot(x, weights, transpose_b=True)


def _row_maxima(x: Symbol) -> Symbol:
    return mx.sym.flatten(mx.sym.Pooling(mx.sym.expand_dims(x, 1), global_pool=True, pool_type="max"))


def _split_heads(x: Symbol, heads: int) -> Symbol:
    """Splits x (H, L, D) into heads: (H x heads, L, D / heads)."""
    return mx.sym.reshape(mx.sym.transpose(mx.sym.reshape(x, (0, 0, heads, -1)), (0, 2, 1, 3)), (-3, 0, 0))
