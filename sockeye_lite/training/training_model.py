"""`TrainingModel`: one update at a time. It knows nothing of validation schedules or folders."""

import contextlib
import copy
import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite.checkpoints import params_file
from sockeye_lite.checkpoints.model_folder import name_some, require_fit
from sockeye_lite.checkpoints.sockeye_params import our_name
from sockeye_lite.core import files
from sockeye_lite.core.backend import Context, share_one_heap
from sockeye_lite.core.errors import InputError, RunError, suggestion
from sockeye_lite.core.options import Options, Pattern, option
from sockeye_lite.core.seeds import derive_seed, generator
from sockeye_lite.core.stateful import State, Stateful
from sockeye_lite.core.workers import DeviceOptions, Workers
from sockeye_lite.data_io.batching import BatchOptions, by_length, split_evenly
from sockeye_lite.data_io.iterator import BaseParallelSampleIter
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.lr_scheduler import LearningRateScheduler
from sockeye_lite.metrics import perplexity
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Feed, Network
from sockeye_lite.model.parameters import InitOptions, Parameter, initial_value
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.shortlist import Shortlist
from sockeye_lite.model.weights import Layout, Weights
from sockeye_lite.ops import choose_operators
from sockeye_lite.training.communicator import Communicator
from sockeye_lite.training.compression import create_compressor
from sockeye_lite.training.gradient_sum import GradientSum
from sockeye_lite.training.optimization import Optimization

logger = logging.getLogger(__name__)

MAX_SKIPPED_IN_A_ROW = 10
_VALIDATION_BATCHES = BatchOptions(batch_size=512)  # fixed, so that no training option moves a validation score


@dataclass(frozen=True)
class SeedOptions(Options):
    """Randomness"""

    seed: int = option(13, "The three seeds below derive from this one.", fixed=True)
    data_seed: int | None = option(None, "For the order of batches.", fixed=True)
    init_seed: int | None = option(None, "For the initial weights.", fixed=True)
    model_seed: int | None = option(None, "For dropout.", fixed=True)

    def of(self, stream: str) -> int:
        own: int | None = getattr(self, f"{stream}_seed")
        return derive_seed(self.seed, stream) if own is None else own


class _StoreType(str):
    def __init__(self, text: str) -> None:
        if text.startswith("dist"):
            raise InputError(
                f"--kvstore {text} is not supported. For several hosts, run: mpiexec -n N sockeye-lite-train ..."
            )
        if text not in ("device", "local"):
            raise ValueError("device or local")


@dataclass(frozen=True)
class UpdateOptions(Options):
    """Optimizer"""

    label_smoothing: float = option(0.1, "Probability that is spread over the other words.", minimum=0, below=1)
    word_dropout: tuple[float, float] = option(
        0.0, "Share of the source and target words that the model reads as <unk>.", minimum=0, below=1
    )
    softmax_samples: int | None = option(
        None, "Train the output layer on a batch's own words and this many others. Default: on all.", minimum=1
    )
    update_interval: int = option(1, "Batches whose gradients make one update.", minimum=1)
    kvstore: _StoreType | None = option(
        None, "Sum over contexts in MXNet's store: device or local. Default: device on GPUs, shared memory on the CPU."
    )
    fixed_param_names: tuple[str, ...] = option((), "Parameters that stay as they are, by exact name.", fixed=True)
    freeze: tuple[Pattern, ...] = option(
        (), "The same, by regular expressions that are searched in the names.", fixed=True
    )

    def frozen(self, names: Sequence[str]) -> set[str]:
        fixed = [name if name in names else our_name(name) for name in self.fixed_param_names]
        for name in fixed:
            if name not in names:
                raise InputError(f"--fixed-param-names: the model has no {name}.{suggestion(name, names)}")
        for pattern in self.freeze:
            if not any(map(pattern.finds, names)):
                raise InputError(
                    f"--freeze '{pattern}' matches no parameter. Names look like {name_some(list(names))}."
                )
        frozen = {name for name in names if name in fixed or any(each.finds(name) for each in self.freeze)}
        if len(frozen) == len(names):
            raise InputError("--freeze and --fixed-param-names leave no parameter to train.")
        return frozen


