"""The reference arithmetic of a transducer, which sums over all ways to edit a source into its target.

A pointer walks along the source. At each place it inserts a token and stays, or it replaces, copies or deletes the
token there and moves on. Copying the source's </s> ends the target. The lattice has a cell for each target token and
each place, with a row of logits: V for the token to write, and one for each action.
Shapes: H targets or hypotheses, L the longest source, C cells.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.backend import Symbol, mx
from sockeye_lite.ops.rows import Packing, Rows

ACTIONS = INSERT, REPLACE, COPY, DELETE = range(4)
EMITTING = 3  # the first so many actions write a token
BANNED = -1e9  # the logit of what cannot happen
_LEAST_TOKEN, _LEAST_TOTAL = 1e-12, 1e-35  # so that no target is impossible


class Cells:
    """The cells of a batch, as the arrays that a graph's `Rows("cells")` asks for. Features have none."""

    def __init__(self, source: Packing, target: Packing) -> None:
        self._source, self._target = source, target

    def array(self, key: str) -> np.ndarray:
        found: np.ndarray = getattr(self, key)
        return found

    @cached_property
    def _bounds(self) -> np.ndarray:
        """For each target row: its source's first row, features and length, (T, 3)."""
        source = self._source
        return np.array([source.starts, source.features, source.lengths]).T.repeat(self._target.lengths, axis=0)

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.asarray(self._bounds[:, 2] - self._bounds[:, 1])

    @cached_property
    def by_cell(self) -> np.ndarray:
        """For each target row: the row of logits that its place 0 would have, and then its bounds, (T, 4)."""
        return np.column_stack([self._counts.cumsum() - self._bounds[:, 2], self._bounds]).astype(np.int32, order="C")

    @cached_property
    def by_source(self) -> np.ndarray:
        """The same, for logits that depend on the place alone, and so have a row for each of the source's."""
        return np.ascontiguousarray(self._bounds[:, [0, 0, 1, 2]], np.int32)

    @cached_property
    def target_rows(self) -> np.ndarray:
        """The target row of each cell, (C,)."""
        return np.arange(len(self._counts), dtype=np.int32).repeat(self._counts)

    @cached_property
    def source_rows(self) -> np.ndarray:
        """The source row of each cell, (C,)."""
        shifts = (self.by_cell[:, 1] - self.by_cell[:, 0]).repeat(self._counts)
        return np.asarray(shifts + np.arange(len(shifts), dtype=np.int32))


class Choices(NamedTuple):
    """What can happen in the cells."""

    logits: Symbol  # (C, V + 4)
    rows: Symbol  # (H, 4): where each row's logits and its source lie, as `Cells` gives it
    copyable: Symbol  # (source rows, 1): 0 for a token that a target cannot hold


class Written(NamedTuple):
    """A token for each row."""

    labels: Symbol  # (H,)
    generable: Symbol  # (H, 1): 0 if the vocabulary lacks it
    matches: Symbol  # (H, L): above 0 at the places of the source that hold it


class Trace(NamedTuple):
    """The likeliest way in which the tokens before each row came about."""

    places: Symbol  # (H,): the source row at which the pointer stands
    actions: Symbol  # (H,): the action that wrote the last token, or EMITTING if there is none


def step(choices: Choices, state: Symbol, last: Written, source: Rows, words: int) -> tuple[Symbol, Trace]:
    """Returns the next state (H, L, V + EMITTING), and the trace.

    For each place, a state has the probabilities of the tokens, and those of getting there and taking each emitting
    action. The first state is zeros.
    """
    ramp = mx.sym.expand_dims(source.input("ramp"), 0)
    _, first_source, features, length = mx.sym.split(mx.sym.cast(choices.rows, "float32"), 4)
    is_first, is_last = (mx.sym.broadcast_equal(ramp, each) for each in (features, length - 1))

    emitted = emissions(mx.sym.slice_like(state, ramp, axes=1), last, words)
    inserted, replaced, copied = mx.sym.split(emitted, EMITTING, axis=2, squeeze_axis=True)
    behind = mx.sym.broadcast_sub(
        ramp, mx.sym.transpose(ramp)
    )  # (L, L): how far the row's place is behind the column's
    belief = inserted + mx.sym.dot(replaced + copied, mx.sym.BlockGrad(behind == 1)) + _LEAST_TOTAL * is_first
    totals = mx.sym.concat(mx.sym.sum(emitted, axis=1), mx.sym.ones_like(length) * _LEAST_TOTAL)
    belief = mx.sym.broadcast_mul(belief, mx.sym.exp(-mx.sym.log(mx.sym.sum(totals, axis=1, keepdims=True))))
    trace = mx.sym.argmax(belief, axis=1) + mx.sym.reshape(first_source, -1), mx.sym.argmax(totals, axis=1)

    cells = padded(choices, source)
    tokens = mx.sym.softmax(mx.sym.slice_axis(cells, 2, 0, words))
    copyable = mx.sym.flatten(mx.sym.take(choices.copyable, mx.sym.broadcast_add(first_source, ramp)))
    bans = mx.sym.BlockGrad(mx.sym.stack(mx.sym.zeros_like(is_last), is_last, 1 - copyable, is_last, axis=2) * BANNED)
    actions = mx.sym.log_softmax(mx.sym.slice_axis(cells, 2, words, None) + bans)
    deletes = mx.sym.maximum(mx.sym.flatten(mx.sym.slice_axis(actions, 2, DELETE, None)), -100)
    before = mx.sym.dot(deletes, mx.sym.BlockGrad(behind > 0))  # ln of the chance to delete all earlier tokens
    between = mx.sym.broadcast_sub(mx.sym.expand_dims(before, 1), mx.sym.expand_dims(before, 2))
    walks = mx.sym.exp(mx.sym.broadcast_add(between, mx.sym.expand_dims(mx.sym.BlockGrad(behind < 0) * BANNED, 0)))
    reach = mx.sym.batch_dot(walks, mx.sym.expand_dims(belief, 2), transpose_a=True)
    weights = mx.sym.broadcast_mul(reach, mx.sym.exp(mx.sym.slice_axis(actions, 2, 0, EMITTING)))
    return mx.sym.concat(tokens, weights, dim=2), Trace(*map(mx.sym.BlockGrad, trace))


