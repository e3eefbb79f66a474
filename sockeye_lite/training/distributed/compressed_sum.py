"""Adds up gradients that their senders have compressed, and keeps each sender's residual."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compression import BLOCK, Compressor, TwoBit, spans_of

logger = logging.getLogger(__name__)

_SILENCE_CHECK = 10  # the update at which a fixed threshold is judged


class CompressedSum:
    """The messages are added in the order of their senders, wherever those run."""

    def __init__(
        self,
        compressor: Compressor,
        senders_by_rank: Sequence[range],
        layout: Layout,
        workers: Workers,
        communicator: Communicator,
    ) -> None:
        self._compressor, self._layout, self._workers, self._communicator = compressor, layout, workers, communicator
        self._senders_by_rank, self._own = senders_by_rank, senders_by_rank[communicator.rank]
        self._spans = spans_of(layout.size)
        # All ranks must send as much, so some leave their last row unused.
        self._residuals = np.zeros((max(map(len, senders_by_rank)), layout.size // BLOCK, BLOCK), np.float32)
        self._exchanges = 0

    def __call__(self, gradients: Sequence[np.ndarray], total: np.ndarray) -> np.ndarray:
        """Takes the `gradients` of this rank's senders, each (blocks, BLOCK), and returns the flat sum of all ranks.

        If that is finite, it lies in `total`, which may be one of the gradients.
        """
        if not self._all_finite(gradients):  # one NaN would silence its place in a residual for good
            return np.full(total.size, np.nan, np.float32)
        compressor = self._compressor
        messages = np.zeros((*self._residuals.shape[:2], compressor.bytes_per_block), np.uint8)

        def encode(span: slice) -> None:
            for gradient, residual, message in zip(gradients, self._residuals, messages, strict=False):
                residual[span] += gradient[span]
                compressor.encode(residual[span], message[span])
                residual[span] -= compressor.decode(message[span])

        def decode(span: slice) -> None:
            total[span] = compressor.decode(first[span])
            for message in others:
                total[span] += compressor.decode(message[span])

        self._workers.map_small(encode, self._spans)
        first, *others = self._gather(messages)
        self._workers.map_small(decode, self._spans)
        self._exchanges += 1
        if isinstance(compressor, TwoBit) and self._exchanges in (1, _SILENCE_CHECK):
            _warn_if_silent(np.count_nonzero(total) / total.size)
        return total.reshape(-1)

    def _all_finite(self, gradients: Sequence[np.ndarray]) -> bool:
        def broken(span: slice) -> bool:
            return not all(np.isfinite(np.vdot(each[span], each[span])) for each in gradients)

        return not self._communicator.sum(np.array([sum(self._workers.map_small(broken, self._spans))]))[0]

    def _gather(self, own: np.ndarray) -> list[np.ndarray]:
        """Returns the rows of all ranks' arrays, one for each sender."""
        gathered = zip(self._communicator.gather(own), self._senders_by_rank, strict=True)
        return [row for rows, senders in gathered for row in rows[: len(senders)]]

    def gather_residuals(self) -> list[dict[str, np.ndarray]]:
        """Returns those of all senders, by parameter. All ranks must call this together."""
        return [self._layout.split(residual.reshape(-1)) for residual in self._gather(self._residuals)]

    def load_residuals(self, stored: Sequence[Mapping[str, np.ndarray]]) -> None:
        """With fewer senders than before, some take several residuals, so that no gradient is lost."""
        self._residuals.fill(0)
        for sender, residual in zip(self._own, self._residuals, strict=False):
            for each in stored[sender :: sum(map(len, self._senders_by_rank))]:
                for name, view in self._layout.split(residual.reshape(-1)).items():
                    view += each.get(name, 0)


def _warn_if_silent(share_sent: float) -> None:
    if share_sent < 0.001:
        logger.warning(
            "--gradient-compression-threshold is so high that only %.3f%% of the gradient was sent. "
            "Lower it, or use auto.",
            100 * share_sent,
        )
