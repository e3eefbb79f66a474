"""Estimates the memory of training. It refuses what cannot fit, and splits a batch where smaller passes are enough.

A split changes the rounding of an update. So it follows only from the model, the batch and a limit, never from the
memory that happens to be free, and the training state keeps that limit.
"""

import logging
import math
import socket

import numpy as np

from sockeye_lite.core.backend import MAX_ARRAY_SIZE, Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.memory_limit import memory_limit
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.data_io.batching import split_evenly
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import Role
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.shards import Shards
from sockeye_lite.training.optimizers import OPTIMIZERS
from sockeye_lite.training.settings import TrainingSettings

logger = logging.getLogger(__name__)

_FLOAT_BYTES = 4
_PROGRAM_BYTES = 300_000_000  # Python, MXNet, the tokenizers and a window of the corpus
_SMALLER_MODEL = (
    "For a smaller model, lower --num-layers, the widths (such as --transformer-model-size and "
    "--transformer-feed-forward-num-hidden) or the vocabulary (--num-words, --subwords)."
)


class MemoryPlan(Stateful):
    """Decides into how many passes a context splits a shard."""

    def __init__(
        self,
        network: Network,
        context: Context,
        shards: Shards,
        train_iter: BaseParallelSampleIter,
        settings: TrainingSettings,
        communicator: Communicator,
        compresses: bool,
    ) -> None:
        """Refuses a run that does not fit, however it is split. It allocates nothing. All ranks must call it."""
        self._network, self._settings, self._contexts = network, settings, len(shards.by_context)
        self._may_split = not shards.fixed  # the limit would then decide the bits
        self._on_host = context.device_type == "cpu"  # a GPU's own memory is not estimated
        sizes = [(each.size, each.frozen) for each in network.parameters.values()]
        weights, self._trained = sum(size for size, _ in sizes), sum(size for size, frozen in sizes if not frozen)
        if weights > MAX_ARRAY_SIZE:
            raise InputError(
                f"The model has {weights:,} weights, and MXNet's limit is {MAX_ARRAY_SIZE:,}. {_SMALLER_MODEL}"
            )
        optimizer = settings.optimizer
        copies = _gradient_copies(shards, communicator.size, compresses)
        copies += len(OPTIMIZERS[optimizer.optimizer].slots) + bool(optimizer.ema_decay)
        self._fixed = _PROGRAM_BYTES + _FLOAT_BYTES * (weights + copies * self._trained)
        self._row_bytes, self._scratch = _activation_bytes(network, settings.update.softmax_samples)
        self._share, self._longest_pair, self._share_tokens = self._largest_share(train_iter, shards.count)

        self._own_limit, self._source = _shared_limit(communicator)
        self._limit = self._own_limit
        if (least := self._least_peak()) > self._limit:
            raise InputError(
                f"Training this model takes about {_gigabytes(least)}, but {self._source} {_gigabytes(self._limit)}. "
                f"{self._advice()}"
            )
        if self._unsplit_peak() > self._limit:
            logger.info("Batches are split into smaller passes, because %s %s.", self._source, _gigabytes(self._limit))

    @property
    def peak(self) -> float:
        """The estimated bytes that this process needs."""
        return min(self._unsplit_peak(), self._limit)

    def passes(self, batch: Pairs, share: np.ndarray) -> list[np.ndarray]:
        """Cuts the pair numbers of a shard, `share`, into parts for one forward and backward pass each."""
        count = math.ceil((int(batch.target.lengths[share].sum()) + len(share)) / self._network.ops.tokens_per_pass)
        costs = self._pair_bytes(batch)
        while True:
            parts = [part for part in split_evenly(batch, share, count) if len(part)]
            largest = max((costs[part].sum() for part in parts), default=0)
            if self._peak(largest, count) <= self._limit or not self._may_split:
                return parts
            if count >= len(share):
                return np.split(share, len(share)) if len(share) else []
            count += 1

    def _pair_bytes(self, pairs: Pairs) -> np.ndarray:
        """Returns the bytes of each pair's activations."""
        source, target = self._row_bytes
        costs: np.ndarray = source * (pairs.source.lengths + 1.0) + target * (pairs.target.lengths + 1.0)
        return costs

    def _largest_share(self, train_iter: BaseParallelSampleIter, shards: int) -> tuple[float, float, float]:
        """Returns a shard's bytes of the largest batch, those of the largest pair, and that shard's tokens."""
        if not (preview := train_iter.preview()):
            return 0, 0, 0
        pairs, batches = preview
        costs = self._pair_bytes(pairs)
        batch = max(batches, key=lambda each: costs[each].sum())
        return costs[batch].sum() / shards, costs.max(), (pairs.target.lengths[batch] + 1).sum() / shards

    def _peak(self, pass_bytes: float, passes: int) -> float:
        """Returns the bytes of the process while each context runs a pass. Passes add up in one more gradient."""
        adds_up = passes > 1 or self._settings.update.update_interval > 1
        each = self._scratch + pass_bytes + adds_up * _FLOAT_BYTES * self._trained
        return self._fixed + self._on_host * self._contexts * each

    def _unsplit_peak(self) -> float:
        passes = max(1, math.ceil(self._share_tokens / self._network.ops.tokens_per_pass))
        return self._peak(max(self._share / passes, self._longest_pair), passes)

    def _least_peak(self) -> float:
        return min(self._unsplit_peak(), self._peak(self._longest_pair, 2) if self._may_split else math.inf)

    def _advice(self) -> str:
        """Names the flags that lower the estimate."""
        adapted = self._network.config.adapters.lora_rank
        slots = len(OPTIMIZERS[self._settings.optimizer.optimizer].slots)
        ways = {
            "--lora-rank 16, which trains only small adapters on a pretrained model": not adapted,
            "a lower --threads, since each context holds a gradient and a pass": self._contexts > 1,
            "--optimizer adagrad or sgd, which keep less state": slots > 1 and not adapted,
            "no --ema-decay": self._settings.optimizer.ema_decay and not adapted,
            "no --reproducible, under which passes are not split to fit": not self._may_split,
            "a lower --batch-size or --max-seq-len": self._peak(0, 1) <= self._limit,
        }
        helpful = "; ".join(way for way, helps in ways.items() if helps)
        return f"These need less: {helpful}. {_SMALLER_MODEL}" if helpful else _SMALLER_MODEL

    def state_dict(self) -> State:
        return {"limit": self._limit}

    def load_state_dict(self, state: State) -> None:
        """Takes the limit that the run began with, unless new options have made that one too low."""
        if state["limit"] >= self._least_peak():
            self._limit = state["limit"]
        if self.peak > self._own_limit:
            raise InputError(
                f"The run takes about {_gigabytes(self.peak)}, but here {self._source} {_gigabytes(self._own_limit)}. "
                "Smaller passes would change its result. Resume it with more memory, or accept another result and "
                "lower --batch-size or --threads."
            )