def padded(choices: Choices, source: Rows) -> Symbol:
    """Returns the logits of each row's places, (H, L, V + 4). Those outside its letters are any."""
    first_logits = mx.sym.slice_axis(mx.sym.cast(choices.rows, "float32"), 1, 0, 1)
    return mx.sym.take(choices.logits, mx.sym.broadcast_add(first_logits, mx.sym.expand_dims(source.input("ramp"), 0)))


def emissions(state: Symbol, written: Written, words: int) -> Symbol:
    """Returns the probability (H, L, EMITTING) that the next token is this one, by each place and action."""
    chosen = mx.sym.expand_dims(mx.sym.broadcast_mul(mx.sym.one_hot(written.labels, words), written.generable), 2)
    token = mx.sym.batch_dot(mx.sym.slice_axis(state, 2, 0, words), mx.sym.BlockGrad(chosen)) + _LEAST_TOKEN
    matches = mx.sym.BlockGrad(mx.sym.expand_dims(written.matches > 0, 2))
    return mx.sym.slice_axis(state, 2, words, None) * mx.sym.concat(token, token, matches, dim=2)


def chances(state: Symbol, words: int) -> tuple[Symbol, Symbol]:
    """Returns the probabilities of writing each token (H, V), and of copying from each place (H, L)."""
    inserts, replaces, copies = mx.sym.split(mx.sym.slice_axis(state, 2, words, None), EMITTING, axis=2)
    generated = mx.sym.batch_dot(inserts + replaces, mx.sym.slice_axis(state, 2, 0, words), transpose_a=True)
    return mx.sym.flatten(generated), mx.sym.flatten(copies)


def first_state(source: Rows, words: int) -> Symbol:
    """Returns zeros (B, L, V + EMITTING)."""
    return mx.sym.broadcast_to(mx.sym.expand_dims(mx.sym.zeros_like(source.input("mask")), 2), (0, 0, words + EMITTING))


def loss(
    choices: Choices, labels: Written, target: Rows, source: Rows, words: int, smoothing: float
) -> tuple[Symbol, Trace]:
    """Returns the scores (T, 3) of `Operators.output_loss` and the trace. It needs the target's `longest`."""
    state, last, results = first_state(source, words), None, []
    for inputs in zip(*map(target.steps, (choices.rows, *labels)), strict=True):
        own_rows, *parts = map(mx.sym.BlockGrad, inputs)
        own, written = choices._replace(rows=own_rows), Written(*parts)
        state, trace = step(own, state, last or written, source, words)
        emitted, last = emissions(state, written, words), written
        total = mx.sym.sum(mx.sym.flatten(emitted), axis=1, keepdims=True) + _LEAST_TOTAL
        token_logits = mx.sym.slice_axis(padded(own, source), 2, 0, words)
        surprise = -mx.sym.sum(mx.sym.log_softmax(token_logits) * mx.sym.BlockGrad(token_logits > BANNED / 10), axis=2)
        generated = mx.sym.broadcast_div(mx.sym.sum(mx.sym.slice_axis(emitted, 2, 0, COPY), axis=2), total)
        spread = mx.sym.sum(mx.sym.BlockGrad(generated) * surprise, axis=1, keepdims=True) * (smoothing / words)
        nll = -mx.sym.log(total)
        results.append(mx.sym.concat(nll + spread, nll, mx.sym.BlockGrad(total > 0.5), mx.sym.stack(*trace, axis=1)))
    packed = target.unpad(mx.sym.stack(*results, axis=1))
    places, actions = mx.sym.split(mx.sym.BlockGrad(mx.sym.slice_axis(packed, 1, 3, None)), 2, squeeze_axis=True)
    return mx.sym.slice_axis(packed, 1, 0, 3), Trace(*map(mx.sym.BlockGrad, (places, actions)))
