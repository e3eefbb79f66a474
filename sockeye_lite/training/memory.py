"""Estimates the memory of training. It refuses what cannot fit, and splits a batch where smaller passes are enough.

A split changes the rounding of an update. So it follows only from the model, the batch and a limit, never from the
memory that happens to be free, and the run keeps that limit with its `WorkerLayout`.
"""

import logging
import math
import socket

import numpy as np

from sockeye_lite.core.backend import MAX_ARRAY_SIZE, Context
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.workers import memory_limit
from sockeye_lite.data_io.batching import Pairs, split_evenly
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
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
_ADAPTER_PASS_BYTES = 320_000_000
_SMALLER_MODEL = (
    "For a smaller model, lower --num-layers, the widths (such as --transformer-model-size and "
    "--transformer-feed-forward-num-hidden) or the vocabulary (--num-words, --subwords)."
)


class MemoryPlan:
    """Decides into how many passes a context splits a shard."""

    def __init__(
        self,
        network: Network,
        context: Context,
        shards: Shards,
        train_iter: BaseParallelSampleIter,
        settings: TrainingSettings,
        communicator: Communicator,
    ) -> None:
        """Refuses a run that does not fit, however it is split. It allocates nothing. All ranks must call it."""
        self._network, self._settings, self._contexts = network, settings, shards.contexts
        self._may_split = not settings.update.reproducible  # the limit would then decide the bits
        self._on_host = context.device_type == "cpu"  # a GPU's own memory is not estimated
        sizes = [(each.size, each.frozen) for each in network.parameters.values()]
        weights, self._trained = sum(size for size, _ in sizes), sum(size for size, frozen in sizes if not frozen)
        if weights > MAX_ARRAY_SIZE:
            raise InputError(
                f"The model has {weights:,} weights, and MXNet's limit is {MAX_ARRAY_SIZE:,}. {_SMALLER_MODEL}"
            )
        optimizer = settings.optimizer
        slots = len(OPTIMIZERS[optimizer.optimizer].slots) + bool(optimizer.ema_decay)
        self._fixed = _PROGRAM_BYTES + _FLOAT_BYTES * (weights + slots * self._trained)
        self._row_bytes, self._scratch = _activation_bytes(network, settings.update.softmax_samples)
        share, self._longest_pair, self.shard_tokens = self._largest_share(train_iter, shards.count)
        # Adapters are chosen to save memory, and their gradients are cheap to add up.
        is_frugal = network.config.adapters.lora_rank and settings.update.dtype != "float32"
        self._pass_bytes = max(_ADAPTER_PASS_BYTES, _FLOAT_BYTES * weights / 5) if is_frugal else math.inf
        passes = max(1, math.ceil(max(self.shard_tokens / network.ops.tokens_per_pass, share / self._pass_bytes)))
        unsplit = self._context_bytes(max(share / passes, self._longest_pair), passes)
        least = min(unsplit, self._context_bytes(self._longest_pair, 2) if self._may_split else math.inf)

        limit, source = shared_limit(communicator)
        self._copies = _gradient_copies(shards)
        if self._peak(least) > limit:
            raise InputError(
                f"Training this model takes about {_gigabytes(self._peak(least))}, but {source} {_gigabytes(limit)}. "
                f"{self._advice(limit)}"
            )
        self._room = self._room_on(shards, shards.layout.memory or limit) if self._may_split else math.inf
        if self._room < least:  # new options have made the run's own limit too low
            self._room = max(least, self._room_on(shards, limit))
        self.peak = self._peak(min(unsplit, self._room))  # the estimated bytes that this process needs
        if self.peak > limit:
            fewer = "lower --threads or " * (self._contexts > 1)
            raise InputError(
                f"The run takes about {_gigabytes(self.peak)}, but here {source} {_gigabytes(limit)}. Smaller passes "
                f"would change its result. Resume it with {fewer}more memory, or accept other rounding with --reshard."
            )
        if unsplit > self._room:
            logger.info("Batches are split into smaller passes, to fit into %s.", _gigabytes(self.peak))

    def passes(self, batch: Pairs, share: np.ndarray) -> list[np.ndarray]:
        """Cuts the pair numbers of a shard, `share`, into parts for one forward and backward pass each."""
        count = math.ceil((int(batch.target.lengths[share].sum()) + len(share)) / self._network.ops.tokens_per_pass)
        if self._pass_bytes < math.inf:
            count = min(len(share), max(count, math.ceil(self._pair_bytes(batch, share).sum() / self._pass_bytes)))
        while True:
            parts = [part for part in split_evenly(batch, share, count) if len(part)]
            largest = max((self._pair_bytes(batch, part).sum() for part in parts), default=0)
            if self._context_bytes(largest, count) <= self._room:
                return parts
            if count >= len(share):
                return np.split(share, len(share)) if len(share) else []
            count += 1

    def _pair_bytes(self, pairs: Pairs, numbers: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Returns the bytes of each pair's activations."""
        source, target = self._row_bytes
        costs: np.ndarray = source * (pairs.source.lengths[numbers] + 1.0) + target * (
            pairs.target.lengths[numbers] + 1.0
        )
        return costs

    def _largest_share(self, train_iter: BaseParallelSampleIter, shards: int) -> tuple[float, float, float]:
        """Returns a shard's bytes of the largest batch, those of the largest pair, and that shard's tokens."""
        if not (preview := train_iter.preview()):
            return 0, 0, 0
        pairs, batches = preview
        costs = self._pair_bytes(pairs)
        batch = max(batches, key=lambda each: costs[each].sum())
        return costs[batch].sum() / shards, costs.max(), (pairs.target.lengths[batch] + 1).sum() / shards

    def _context_bytes(self, pass_bytes: float, passes: int) -> float:
        """Returns the host's bytes that a context needs during a pass. Passes add up in one more gradient."""
        adds_up = passes > 1 or self._settings.update.update_interval > 1
        return self._on_host * (self._scratch + pass_bytes + adds_up * _FLOAT_BYTES * self._trained)

    def _peak(self, context_bytes: float) -> float:
        return self._fixed + _FLOAT_BYTES * self._copies * self._trained + self._contexts * context_bytes

    def _room_on(self, shards: Shards, limit: int) -> float:
        """Returns the bytes that `limit` leaves for each context of the layout, which need not be the present one."""
        contexts, ranks = max(shards.layout.contexts), len(shards.layout.contexts)
        residuals = shards.compresses * len(shards.groups) // ranks
        return (limit - self._fixed - _FLOAT_BYTES * (contexts + residuals) * self._trained) // contexts

    def _advice(self, limit: int) -> str:
        """Names the flags that lower the estimate."""
        adapted = self._network.config.adapters.lora_rank
        slots = len(OPTIMIZERS[self._settings.optimizer.optimizer].slots)
        ways = {
            "--lora-rank 16, which trains only small adapters on a pretrained model": not adapted,
            "a lower --threads, since each context holds a gradient and a pass": self._contexts > 1,
            "--optimizer adagrad or sgd, which keep less state": slots > 1 and not adapted,
            "no --ema-decay": self._settings.optimizer.ema_decay and not adapted,
            "no --reproducible, under which passes are not split to fit": not self._may_split,
            "a lower --batch-size or --max-seq-len": self._peak(self._context_bytes(0, 1)) <= limit,
        }
        helpful = "; ".join(way for way, helps in ways.items() if helps)
        return f"These need less: {helpful}. {_SMALLER_MODEL}" if helpful else _SMALLER_MODEL


def _gradient_copies(shards: Shards) -> int:
    """Returns how many gradients, partial sums and residuals a rank holds at once."""
    groups = len(shards.own_groups)
    between_rounds = (len(shards.rounds) > 1) * (groups if shards.compresses else groups.bit_length())
    return shards.contexts + between_rounds + shards.compresses * groups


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


def shared_limit(communicator: Communicator) -> tuple[int, str]:
    """Returns the lowest `memory_limit` of all ranks. Those on one host share its memory."""
    sharing = communicator.gather_json(socket.gethostname()).count(socket.gethostname())
    limit, source = min(communicator.gather_json(memory_limit(sharing)))
    return limit, source


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:.2f} GB"
