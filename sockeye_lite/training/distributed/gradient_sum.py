"""Adds up the gradients of all shards in one order, so that the sum has the same bits on any workers.

The order is a binary tree, in which a node is the range of the shards below it. A group's shards are added one after
the other, and the groups by halves. A rank adds up the nodes within its own shards, and then the ranks do the rest.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sockeye_lite.core.backend import NDArray, host_view, mx
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import Layout
from sockeye_lite.ops.updates import NativeUpdates
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compression import BLOCK, CompressedSum, Compressor, spans_of
from sockeye_lite.training.distributed.shards import Shards

logger = logging.getLogger(__name__)

Tree = dict[range, tuple[range, range]]  # the two parts of each node that is not a single shard

_EXCHANGED_AT_ONCE = 1 << 22  # values of each node, which bounds the memory of the messages


class GradientSum(Stateful):
    """Gives each rank the same sum. With compression, each group is a sender that has its own residual."""

    def __init__(
        self,
        gradients: Sequence[NDArray],
        layout: Layout,
        workers: Workers,
        communicator: Communicator,
        shards: Shards,
        compressor: Compressor | None,
        kvstore: str | None,
        native: NativeUpdates | None = None,
    ) -> None:
        """`gradients` has a flat array for each context."""
        self._gradients, self._workers, self._communicator, self._shards = gradients, workers, communicator, shards
        self._native = native
        # On the CPU these are the gradients themselves.
        self._on_host = [gradient.as_in_context(mx.cpu()) for gradient in gradients]
        self._blocks = [host_view(gradient).reshape(-1, BLOCK) for gradient in self._on_host]
        self._spans = spans_of(layout.size)
        self._sums: list[tuple[range, np.ndarray]] = []  # of the highest nodes that are complete
        self._waiting: list[NDArray] = []  # for the store, until their group is complete

        self._tree, self._compressed, bytes_per_block = _tree(shards.groups), None, 4 * BLOCK
        if compressor and shards.compresses:
            self._tree = {node: parts for group in shards.groups for node, parts in _tree([group]).items()}
            self._compressed = CompressedSum(compressor, shards.groups_by_rank, layout, workers, communicator)
            bytes_per_block = compressor.bytes_per_block
        elif compressor:
            logger.warning("With a single worker there is nothing to compress, so gradients stay exact.")
        self.bytes_per_update = len(self._blocks[0]) * bytes_per_block
        if len(gradients) * communicator.size > 1:
            logger.info("Each worker sends %s bytes of gradient per update.", f"{self.bytes_per_update:,}")

        self._store = None
        if (kvstore or gradients[0].context.device_type != "cpu") and len(shards.groups) < shards.count:
            self._store = mx.kv.create(kvstore or "device")
            self._store.init(0, gradients[0])
        elif kvstore and self._compressed:
            logger.warning("--kvstore has no effect: compressed gradients are summed on the host.")

    def take(self, shards: range) -> None:
        """Adds up what it can after a round, in which the contexts' gradients have become those of these shards."""
        if shards.start == self._shards.own.start:
            self._sums = []
        additions, copies = [], []
        for node, values in self._through_store(shards) if self._store else self._fetched(shards):
            while self._sums and (parent := range(self._sums[-1][0].start, node.stop)) in self._tree:
                additions.append((first := self._sums.pop()[1], values))
                node, values = parent, first
            self._sums.append((node, values))
        for place, (node, values) in enumerate(self._sums):
            if shards.stop < self._shards.own.stop and any(values is each for each in self._blocks):
                copies.append((copy := np.empty_like(values), values))  # the next round overwrites it
                self._sums[place] = node, copy

        if self._native and additions:
            self._native.add_arrays(additions, self._workers.cores)
            additions = []

        def work(span: slice) -> None:
            for total, values in additions:
                total[span] += values[span]
            for copy, values in copies:
                copy[span] = values[span]

        if additions or copies:
            self._workers.map_small(work, self._spans)

    def _fetched(self, shards: range) -> Iterator[tuple[range, np.ndarray]]:
        """Yields each shard as a node, with its gradient (blocks, BLOCK) on the host."""
        for context, shard in enumerate(shards):
            if self._on_host[context] is not self._gradients[context]:
                self._gradients[context].copyto(self._on_host[context]).wait_to_read()
            yield range(shard, shard + 1), self._blocks[context]

    def _through_store(self, shards: range) -> Iterator[tuple[range, np.ndarray]]:
        """Yields each group that these shards complete, with its sum from MXNet's store."""
        assert self._store
        for context, shard in enumerate(shards):
            group, gradient = next(each for each in self._shards.groups if shard in each), self._gradients[context]
            self._waiting.append(gradient if group.stop <= shards.stop else gradient.copy())
            if shard == group[-1]:
                self._store.push(0, self._waiting)
                self._store.pull(0, self._on_host[context])
                self._on_host[context].wait_to_read()
                self._waiting = []
                yield group, self._blocks[context]

    def __call__(self) -> np.ndarray:
        """Returns the flat sum, which the caller may change. It is not finite if any shard's gradient was not."""
        own, self._sums = [values for _, values in self._sums], []
        total = own[0] if own else self._blocks[0]
        if self._compressed:
            return self._compressed(own, total)
        if self._communicator.size == len(self._shards.groups) == 2:  # two numbers have one sum in any order
            self._communicator.sum(total)
        elif self._communicator.size > 1:
            self._sum_ranks([values.reshape(-1) for values in own], total.reshape(-1))
        return total.reshape(-1)

    def _sum_ranks(self, own: Sequence[np.ndarray], total: np.ndarray) -> None:
        """Each rank gets one slice of all nodes' sums, and finishes the tree for it. `total` may be among the `own`."""
        root, ranks = range(self._shards.count), self._communicator.size
        nodes_by_rank = [self._highest_nodes(root, shards) for shards in self._shards.by_rank]
        for start in range(0, len(total), _EXCHANGED_AT_ONCE):
            piece = total[start : start + _EXCHANGED_AT_ONCE]
            sent = np.zeros((max(map(len, nodes_by_rank)), ranks, math.ceil(len(piece) / ranks)), np.float32)
            for slices, values in zip(sent, own, strict=False):
                slices.reshape(-1)[: len(piece)] = values[start : start + len(piece)]
            received = list(map(self._communicator.exchange, sent))
            sums = {
                node: received[place][rank]
                for rank, nodes in enumerate(nodes_by_rank)
                for place, node in enumerate(nodes)
            }
            piece[:] = self._communicator.gather(self._add_up(sums, root)).reshape(-1)[: len(piece)]

    def _highest_nodes(self, node: range, shards: range) -> list[range]:
        """Returns the fewest nodes, at or below `node`, that cover those of its shards that are among `shards`."""
        if shards.start <= node.start and node.stop <= shards.stop:
            return [node]
        if shards.stop <= node.start or node.stop <= shards.start:
            return []
        return [each for part in self._tree[node] for each in self._highest_nodes(part, shards)]

    def _add_up(self, sums: Mapping[range, np.ndarray], node: range) -> np.ndarray:
        """Returns a node's sum. It lies in the first of the `sums` that cover the node."""
        if node in sums:
            return sums[node]
        first, second = (self._add_up(sums, part) for part in self._tree[node])
        first += second
        return first

    def state_dict(self) -> State:
        """All ranks must call this together."""
        return {"residuals": self._compressed.gather_residuals() if self._compressed else []}

    def load_state_dict(self, state: State) -> None:
        if self._compressed:
            self._compressed.load_residuals(state["residuals"])


def _tree(groups: Sequence[range]) -> Tree:
    whole = range(groups[0].start, groups[-1].stop)
    if len(groups) == 1:
        return {whole[: size + 1]: (whole[:size], whole[size : size + 1]) for size in range(1, len(whole))}
    middle = math.ceil(len(groups) / 2)
    halves = range(whole.start, groups[middle].start), range(groups[middle].start, whole.stop)
    return {whole: halves} | _tree(groups[:middle]) | _tree(groups[middle:])
