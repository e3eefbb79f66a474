"""What the two ways of adding up gradients, `AllReduce` and `TreeSum`, have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from sockeye_lite.core.backend import NDArray, host_view, mx
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import Workers
from sockeye_lite.model.weights import Layout
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compressed_sum import CompressedSum
from sockeye_lite.training.distributed.compression import BLOCK, spans_of


class GradientSum(Stateful, ABC):
    """Adds up the gradients of all shards, so that each rank leaves with the same sum."""

    def __init__(
        self, gradients: Sequence[NDArray], layout: Layout, workers: Workers, communicator: Communicator
    ) -> None:
        """`gradients` has a flat array for each context."""
        self._gradients, self._workers, self._communicator = gradients, workers, communicator
        # On the CPU these are the gradients themselves.
        self._on_host = [gradient.as_in_context(mx.cpu()) for gradient in gradients]
        self._blocks = [host_view(gradient).reshape(-1, BLOCK) for gradient in self._on_host]
        self._spans = spans_of(layout.size)
        self._compressed: CompressedSum | None = None

    @abstractmethod
    def take(self, context: int, shard: int) -> None:
        """Is called on a context's thread, each time that its gradient holds that of a shard."""

    @abstractmethod
    def __call__(self) -> np.ndarray:
        """Returns the flat sum, which the caller may change. It is not finite if any shard's gradient was not."""

    def _fetch(self, context: int) -> np.ndarray:
        """Returns a context's gradient (blocks, BLOCK) on the host."""
        if self._on_host[context] is not self._gradients[context]:
            self._gradients[context].copyto(self._on_host[context]).wait_to_read()
        return self._blocks[context]

    def state_dict(self) -> State:
        """All ranks must call this together."""
        return {"residuals": self._compressed.gather_residuals() if self._compressed else []}

    def load_state_dict(self, state: State) -> None:
        if self._compressed:
            self._compressed.load_residuals(state["residuals"])
