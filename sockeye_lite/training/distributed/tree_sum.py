"""Adds up the gradients of fixed shards in one binary tree, so that the sum has the same bits on any layout.

A node of the tree is the range of the shards below it. Its sum is that of its first half plus that of its second.
A context adds up the nodes that lie within its own shards, then its rank does, and at last the ranks do together.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from sockeye_lite.core.backend import NDArray
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compressed_sum import CompressedSum
from sockeye_lite.training.distributed.compression import Compressor
from sockeye_lite.training.distributed.gradient_sum import GradientSum
from sockeye_lite.training.distributed.shards import FixedShards

Sums = dict[range, np.ndarray]  # by node

_EXCHANGED_AT_ONCE = 1 << 22  # values of each node, which bounds the memory of the messages


class TreeSum(GradientSum):
    """With compression, each shard is a sender that has its own residual, and the tree is not needed."""

    def __init__(
        self,
        gradients: Sequence[NDArray],
        layout: Layout,
        workers: Workers,
        communicator: Communicator,
        compressor: Compressor | None,
        shards: FixedShards,
    ) -> None:
        super().__init__(gradients, layout, workers, communicator)
        self._shards, self._root = shards, range(shards.count)
        self._nodes_by_rank = [_highest_nodes(self._root, own) for own in shards.by_rank]
        self._sums: list[Sums] = [{} for _ in gradients]  # of each context
        if compressor:
            self._compressed = CompressedSum(compressor, shards.by_rank, layout, workers, communicator)

    def take(self, context: int, shard: int) -> None:
        sums, own = self._sums[context], self._shards.by_context[context]
        node, values = range(shard, shard + 1), self._fetch(context)
        if shard == own[0]:
            sums.clear()  # an update that was skipped has left its own
        while not self._compressed and (first_half := _half_before(node)) in sums:
            sums[first_half] += values
            node, values = range(first_half.start, node.stop), sums.pop(first_half)
        is_overwritten = len(node) == 1 and shard != own[-1]
        sums[node] = values.copy() if is_overwritten else values

    def __call__(self) -> np.ndarray:
        sums = {node: values for own in self._sums for node, values in own.items()}
        for own in self._sums:
            own.clear()
        total = next(iter(sums.values()), self._blocks[0])
        if self._compressed:
            return self._compressed(list(sums.values()), total)
        nodes = self._nodes_by_rank[self._communicator.rank]
        self._workers.map_small(lambda span: [_add_up(sums, node, span) for node in nodes], self._spans)
        if self._communicator.size > 1:
            by_start = {node.start: values.reshape(-1) for node, values in sums.items()}
            self._sum_ranks([by_start[node.start] for node in nodes], total.reshape(-1))
        return total.reshape(-1)

    def _sum_ranks(self, own: Sequence[np.ndarray], total: np.ndarray) -> None:
        """Each rank gets one slice of all nodes' sums, and finishes the tree for it. `total` may be among the `own`."""
        ranks, most = self._communicator.size, max(map(len, self._nodes_by_rank))
        for start in range(0, len(total), _EXCHANGED_AT_ONCE):
            piece = total[start : start + _EXCHANGED_AT_ONCE]
            sent = np.zeros((most, ranks, -(-len(piece) // ranks)), np.float32)
            for slices, values in zip(sent, own, strict=False):
                slices.reshape(-1)[: len(piece)] = values[start : start + len(piece)]
            received = list(map(self._communicator.exchange, sent))
            sums = {
                node: received[place][rank]
                for rank, nodes in enumerate(self._nodes_by_rank)
                for place, node in enumerate(nodes)
            }
            piece[:] = self._communicator.gather(_add_up(sums, self._root, slice(None))).reshape(-1)[: len(piece)]


def _halves(node: range) -> tuple[range, range]:
    return node[: len(node) // 2], node[len(node) // 2 :]


def _half_before(node: range) -> range:
    """Returns the first half of the node whose second half this one is, or else an empty range."""
    return range(node.start - len(node), node.start) if node.start // len(node) % 2 else range(0)


def _highest_nodes(node: range, shards: range) -> list[range]:
    """Returns the fewest nodes, at or below `node`, that cover those of its shards that are among `shards`."""
    if all(shard in shards for shard in node):
        return [node]
    return [each for half in _halves(node) for each in _highest_nodes(half, shards)] if len(node) > 1 else []


def _add_up(sums: Mapping[range, np.ndarray], node: range, span: slice) -> np.ndarray:
    """Returns a span of a node's sum. It lies in the first of the `sums` that cover the node."""
    if node in sums:
        return sums[node][span]
    first, second = (_add_up(sums, half, span) for half in _halves(node))
    first += second
    return first
