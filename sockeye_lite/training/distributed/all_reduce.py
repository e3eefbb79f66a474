"""Adds up the gradients of all contexts and ranks, so that each rank leaves with the same sum."""

import logging
from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.backend import NDArray, host_view, mx
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compression import BLOCK, Compressor, TwoBit

logger = logging.getLogger(__name__)

_SPAN_BLOCKS = 512
_SILENCE_CHECK = 10  # the update at which a fixed threshold is judged


class AllReduce(Stateful):
    """Sums gradients. It compresses them between ranks if there are several, or else between contexts."""

    def __init__(
        self,
        gradients: Sequence[NDArray],
        layout: Layout,
        workers: Workers,
        communicator: Communicator,
        compressor: Compressor | None,
        kvstore: str | None,
    ) -> None:
        self._gradients, self._layout, self._workers, self._communicator = gradients, layout, workers, communicator
        # On the CPU these are the gradients themselves.
        self._on_host = [gradient.as_in_context(mx.cpu()) for gradient in gradients]
        self._blocks = [host_view(gradient).reshape(-1, BLOCK) for gradient in self._on_host]
        self._spans = [slice(start, start + _SPAN_BLOCKS) for start in range(0, len(self._blocks[0]), _SPAN_BLOCKS)]
        self._local_senders = 1 if communicator.size > 1 else len(gradients)
        self._compressor = compressor if self._local_senders * communicator.size > 1 else None
        self._residuals = np.zeros((self._local_senders if self._compressor else 0, *self._blocks[0].shape), np.float32)
        self._exchanges = 0
        self._store = None
        if (kvstore or gradients[0].context.device_type != "cpu") and not (self._compressor and communicator.size == 1):
            self._store = mx.kv.create(kvstore or "device")
            self._store.init(0, gradients[0])
        elif kvstore:
            logger.warning("--kvstore has no effect: compressed gradients are summed on the host.")
        if compressor and not self._compressor:
            logger.warning("With a single worker there is nothing to compress, so gradients stay exact.")
        elif self._local_senders * communicator.size > 1:
            logger.info("Each worker sends %s bytes of gradient per update.", f"{self.bytes_per_update:,}")

    @property
    def bytes_per_update(self) -> int:
        return len(self._blocks[0]) * (self._compressor.bytes_per_block if self._compressor else 4 * BLOCK)

    def __call__(self) -> np.ndarray:
        """Returns the flat sum, which the caller may change. It is not finite if any worker's gradient was not."""
        if self._compressor and self._communicator.size == 1:
            self._fetch()
        else:
            self._sum_contexts()
        if not self._compressor:
            self._communicator.sum(self._blocks[0])
        elif self._all_finite():  # one NaN would silence its place in a residual for good
            self._exchange(self._compressor)
        else:
            return np.full(self._layout.size, np.nan, np.float32)
        return self._blocks[0].reshape(-1)

    def _fetch(self) -> None:
        for gradient, on_host in zip(self._gradients, self._on_host, strict=True):
            if on_host is not gradient:
                gradient.copyto(on_host).wait_to_read()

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

    def _all_finite(self) -> bool:
        def broken(span: slice) -> bool:
            return not all(np.isfinite(np.vdot(each[span], each[span])) for each in self._blocks[: self._local_senders])

        return not self._communicator.sum(np.array([sum(self._workers.map_small(broken, self._spans))]))[0]

    def _exchange(self, compressor: Compressor) -> None:
        senders, total = self._blocks[: self._local_senders], self._blocks[0]
        messages = np.empty((len(senders), len(total), compressor.bytes_per_block), np.uint8)

        def encode(span: slice) -> None:
            for gradient, residual, message in zip(senders, self._residuals, messages, strict=True):
                residual[span] += gradient[span]
                compressor.encode(residual[span], message[span])
                residual[span] -= compressor.decode(message[span])

        def decode(span: slice) -> None:
            total[span] = compressor.decode(received[0, span])
            for message in received[1:]:
                total[span] += compressor.decode(message[span])

        self._workers.map_small(encode, self._spans)
        received = self._communicator.gather(messages).reshape(-1, *messages.shape[1:])
        self._workers.map_small(decode, self._spans)
        self._exchanges += 1
        if isinstance(compressor, TwoBit) and self._exchanges in (1, _SILENCE_CHECK):
            self._warn_if_silent(np.count_nonzero(total) / total.size)

    def _warn_if_silent(self, share_sent: float) -> None:
        if share_sent < 0.001:
            logger.warning(
                "--gradient-compression-threshold is so high that only %.3f%% of the gradient was sent. "
                "Lower it, or use auto.",
                100 * share_sent,
            )

    def state_dict(self) -> State:
        """Returns the residuals of all senders. All ranks must call this together."""
        residuals = self._communicator.gather(self._residuals).reshape(-1, self._layout.size)
        return {"residuals": [self._layout.split(residual) for residual in residuals]}

    def load_state_dict(self, state: State) -> None:
        """Restores the residuals. With fewer senders than before, some take several, so that no gradient is lost."""
        senders = len(self._residuals) * self._communicator.size
        for place, residual in enumerate(self._residuals):
            residual[:] = 0
            for stored in state["residuals"][self._communicator.rank + place :: senders]:
                for name, view in self._layout.split(residual.reshape(-1)).items():
                    view += stored.get(name, 0)