def _gradient_copies(shards: Shards, ranks: int, compresses: bool) -> int:
    """Returns how many gradients, partial sums and residuals a rank holds at once."""
    contexts = len(shards.by_context)
    if not shards.fixed:
        return contexts + compresses * (1 if ranks > 1 else contexts if contexts > 1 else 0)
    if compresses:
        return max(contexts, 2 * len(shards.own))
    return sum(1 + max(0, len(own) - 1).bit_length() for own in shards.by_context)


def _activation_bytes(network: Network, softmax_samples: int | None) -> tuple[tuple[float, float], float]:
    """Returns the bytes that a pass keeps for each source and target token, and those that it needs in any case."""
    floats = {"encoder": 0, "decoder": 0}
    for name, each in network.parameters.items():
        if each.role is Role.MATRIX and not is_adapter(name):
            floats[name.partition(".")[0]] += each.shape[0] + each.size // each.shape[0]  # its input and its output
    ops, words = network.ops, network.config.data.target_vocab_size
    words = min(words, softmax_samples + ops.tokens_per_pass) if softmax_samples else words
    source, target = (ops.activation_copies * floats[side] for side in ("encoder", "decoder"))
    row_bytes = _FLOAT_BYTES * source, _FLOAT_BYTES * (target + ops.logit_copies * words)
    return row_bytes, _FLOAT_BYTES * ops.scratch_per_word * words


def _shared_limit(communicator: Communicator) -> tuple[int, str]:
    """Returns the lowest `memory_limit` of all ranks. Those on one host share its memory."""
    sharing = communicator.gather_json(socket.gethostname()).count(socket.gethostname())
    limit, source = min(communicator.gather_json(memory_limit(sharing)))
    return limit, source


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:.2f} GB"
