"""Runs a network's graphs on one MXNet context."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sockeye_lite.core.backend import Context, NDArray, Symbol, mx, to_device
from sockeye_lite.model.heads import Feed
from sockeye_lite.model.loss import LossGraph
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import Role
from sockeye_lite.model.sparse_gradient import SEPARATOR, SparseGradient, frozen_input, with_idle_gradients
from sockeye_lite.model.weights import Layout, Weights
from sockeye_lite.ops.fusion import fuse


class Replica:
    """Holds the cached graphs and the gradient of one context. Only one thread may use it at a time."""

    def __init__(self, network: Network, weights: Weights, context: Context, trained: Layout | None = None) -> None:
        """The parameters in `trained` get gradients, in one flat array of that layout."""
        self.network = network
        self._context = mx.cpu() if context.device_type == "cpu" else context  # CPU contexts share their weights
        self._weights = weights.on(context)
        self._graphs: dict[Hashable, tuple[Any, list[str]]] = {}
        self._group_sizes: dict[Hashable, list[int]] = {}
        self._sparse: dict[str, SparseGradient] = {}
        output = network.head.weight
        self._frozen_output = {frozen_input(output).name: output.name} if output.frozen and network.ops.updates else {}
        if trained:
            self.gradient = mx.nd.zeros(trained.size, self._context)
            for name, gradient in trained.split(self.gradient).items():
                mx.autograd.mark_variables([self._weights[name]], [gradient])
                if name in network.sparse_tables and network.ops.updates:
                    self._sparse[name] = SparseGradient(self._weights[name], gradient, network.ops.updates)
            self.rebind({})

    def release(self, frozen: Iterable[str]) -> None:
        """Lets go of these frozen weights, until `rebind`."""
        self._weights |= dict.fromkeys([*frozen, *self._frozen_output])

    def rebind(self, frozen: Mapping[str, NDArray]) -> None:
        """Reads these frozen weights from other arrays from now on."""
        self._weights |= frozen
        self._weights |= self._idle_gradients()

    def _idle_gradients(self) -> dict[str, NDArray]:
        """Returns views of the frozen weights that native operators take, each with a gradient that stays unwritten."""
        network, names = self.network, dict(self._frozen_output)
        if network.ops.fuses:  # one operator then takes them all at once
            names |= {
                name: name for name, each in network.parameters.items() if each.frozen and each.role is Role.MATRIX
            }
        return dict(zip(names, with_idle_gradients([self._weights[name] for name in names.values()]), strict=True))

    def run(self, key: Hashable, build: Callable[[], Symbol], feed: Feed, *, record: bool = False) -> list[NDArray]:
        """Runs the graph that `build` makes the first time that `key` is seen."""
        if key not in self._graphs:
            with self.network.building:
                symbol = build()
                self._graphs[key] = mx.nd.CachedOp(symbol), symbol.list_inputs()
        graph, names = self._graphs[key]
        inputs = [self._weights[name] if name in self._weights else self._input(name, feed) for name in names]
        # Always in training mode: outside it, oneDNN may reorder the shared weights in place.
        with mx.autograd.record() if record else mx.autograd.train_mode():
            outputs = graph(*inputs)
        return outputs if isinstance(outputs, list) else [outputs]

    def run_groups(self, key: Hashable, build: Callable[[], Sequence[list[Symbol]]], feed: Feed) -> list[list[NDArray]]:
        """Does what `run` does, for a graph whose outputs come in lists."""

        def build_flat() -> Symbol:
            groups = build()
            self._group_sizes[key] = [len(group) for group in groups]
            return mx.sym.Group([symbol for group in groups for symbol in group])

        outputs = iter(self.run(key, build_flat, feed))
        return [list(itertools.islice(outputs, size)) for size in self._group_sizes[key]]

    def score(self, feed: Feed) -> np.ndarray:
        """Returns (T, 3) without dropout: the loss, the negative log-likelihood, and 1 where the label ranks first."""
        return self._loss(feed, training=False, smoothing=0)[1].asnumpy()

    def backpropagate(self, feeds: Sequence[Feed], smoothing: float) -> np.ndarray:
        """Sets `gradient` to that of the loss summed over `feeds`, with dropout. Returns the summed scores (3,)."""
        totals, earlier = np.zeros(3), None
        for number, feed in enumerate(feeds):
            if number:
                earlier = (
                    self.gradient.copy() if earlier is None else mx.nd.elemwise_add(earlier, self.gradient, out=earlier)
                )
            if self.network.ops.draws_random_numbers:
                mx.random.seed(feed["target"].reference_seed, self._context)
            loss, scores = self._loss(feed, training=True, smoothing=smoothing)
            loss.backward()
            for table in self._sparse.values():
                table.finish()
            totals += scores.asnumpy().sum(axis=0, dtype=np.float64)
        if earlier is not None:
            self.gradient += earlier
        if not feeds:
            self.gradient[:] = 0
        self.gradient.wait_to_read()
        return totals

    def _loss(self, feed: Feed, *, training: bool, smoothing: float) -> list[NDArray]:
        graph = LossGraph(training, smoothing, self.network.unrolled_lengths(feed), len(feed.get("sampled_ids", ())))

        def build() -> Symbol:
            symbol = graph.build(self.network)
            return fuse(symbol, self._is_weight, self._is_trained) if training and self.network.ops.fuses else symbol

        return self.run(graph, build, feed, record=training)

    def _is_weight(self, name: str) -> bool:
        return name in self._weights or SEPARATOR in name

    def _is_trained(self, name: str) -> bool:
        return self._is_weight(name) and not self.network.parameters[name.partition(SEPARATOR)[0]].frozen

    def _input(self, name: str, feed: Feed) -> NDArray:
        table, separator, what = name.partition(SEPARATOR)
        if separator:
            return self._sparse[table].input(what, feed)
        owner, _, array = name.partition(":")
        value = feed[owner].array(array) if array else feed[owner]
        return to_device(value, self._context) if isinstance(value, np.ndarray) else value
