"""`TrainingModel`, which makes one update at a time. It knows nothing of checkpoints or folders."""

import contextlib
import copy
import functools
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.core import files
from sockeye_lite.core.backend import Context, share_one_heap
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.seeds import derive_seed, generator
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import Workers
from sockeye_lite.data_io.batching import BatchOptions, Pairs, by_length
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.formats import params_file
from sockeye_lite.formats.loading import load_bare_weights
from sockeye_lite.lr_scheduler import LearningRateScheduler
from sockeye_lite.metrics import perplexity
from sockeye_lite.model.adapters import is_adapter
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.ensemble import split_members
from sockeye_lite.model.heads import Feed, SampledVocab, sampling_weights
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import InitialValues, require_fit
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.weights import Layout, Weights
from sockeye_lite.ops import choose_operators
from sockeye_lite.training.distributed.communicator import Communicator
from sockeye_lite.training.distributed.compression import create_compressor
from sockeye_lite.training.distributed.gradient_sum import GradientSum
from sockeye_lite.training.distributed.shards import Shards, WorkerLayout, useful_threads
from sockeye_lite.training.memory import MemoryPlan
from sockeye_lite.training.settings import TrainingSettings
from sockeye_lite.training.weight_update import WeightUpdate

logger = logging.getLogger(__name__)

Feeds = dict[int, list[Callable[[], Feed]]]

MAX_SKIPPED_IN_A_ROW = 10
_VALIDATION_BATCHES = BatchOptions(batch_size=512)  # fixed, so that no training option moves a validation score


@dataclass(frozen=True)
class Evaluation:
    """Sums over target tokens, with each sentence's </s>."""

    tokens: int
    loss: float  # label-smoothed in training
    nll: float  # the negative log-likelihood of the labels
    correct: float

    @property
    def perplexity(self) -> float:
        return perplexity(self.nll, self.tokens)

    @property
    def accuracy(self) -> float:
        return self.correct / self.tokens


@dataclass(frozen=True)
class StepReport(Evaluation):
    """The statistics of one update."""

    sentences: int
    learning_rate: float
    gradient_norm: float
    seconds: float
    optimizer_seconds: float = 0.0  # the part of them that does not grow with the batch

    @property
    def skipped(self) -> bool:
        return not math.isfinite(self.gradient_norm)


