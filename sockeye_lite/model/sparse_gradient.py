"""The gradient of an embedding table, computed for only the rows that a batch reads.

MXNet would fill a whole table for each look-up, and add these up in one more. So with the native operators, a training
graph takes the looked-up rows as inputs, and their gradients are added to the table's afterwards.
"""

from typing import NamedTuple

import numpy as np

from sockeye_lite.core.backend import NDArray, Symbol, host_view, mx, to_device
from sockeye_lite.model.parameters import Parameter
from sockeye_lite.ops.updates import Updates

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


def with_idle_gradient(array: NDArray) -> NDArray:
    """Returns a view of an input whose gradient its operator does not write.

    MXNet would allocate that gradient in each pass, and its changing place would soon make it resident. This one stays
    where it is, so it takes only address space.
    """
    view = array.detach()
    mx.autograd.mark_variables([view], [mx.nd.empty(array.shape)])
    return view


class _LookUp(NamedTuple):
    ids: np.ndarray  # (N,)
    rows: NDArray  # (N, width)
    gradient: NDArray  # theirs


class SparseGradient:
    """Serves these graph inputs for one table, and completes its gradient after each backward pass."""

    def __init__(self, table: NDArray, gradient: NDArray, arithmetic: Updates) -> None:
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
                self._gradient_input = with_idle_gradient(self._gradient)
            return self._gradient_input
        rows = to_device(self._table[feed[name]], mx.cpu())
        gradient = mx.nd.empty(rows.shape)
        host_view(gradient).fill(0)  # several times faster than MXNet's zeros
        mx.autograd.mark_variables([rows], [gradient])
        self._look_ups.append(_LookUp(feed[name], rows, gradient))
        return rows

    def finish(self) -> None:
        """Adds the gradients of the rows to the table's."""
        self._gradient.wait_to_read()
        if not self._written:
            self._host_gradient.fill(0)
        if self._look_ups:
            self._arithmetic.add_rows(self._host_gradient, *self._sums_by_id())
        self._look_ups, self._written = [], False

    def _sums_by_id(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the distinct ids (U,) and their summed gradients (U, width). The order of the sums is MXNet's."""
        ids = np.unique(np.concatenate([each.ids for each in self._look_ups]))
        sums = np.zeros((len(self._look_ups), len(ids), self._table.shape[1]), np.float32)
        for total, each in zip(sums, self._look_ups, strict=True):
            self._arithmetic.add_rows(total, ids.searchsorted(each.ids), host_view(each.gradient))
        return ids, sums.sum(axis=0)
