"""The gradient of an embedding table, computed for only the rows that a batch reads.

MXNet would fill a whole table for each look-up, and add these up in one more. So with the native operators, a training
graph takes the looked-up rows as inputs, and their gradients are added to the table's afterwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sockeye_lite.core.backend import NDArray, Symbol, host_array, host_view, mx, shared_with
from sockeye_lite.model.parameters import Parameter
from sockeye_lite.ops.updates import NativeUpdates

SEPARATOR = "@"
_GRADIENT, _FROZEN = "gradient", "frozen"


def rows_input(table: Parameter, ids: Symbol) -> Symbol:
    """Returns the graph input that stands for `table.look_up(ids)`. `ids` must be a graph input too."""
    return mx.sym.var(f"{table.name}{SEPARATOR}{ids.name}")


def gradient_input(table: Parameter) -> Symbol:
    """Returns the graph input that stands for the memory of a table's gradient."""
    return mx.sym.var(f"{table.name}{SEPARATOR}{_GRADIENT}")


def frozen_input(table: Parameter) -> Symbol:
    """Returns the graph input that stands for a frozen table, as the native loss takes it."""
    return mx.sym.var(f"{table.name}{SEPARATOR}{_FROZEN}")


def with_idle_gradients(arrays: Sequence[NDArray]) -> list[NDArray]:
    """Returns views of inputs whose gradients their operators do not write.

    MXNet would allocate those gradients in each pass, and their changing places would soon make them resident. These
    share one place and stay there, so they take only address space.
    """
    views = [array.detach() for array in arrays]
    room = np.empty(max((array.size for array in arrays), default=0), np.float32)
    for view in views:
        mx.autograd.mark_variables([view], [shared_with(room.view(view.dtype)[: view.size].reshape(view.shape))])
    return views


def _clear(array: np.ndarray) -> None:
    array.view(np.uint8).fill(0)  # several times faster than with floats, or with MXNet's zeros


class _LookUp(NamedTuple):
    ids: np.ndarray  # (N,)
    rows: NDArray  # (N, width)
    gradient: NDArray  # theirs
    host_gradient: np.ndarray


class SparseGradient:
    """Serves these graph inputs for one table, and completes its gradient after each backward pass."""

    def __init__(self, table: NDArray, gradient: NDArray, arithmetic: NativeUpdates) -> None:
        self._table, self._gradient, self._arithmetic = host_view(table), gradient, arithmetic
        self._host_gradient = host_view(gradient)
        self._gradient_input: NDArray | None = None
        self._look_ups: list[_LookUp] = []
        self._written = False  # by the output layer, if the table is its weight too

    def input(self, name: str, feed: dict[str, np.ndarray]) -> NDArray:
        """Returns the value of a graph input. `name` is what follows the `SEPARATOR`."""
        if name == _GRADIENT:
            self._written = True
            if self._gradient_input is None:
                (self._gradient_input,) = with_idle_gradients([self._gradient])
            return self._gradient_input
        shape = (len(feed[name]), self._table.shape[1])
        (rows, host_rows), (gradient, host_gradient) = host_array(shape), host_array(shape)
        self._table.take(feed[name], axis=0, out=host_rows, mode="clip")  # which, unlike the default, needs no buffer
        _clear(host_gradient)
        mx.autograd.mark_variables([rows], [gradient])
        self._look_ups.append(_LookUp(feed[name], rows, gradient, host_gradient))
        return rows

    def finish(self) -> None:
        """Adds the gradients of the rows to the table's."""
        for each in (self._gradient, *(look_up.gradient for look_up in self._look_ups)):
            each.wait_to_read()
        if not self._written:
            _clear(self._host_gradient)
        if self._look_ups:
            ids, _, _, gradients = zip(*self._look_ups, strict=True)
            self._arithmetic.add_look_ups(self._host_gradient, ids, gradients)
        self._look_ups, self._written = [], False