class TrainingModel(Stateful):
    """A model in training, with its data iterator, optimizer and learning rate schedule, on one or more contexts."""

    def __init__(
        self,
        config: ModelConfig,
        context: Sequence[Context],
        train_iter: BaseParallelSampleIter,
        bucketing: bool,
        lr_scheduler: LearningRateScheduler | None,
        gradient_compression_params: Mapping[str, Any] | None,
        *,
        options: object = None,
        communicator: Communicator | None = None,
        layout: WorkerLayout | None = None,
    ) -> None:
        """`options` is a mapping or namespace of sockeye-lite-train's flags: optimizer, seeds, kernels and so on.

        The updates have the bits of those on `layout`, which by default is that of `context`.
        """
        settings = TrainingSettings.pick({} if options is None else options)
        self.config = config
        self.context = list(context) if isinstance(context, Sequence) else [context]
        self.train_iter = train_iter
        self.bucketing = bucketing
        self.lr_scheduler = lr_scheduler or LearningRateScheduler()
        self.gradient_compression_params = gradient_compression_params
        self.communicator = communicator or Communicator()
        self.updates = 0
        self._fresh_schedule = copy.deepcopy(self.lr_scheduler.state_dict())
        self._skipped_in_a_row = 0
        self._planned: dict[tuple[object, ...], tuple[Feeds, int]] = {}  # by the number of an update, and its batches
        self._options, self._seeds = settings.update, settings.seeds
        self._collator = Collator(config, train_iter.tokenizers)
        if not bucketing:
            train_iter.mix_lengths()
        self._augment = self._collator.head_inputs.augmentation(train_iter)
        self._sampling_weights = self._count_targets() if self._options.softmax_sampling == "frequency" else None

        frozen = self._options.frozen(list(Network(config).parameters))
        operators = choose_operators(settings.devices.kernels, self.context[0], self._options.dtype)
        self._network = Network(config, operators, frozen)
        parameters = self._network.parameters
        trained = Layout(sorted((each for each in parameters.values() if not each.frozen), key=lambda each: each.role))
        whole = Layout([*trained.parameters, *(each for each in parameters.values() if each.frozen)])
        compressor = create_compressor(gradient_compression_params)
        layout = self._choose_layout(layout, settings.devices.cores)
        self._shards = Shards(layout, len(self.context), self.communicator, bool(compressor))
        contexts = self.context[: self._shards.contexts]
        self.memory = MemoryPlan(self._network, contexts[0], self._shards, train_iter, settings, self.communicator)
        borrows = config.adapters.lora_rank and operators.updates
        self._weights = Weights(whole, contexts, {name for name in frozen if borrows and not is_adapter(name)})
        self._initial = functools.partial(InitialValues, options=settings.init, seed=self._seeds.of("init"))
        self._unset = dict(parameters)  # these get their initial values on first use, unless they are loaded before
        self._log_frozen()
        share_one_heap()
        self._workers = Workers(contexts, settings.devices.cores, layout.operator_threads(self.communicator.rank))
        self._kernel_threads = self._choose_kernel_threads()
        self._replicas = [Replica(self._network, self._weights, each, trained) for each in contexts]
        self._weight_update = WeightUpdate(
            trained,
            self._weights.flat,
            self._workers,
            self._network.ops.updates,
            settings.optimizer,
            settings.update_rule,
        )
        gradients = [replica.gradient for replica in self._replicas]
        self._gradient_sum = GradientSum(
            gradients,
            trained,
            self._workers,
            self.communicator,
            self._shards,
            compressor,
            self._options.kvstore,
            operators.updates,
        )
        logger.info(
            "Contexts: %s, each with %d thread(s); %d rank(s).",
            ", ".join(map(str, contexts)),
            self._kernel_threads,
            self.communicator.size,
        )

    def _choose_layout(self, given: WorkerLayout | None, cores: int) -> WorkerLayout:
        if not self._options.reproducible:
            return given or WorkerLayout.gathered(len(self.context), cores, self.communicator)
        layout = WorkerLayout.for_batches(self.train_iter)
        has_spare = len(self.context) * self.communicator.size > len(layout.contexts)
        idle = " The further contexts are idle. A larger --batch-size has more." * has_spare
        logger.info("Reproducible: each batch is cut into %d shards.%s", len(layout.contexts), idle)
        return layout

    def _choose_kernel_threads(self) -> int:
        """Shares out the cores among the contexts, as far as a dense layer's product has work for them."""
        if not self._network.ops.updates or self._workers.threads_each > 1:
            return self._workers.threads_each
        tokens = min(self.memory.shard_tokens, self._network.ops.tokens_per_pass)
        return max(1, min(self._workers.cores // self._workers.count, useful_threads(self._network, tokens)))

    def _count_targets(self) -> np.ndarray:
        if not (preview := self.train_iter.preview()):
            raise InputError("softmax-sampling: frequency needs an iterator that has a preview of its pairs.")
        return sampling_weights(preview[0].target, self.config.data.target_vocab_size)

    def _log_frozen(self) -> None:
        parameters, rank = self._network.parameters.values(), self.config.adapters.lora_rank
        if rank:
            size = sum(each.size for each in parameters if not each.frozen)
            logger.info("Training %s parameters, in adapters of rank %d. All others are frozen.", f"{size:,}", rank)
        if names := [each.name for each in parameters if each.frozen and (is_adapter(each.name) or not rank)]:
            logger.info("Frozen: %s.", ", ".join(names))

    def _initialize(self) -> None:
        """Gives the parameters that nothing has set their initial values."""
        if self._unset:
            self._load(self._initial(self._unset))

    def _load(self, values: Mapping[str, np.ndarray]) -> None:
        self._weights.load(values)
        self._rebind()
        self._unset = {name: each for name, each in self._unset.items() if name not in values}

    @property
    def members(self) -> list["TrainingModel"]:
        """Only this one. An ensemble has several."""
        return [self]

    @property
    def initial_values(self) -> Mapping[str, np.ndarray]:
        """The values that the model has if nothing is loaded, without its adapters. Each is drawn on demand."""
        return self._initial({name: each for name, each in self._network.parameters.items() if not is_adapter(name)})

    @property
    def weights(self) -> Weights:
        """The live weights. A `Translator` whose model holds them follows the training, and needs no copy."""
        self._initialize()
        return self._weights

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The weights by name. All but a halved base are live views: copy what must outlast an update."""
        return dict(self.weights)

    @property
    def checkpoint_params(self) -> dict[str, np.ndarray]:
        """Those of `params` that a checkpoint holds: all of them, or only the adapters of a model that has them."""
        return self.weights.changing

    def compact(self) -> None:
        """Keeps the frozen matrices under adapters in 16 bits, unless the products are in float32."""
        if self._options.dtype != "float32":
            for replica in self._replicas:
                replica.release(self.weights.borrowed_views())  # or each matrix would stay in memory twice
            self.weights.halve()
            self._rebind()

    def _rebind(self) -> None:
        for replica in self._replicas:
            replica.rebind(self._weights.borrowed_views())

    def set_params(self, values: Mapping[str, np.ndarray]) -> None:
        """Overwrites the parameters that `values` names."""
        require_fit(values, self._network.parameters, "The given set", allow_missing=True)
        self._load(values)

    def load_params_from_file(self, path: files.StrPath, *, member: int | None = None) -> None:
        """Loads a params file, or one `member` of it, with exactly this model's parameters or all but its adapters."""
        values = load_bare_weights(path, self.config)
        values = values if member is None else dict(split_members(values)[member])
        config = self.config if any(map(is_adapter, values)) else self.config.without_adapters()
        require_fit(values, Network(config).parameters, str(path))
        self._load(values)

    def save_params_to_file(self, path: files.StrPath) -> None:
        files.write_atomically(Path(path), params_file.encode_weights(self.params))

    def synchronize(self) -> None:
        """Gives all ranks the weights of rank 0."""
        if self.communicator.rank:
            self._unset = {}
        for buffer in self.weights.buffers():
            self.communicator.broadcast(buffer)
        self._weights.publish()

    def update(self, batches: list[Pairs] | None = None) -> StepReport:
        """Trains on the next batch, or on these. An update whose loss or gradient is not finite changes no weight."""
        self._initialize()
        started = time.perf_counter()
        batches = batches or self.next_batches()
        self.updates += 1
        planned = self._planned.pop((self.updates, *batches), None)
        feeds, tokens = planned or self._feeds(batches, self.updates)
        scores, rate, norm = self._backpropagate(feeds), self.lr_scheduler(self.updates), math.nan
        stepping = time.perf_counter()
        if np.isfinite(scores).all():
            norm = self._weight_update.step(self._gradient_sum(), 1 / tokens, rate, self.updates)
            self._weights.publish()
        loss, nll, correct = scores.tolist()
        sentences, now = sum(map(len, batches)), time.perf_counter()
        report = StepReport(tokens, loss, nll, correct, sentences, rate, norm, now - started, now - stepping)
        self._note_skip(report)
        return report

    def _backpropagate(self, feeds: Feeds) -> np.ndarray:
        """Hands each shard's gradient to the sum. Returns the scores (3,) of all shards on all ranks."""
        scores = np.zeros((self._shards.count, 3))

        def work(replica: Replica, shard: int) -> None:
            self._set_kernel_threads()
            scores[shard] = replica.backpropagate(
                [collate() for collate in feeds[shard]], self._options.label_smoothing
            )

        for shards in self._shards.rounds:
            self._workers.map(work, self._replicas, shards, meanwhile=self._plan_ahead)
            self._gradient_sum.take(shards)
        return self._shards.total(scores)

    def next_batches(self) -> list[Pairs]:
        """Returns the batches of one update, which never reaches into the next epoch."""
        epoch, batches = int(self.train_iter.epochs), [self.train_iter.next_batch()]
        while len(batches) < self._options.update_interval and int(self.train_iter.epochs) == epoch:
            batches.append(self.train_iter.next_batch())
        return batches

    def _set_kernel_threads(self) -> None:
        if self._network.ops.updates:
            self._network.ops.updates.set_kernel_threads(self._kernel_threads)

    def _plan_ahead(self) -> None:
        """Plans the next update. Should that get another batch after all, the plan goes unused."""
        batch = self.train_iter.upcoming() if self._options.update_interval == 1 else None
        if batch and (key := (self.updates + 1, batch)) not in self._planned:
            self._planned = {key: self._feeds([batch], self.updates + 1)}

    def _feeds(self, batches: list[Pairs], update: int) -> tuple[Feeds, int]:
        """Returns each shard's micro-batches, which are collated on a context's own thread, and the count of labels."""
        feeds: Feeds = {shard: [] for shard in self._shards.own}
        tokens = 0
        for number, batch in enumerate(batches):
            seed = derive_seed(self._seeds.of("model"), update, number)
            batch = self._augment(batch, seed)
            if rate := self._options.concatenation:
                batch = self._collator.concatenated(batch, rate, generator(seed, "concatenation"))
            tokens += self._collator.label_count(batch)
            collate = functools.partial(
                self._collator.pairs,
                batch,
                seed=seed,
                noised=self._noised(batch, seed),
                sampled=self._sampled(batch, seed),
            )
            for shard, numbers in self._shards.split(batch).items():
                feeds[shard] += [functools.partial(collate, part) for part in self.memory.passes(batch, numbers)]
        return feeds, tokens

    def _noised(self, batch: Pairs, seed: int) -> Pairs | None:
        rates = self._options.word_dropout
        return self._collator.word_dropout(batch, rates, generator(seed, "words")) if any(rates) else None

    def _sampled(self, batch: Pairs, seed: int) -> SampledVocab | None:
        size, added = self.config.data.target_vocab_size, self._collator.added_labels
        samples = None if self._network.head.has_own_output_layer else self._options.softmax_samples
        return SampledVocab.draw(batch, size, added, samples, seed, self._sampling_weights) if samples else None

    def _note_skip(self, report: StepReport) -> None:
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if report.skipped else 0
        if self._skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
            raise RunError(
                f"Training diverged: the loss or gradient of {MAX_SKIPPED_IN_A_ROW} updates in a row was not finite. "
                "Lower --initial-learning-rate or clip the gradients."
            )
        if report.skipped:
            logger.warning("Update %d is skipped: its loss or gradient is not finite.", self.updates)

    def evaluate(self, pairs: Pairs) -> Evaluation:
        """Scores `pairs` without dropout or smoothing. The result is the same on any number of contexts and ranks."""
        self._initialize()
        batches = by_length(pairs, _VALIDATION_BATCHES)
        sums = np.zeros((len(batches), 3))
        own = range(self.communicator.rank, len(batches), self.communicator.size)

        def score(place: int) -> None:
            self._set_kernel_threads()
            for number in own[place :: len(self._replicas)]:
                feed = self._collator.pairs(pairs, batches[number])
                sums[number] = self._replicas[place].score(feed).sum(axis=0, dtype=np.float64)

        self._workers.map(score, range(len(self._replicas)))
        return Evaluation(self._collator.label_count(pairs), *self.communicator.sum(sums).sum(axis=0).tolist())

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the weights are their moving average, if one is kept."""
        average = self._weight_update.average
        if average is None:
            yield
            return
        trained = self._weights.flat[: len(average)]
        raw = trained.copy()
        try:
            trained[:] = average
            self._weights.publish()
            yield
        finally:
            trained[:] = raw
            self._weights.publish()

    def reset_optimizer(self) -> None:
        """Forgets the optimizer's moments and the schedule's state. The count of updates goes on."""
        self._weight_update.reset()
        self.lr_scheduler.load_state_dict(self._fresh_schedule)
        logger.info("The optimizer and the schedule begin afresh.")

    def _parts(self) -> dict[str, Stateful]:
        return {
            "iterator": self.train_iter,
            "scheduler": self.lr_scheduler,
            "optimizer": self._weight_update,
            "compression": self._gradient_sum,
        }

    def state_dict(self) -> State:
        """Returns all state but the weights. Its arrays are live views."""
        return {"updates": self.updates, **{name: part.state_dict() for name, part in self._parts().items()}}

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
