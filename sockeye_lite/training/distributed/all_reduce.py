"""Adds up one gradient from each context of each rank, in whatever order is fastest."""

import logging
from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.backend import NDArray, mx
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compressed_sum import CompressedSum
from sockeye_lite.training.distributed.compression import BLOCK, Compressor
from sockeye_lite.training.distributed.gradient_sum import GradientSum

logger = logging.getLogger(__name__)


class AllReduce(GradientSum):
    """It compresses the gradients between ranks if there are several, or else between contexts."""

    def __init__(
        self,
        gradients: Sequence[NDArray],
        layout: Layout,
        workers: Workers,
        communicator: Communicator,
        compressor: Compressor | None,
        kvstore: str | None,
    ) -> None:
        super().__init__(gradients, layout, workers, communicator)
        ranks, alone = communicator.size, len(gradients) * communicator.size == 1
        if compressor and alone:
            logger.warning("With a single worker there is nothing to compress, so gradients stay exact.")
            compressor = None
        if compressor:
            senders = [range(rank, rank + 1) for rank in range(ranks)] if ranks > 1 else [range(len(gradients))]
            self._compressed = CompressedSum(compressor, senders, layout, workers, communicator)
        self._contexts_send = bool(compressor) and ranks == 1
        self._store = None
        if (kvstore or gradients[0].context.device_type != "cpu") and not self._contexts_send:
            self._store = mx.kv.create(kvstore or "device")
            self._store.init(0, gradients[0])
        elif kvstore:
            logger.warning("--kvstore has no effect: compressed gradients are summed on the host.")
        self.bytes_per_update = len(self._blocks[0]) * (compressor.bytes_per_block if compressor else 4 * BLOCK)
        if not alone:
            logger.info("Each worker sends %s bytes of gradient per update.", f"{self.bytes_per_update:,}")

    def take(self, context: int, shard: int) -> None:
        """Leaves the gradient where it is, since a context has only one shard."""

    def __call__(self) -> np.ndarray:
        total = self._blocks[0]
        if self._contexts_send:
            sent = list(map(self._fetch, range(len(self._blocks))))
        else:
            self._sum_contexts()
            sent = [total]
        return self._compressed(sent, total) if self._compressed else self._communicator.sum(total).reshape(-1)

    def _sum_contexts(self) -> None:
        def add(span: slice) -> None:
            for other in self._blocks[1:]:
                self._blocks[0][span] += other[span]

        if self._store:
            self._store.push(0, list(self._gradients))
            self._store.pull(0, self._on_host[0])
            self._on_host[0].wait_to_read()
        elif len(self._blocks) > 1:
            self._workers.map_small(add, self._spans)
