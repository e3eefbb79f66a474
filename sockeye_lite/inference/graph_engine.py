"""The engine that runs any model as MXNet graphs, on the CPU or on GPUs."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from sockeye_lite.core.backend import Symbol
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.workers import DeviceOptions, Workers
from sockeye_lite.data_io.batching import BatchOptions, Pairs, by_length
from sockeye_lite.inference.engine import Engine, OpenDecoder, Taps
from sockeye_lite.inference.incremental import IncrementalDecoder, PointingDecoder
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.heads import Feed
from sockeye_lite.model.network import Network
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.weights import Weights
from sockeye_lite.ops import Rows, choose_operators

T = TypeVar("T")


def read_taps(replica: Replica, feed: Feed, names: Sequence[str]) -> list[dict[str, np.ndarray]]:
    """Returns for each pair of `feed` its rows of these `Rows.taps`. Those of the source are named encoder.*."""
    network, longest = replica.network, replica.network.unrolled_lengths(feed)

    def build() -> Sequence[list[Symbol]]:
        source, target = Rows("source", longest=longest[0]), Rows("target", longest=longest[1])
        network.decode(target, source)
        taps = source.taps | target.taps
        if missing := set(names) - set(taps):
            raise InputError(f"The {network.config.options.decoder} decoder does not show its {min(missing)}.")
        return [[taps[name]() for name in names]]

    (arrays,) = replica.run_groups(("taps", tuple(names), longest), build, feed)
    by_pair = [
        np.split(array.asnumpy(), feed["source" if name.startswith("encoder.") else "target"].starts[1:])
        for name, array in zip(names, arrays, strict=True)
    ]
    return [dict(zip(names, each, strict=True)) for each in zip(*by_pair, strict=True)]


class GraphEngine(Engine):
    """Keeps a replica of each model for each context."""

    def __init__(self, models: Sequence[ModelBundle], devices: DeviceOptions) -> None:
        contexts = devices.contexts()
        operators = choose_operators(devices.kernels, contexts[0])
        networks = [Network(model.config, operators) for model in models]
        self._weights = [
            Weights.holding(model.weights, network.parameters.values(), contexts)
            for model, network in zip(models, networks, strict=True)
        ]
        self._points = any(network.head.points for network in networks)
        self._contexts, self._cores = contexts, devices.cores
        self._workers = Workers(contexts, self._cores)
        self._idle: queue.SimpleQueue[list[Replica]] = queue.SimpleQueue()
        for context in contexts:
            self._idle.put([Replica(*model, context) for model in zip(networks, self._weights, strict=True)])
        self._unusable: str | None = None  # why this process cannot use the engine
        super().__init__(models, self._workers.count)

    def restart_after_fork(self) -> None:
        if self._contexts[0].device_type != "cpu":
            self._unusable = "A model on a GPU does not survive a fork. Load it in the child process."
        elif self._idle.qsize() < len(self._contexts):  # MXNet's locks may then be held for ever
            self._unusable = "The process was forked while another thread used this model. Fork between calls."
        else:
            self._workers = Workers(self._contexts, self._cores)

    def set_weights(self, members: Sequence[Mapping[str, np.ndarray]]) -> None:
        for weights, values in zip(self._weights, members, strict=True):
            weights.load(values)

    def with_graphs(self, feature: str) -> Engine:
        return self

    def taps(self, pairs: Pairs, names: Sequence[str], batching: BatchOptions, feature: str) -> list[Taps]:
        def tap_batch(batch: np.ndarray) -> list[Taps]:
            with self._replicas() as replicas:
                return read_taps(replicas[0], self._collators[0].pairs(pairs, batch), names)

        return self._in_order(tap_batch, by_length(pairs, batching) if len(pairs) else [])

    def _decoders(self, settings: dict[str, Any]) -> OpenDecoder:
        kind = PointingDecoder if self._points else IncrementalDecoder

        @contextlib.contextmanager
        def open_decoder(sources: Sequence[Feed]) -> Iterator[IncrementalDecoder]:
            with self._replicas() as replicas:
                yield kind(replicas, sources, self._collators[0].target_special, **settings)

        return open_decoder

    def _scorer(self, member: int) -> Callable[[Feed], np.ndarray]:
        def score(pairs: Feed) -> np.ndarray:
            with self._replicas() as replicas:
                return replicas[member].score(pairs)[:, 1]

        return score

    def _map(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        if self._unusable:
            raise RunError(self._unusable)
        return self._workers.map(work, items)

    @contextlib.contextmanager
    def _replicas(self) -> Iterator[list[Replica]]:
        replicas = self._idle.get()
        try:
            yield replicas
        finally:
            self._idle.put(replicas)