@dataclass(frozen=True)
class Evaluation:
    """Sums over target tokens, with each sentence's </s>."""

    tokens: int
    loss: float  # label-smoothed in training
    surprise: float  # -ln p(label)
    correct: float

    @property
    def perplexity(self) -> float:
        return perplexity(self.surprise, self.tokens)

    @property
    def accuracy(self) -> float:
        return self.correct / self.tokens


@dataclass(frozen=True)
class StepReport(Evaluation):
    sentences: int
    learning_rate: float
    gradient_norm: float
    seconds: float

    @property
    def skipped(self) -> bool:
        return not math.isfinite(self.gradient_norm)


class TrainingModel(Stateful):
    def __init__(
        self,
        config: ModelConfig,
        context: Sequence[Context],
        train_iter: BaseParallelSampleIter,
        bucketing: bool,
        lr_scheduler: LearningRateScheduler | None,
        gradient_compression_params: Mapping[str, Any] | None,
        *,
        options: Any = None,
        communicator: Communicator | None = None,
    ) -> None:
        """`options` is a mapping or namespace of sockeye-lite-train's flags: optimizer, seeds, kernels and so on."""
        options = {} if options is None else options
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
        self._options, self._seeds = UpdateOptions.pick(options), SeedOptions.pick(options)
        if not bucketing:
            train_iter.mix_lengths()

        devices = DeviceOptions.pick(options)
        self._network = Network(config, choose_operators(devices.kernels, self.context[0]))
        trained, frozen = self._partition(self._network.parameters)
        self._weights = Weights(Layout([*trained.parameters, *frozen]), self.context)
        init = InitOptions.pick(options)
        self._weights.load(
            {name: initial_value(each, init, self._seeds.of("init")) for name, each in self._network.parameters.items()}
        )
        share_one_heap()
        self._workers = Workers(self.context, devices.cores)
        self._replicas = [Replica(self._network, self._weights, each, trained) for each in self.context]
        self._optimization = Optimization(
            trained, self._weights.flat, self._workers, self._network.ops.updates, options
        )
        self._gradient_sum = GradientSum(
            [replica.gradient for replica in self._replicas],
            trained,
            self._workers,
            self.communicator,
            create_compressor(gradient_compression_params),
            self._options.kvstore,
        )
        logger.info(
            "Contexts: %s, each with %d thread(s); %d rank(s).",
            ", ".join(map(str, self.context)),
            self._workers.threads_each,
            self.communicator.size,
        )

    def _partition(self, parameters: Mapping[str, Parameter]) -> tuple[Layout, list[Parameter]]:
        """The trained parameters, with like next to like, and the frozen ones."""
        frozen = self._options.frozen(list(parameters))
        if frozen:
            logger.info("Frozen: %s.", ", ".join(name for name in parameters if name in frozen))
        trained = sorted((each for each in parameters.values() if each.name not in frozen), key=lambda each: each.role)
        return Layout(trained), [each for each in parameters.values() if each.name in frozen]

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The weights by name. These are live views: copy what must outlast an update."""
        return dict(self._weights.arrays)

    def set_params(self, values: Mapping[str, np.ndarray]) -> None:
        """Overwrites the parameters that `values` names."""
        require_fit(values, self._network.parameters, "The given set", allow_missing=True)
        self._weights.load(values)

    def load_params_from_file(self, path: files.StrPath) -> None:
        """The file must hold exactly this model's parameters."""
        values = params_file.load_weights(path)
        require_fit(values, self._network.parameters, str(path))
        self._weights.load(values)

    def save_params_to_file(self, path: files.StrPath) -> None:
        files.write_atomically(Path(path), params_file.encode_weights(self.params))

    def synchronize(self) -> None:
        """Gives all ranks the weights of rank 0."""
        self.communicator.broadcast(self._weights.flat)
        self._weights.publish()

    def update(self) -> StepReport:
        """Trains on the next batch. An update whose loss or gradient is not finite changes no weight."""
        started = time.perf_counter()
        batches = self._next_batches()
        self.updates += 1
        shares = [self._own_shares(batch) for batch in batches]

        def backpropagate(place: int) -> np.ndarray:
            feeds = [
                feed
                for number, batch in enumerate(batches)
                for feed in self._passes(
                    batch, shares[number][place], derive_seed(self._seeds.of("model"), self.updates, number)
                )
            ]
            return self._replicas[place].backpropagate(feeds, self._options.label_smoothing)

        scores = self.communicator.sum(np.sum(self._workers.map(backpropagate, range(len(self._replicas))), axis=0))
        tokens, rate, norm = sum(batch.target_tokens for batch in batches), self.lr_scheduler(self.updates), math.nan
        if np.isfinite(scores).all():
            norm = self._optimization.step(self._gradient_sum(), 1 / tokens, rate, self.updates)
            self._weights.publish()
        loss, surprise, correct = scores.tolist()
        report = StepReport(
            tokens, loss, surprise, correct, sum(map(len, batches)), rate, norm, time.perf_counter() - started
        )
        self._note_skip(report)
        return report

    def _next_batches(self) -> list[Pairs]:
        """An update never reaches into the next epoch."""
        epoch, batches = int(self.train_iter.epochs), [self.train_iter.next_batch()]
        while len(batches) < self._options.update_interval and int(self.train_iter.epochs) == epoch:
            batches.append(self.train_iter.next_batch())
        return batches

    def _own_shares(self, batch: Pairs) -> list[np.ndarray]:
        """The numbers of the pairs for each of this rank's contexts."""
        own = split_evenly(batch, np.arange(len(batch)), self.communicator.size)[self.communicator.rank]
        return split_evenly(batch, own, len(self._replicas))

    def _passes(self, batch: Pairs, share: np.ndarray, seed: int) -> list[Feed]:
        tokens = int(batch.target.lengths[share].sum()) + len(share)
        parts = split_evenly(batch, share, math.ceil(tokens / self._network.ops.tokens_per_pass))
        samples, rates, random = self._options.softmax_samples, self._options.word_dropout, generator(seed, "words")
        shown = Pairs(batch.source.blanked(rates[0], random), batch.target.blanked(rates[1], random))
        shortlist = Shortlist.draw(batch, self.config.data.target_vocab_size, samples, seed) if samples else None
        return [
            self._network.pairs_feed(batch, part, seed=seed, shown=shown, shortlist=shortlist)
            for part in parts
            if len(part)
        ]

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
        batches = by_length(pairs, _VALIDATION_BATCHES)
        sums = np.zeros((len(batches), 3))
        own = range(self.communicator.rank, len(batches), self.communicator.size)

        def score(place: int) -> None:
            for number in own[place :: len(self._replicas)]:
                feed = self._network.pairs_feed(pairs, batches[number])
                sums[number] = self._replicas[place].score(feed).sum(axis=0, dtype=np.float64)

        self._workers.map(score, range(len(self._replicas)))
        return Evaluation(pairs.target_tokens, *self.communicator.sum(sums).sum(axis=0).tolist())

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the weights are their moving average, if one is kept."""
        average = self._optimization.average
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
        self._optimization.reset()
        self.lr_scheduler.load_state_dict(self._fresh_schedule)
        logger.info("The optimizer and the schedule begin afresh.")

    def _parts(self) -> dict[str, Stateful]:
        return {
            "iterator": self.train_iter,
            "scheduler": self.lr_scheduler,
            "optimizer": self._optimization,
            "compression": self._gradient_sum,
        }

    def state_dict(self) -> State:
        """All but the weights. Its arrays are live views."""
        return {"updates": self.updates, **{name: part.state_dict() for name, part in self._parts().items()}}

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
