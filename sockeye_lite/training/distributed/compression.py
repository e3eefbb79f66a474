"""Gradient compression with error feedback: a sender sends what fits, and keeps the rest as its residual.

Gradients travel in blocks of BLOCK values, none of which spans two parameters.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sockeye_lite.core import bfloat16
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import ALIGNMENT as BLOCK
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator

logger = logging.getLogger(__name__)

_SPAN_BLOCKS = 512
# Each byte's four values, from its codes: 1 is plus the threshold, 2 is minus.
_SIGNS = np.array([0, 1, -1, 0], np.float32)[(np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3]

_SILENCE_CHECK = 10  # the update at which a fixed threshold is judged


class _Threshold(str):
    def __init__(self, text: str) -> None:
        try:
            if text == "auto" or 0 < float(text) < math.inf:
                return
        except ValueError:
            pass
        raise ValueError("auto or a number above 0")


@dataclass(frozen=True)
class CompressionOptions(Options):
    """Several contexts and hosts"""

    gradient_compression_type: str | None = option(
        None, "2bit sends minus t, zero or plus t; bf16 sends half of each number.", choices=("2bit", "bf16")
    )
    gradient_compression_threshold: _Threshold = option(
        "auto",
        "t, for the gradient summed over a sender's tokens. auto scales it to each part of each tensor.",
        needs="gradient_compression_type",
    )


class Compressor(ABC):
    bytes_per_block: int

    @abstractmethod
    def encode(self, values: np.ndarray, message: np.ndarray) -> None:
        """Compresses float32 `values` (blocks, BLOCK) into the uint8 `message` (blocks, bytes_per_block)."""

    @abstractmethod
    def decode(self, message: np.ndarray) -> np.ndarray: ...


class TwoBit(Compressor):
    """MXNet's scheme: t for values at or above t, -t for those at or below -t, and otherwise 0."""

    bytes_per_block = BLOCK // 4

    def __init__(self, threshold: float) -> None:
        self.threshold = np.float32(threshold)

    def encode(self, values: np.ndarray, message: np.ndarray) -> None:
        message[:] = _pack(values, self.threshold)

    def decode(self, message: np.ndarray) -> np.ndarray:
        return _unpack(message, self.threshold)


class ScaledTwoBit(Compressor):
    """Two bits per value, with a t for each block: its root mean square, sent for values nearer to it than to 0."""

    bytes_per_block = BLOCK // 4 + 4

    def encode(self, values: np.ndarray, message: np.ndarray) -> None:
        size = np.sqrt(np.einsum("ij,ij->i", values, values) / np.float32(BLOCK))[:, None]
        message[:, 4:] = _pack(values, np.maximum(size / 2, np.float32(1e-30)))
        message[:, :4] = size.view(np.uint8)

    def decode(self, message: np.ndarray) -> np.ndarray:
        return _unpack(message[:, 4:], message[:, :4].copy().view(np.float32))


class BFloat16(Compressor):
    """Rounds each float32 to bfloat16."""

    bytes_per_block = 2 * BLOCK

    def encode(self, values: np.ndarray, message: np.ndarray) -> None:
        message.view(np.uint16)[:] = bfloat16.narrow(values)

    def decode(self, message: np.ndarray) -> np.ndarray:
        return bfloat16.widen(message.view(np.uint16))


def _pack(values: np.ndarray, threshold: Any) -> np.ndarray:
    codes = (values >= threshold).view(np.uint8) + 2 * (values <= -threshold).view(np.uint8)
    # The product moves the low bits of a word's four bytes into its top byte.
    return ((codes.view("<u4") * np.uint32(0x01041040)) >> 24).astype(np.uint8)


def _unpack(codes: np.ndarray, size: Any) -> np.ndarray:
    values: np.ndarray = _SIGNS.take(codes, axis=0).reshape(len(codes), BLOCK)
    values *= size
    return values


def spans_of(size: int) -> list[slice]:
    """Cuts the blocks of a gradient with `size` values into the tasks of threads."""
    return [slice(start, start + _SPAN_BLOCKS) for start in range(0, size // BLOCK, _SPAN_BLOCKS)]


def create_compressor(params: Mapping[str, Any] | None) -> Compressor | None:
    """Returns the compressor for the result of `gradient_compression_params`."""
    if params is None:
        return None
    options = CompressionOptions(params.get("type"), params.get("threshold", "auto"))
    threshold = options.gradient_compression_threshold
    if options.gradient_compression_type is None:
        raise InputError("Gradient compression needs a type: 2bit or bf16.")
    if options.gradient_compression_type == "bf16":
        return BFloat16()
    return ScaledTwoBit() if threshold == "auto" else TwoBit(float(threshold))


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
