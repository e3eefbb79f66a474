"""Decoding and scoring of ids, in batches of similar length, on all cores."""

import contextlib
import math
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.core.workers import DeviceOptions, Workers
from sockeye_lite.data_io.batching import BatchOptions, by_length
from sockeye_lite.data_io.pairs import Pairs, Sentences
from sockeye_lite.inference.search import Found, SearchOptions, search
from sockeye_lite.inference.stepping import Stepper
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.weights import Layout, Weights
from sockeye_lite.ops import choose_operators

T = TypeVar("T")


class Engine:
    """Holds one model or an ensemble. Any number of threads may call it at once."""

    def __init__(self, configs: Sequence[ModelConfig], devices: DeviceOptions) -> None:
        contexts = devices.contexts()
        operators = choose_operators(devices.kernels, contexts[0])
        networks = [Network(config, operators) for config in configs]
        self._configs = configs
        self._weights = [Weights(Layout(network.parameters.values()), contexts) for network in networks]
        self._workers = Workers(contexts, devices.cores)
        self._idle: queue.SimpleQueue[list[Replica]] = queue.SimpleQueue()
        for context in contexts:
            self._idle.put([Replica(*model, context) for model in zip(networks, self._weights, strict=True)])

    def load(self, members: Sequence[Mapping[str, np.ndarray]]) -> None:
        for weights, values in zip(self._weights, members, strict=True):
            weights.load(values)

    def decode(
        self, sources: Sequence[Sentences], options: SearchOptions, *, aligned: bool = False, places: Sequence[str] = ()
    ) -> list[list[Found]]:
        """`sources` holds the sentences once for each model. A sentence's sample is a hash of its entry in `places`."""
        lengths = sources[0].lengths
        order = np.argsort(-lengths, kind="stable")  # the longest first, so that the cores finish together
        size = max(1, min(options.batch_size, math.ceil(len(order) / self._workers.count)))
        batches = [order[start : start + size] for start in range(0, len(order), size)]

        def decode_batch(batch: np.ndarray) -> list[list[Found]]:
            seeds = (
                [derive_seed(options.seed, places[number]) for number in batch] if options.sample is not None else []
            )
            with self._replicas() as replicas:
                stepper = Stepper(
                    replicas,
                    [source.take(batch) for source in sources],
                    log_linear=options.ensemble_mode == "log_linear",
                    temperature=options.softmax_temperature,
                    aligned=aligned,
                )
                return search(stepper, self._max_output_lengths(lengths[batch], options), options, seeds)

        return self._in_order(decode_batch, batches)

    def _max_output_lengths(self, lengths: np.ndarray, options: SearchOptions) -> np.ndarray:
        if options.max_output_length is not None:
            return np.full(len(lengths), options.max_output_length)
        data = self._configs[0].data
        ratio = data.length_ratio[0] + options.max_output_length_num_stds * data.length_ratio[1]
        marked = lengths + data.source_with_eos
        rounded = np.minimum(
            -(-marked // options.bucket_width) * options.bucket_width, np.maximum(marked, data.max_seq_len[0] + 1)
        )
        return np.maximum(np.ceil(ratio * rounded).astype(int) + 1, options.min_output_length)

    def token_surprise(self, member: int, pairs: Pairs, batching: BatchOptions) -> list[np.ndarray]:
        """For each pair, -ln p of each target token and </s>, under one of the models."""
        batches = by_length(pairs, batching) if len(pairs) else []

        def score_batch(batch: np.ndarray) -> list[np.ndarray]:
            with self._replicas() as replicas:
                feed = replicas[member].network.pairs_feed(pairs, batch)
                return np.split(replicas[member].score(feed)[:, 1].astype(np.float64), feed["target"].starts[1:])

        return self._in_order(score_batch, batches)

    def _in_order(self, work: Callable[[np.ndarray], list[T]], batches: list[np.ndarray]) -> list[T]:
        """Runs batches of sentence numbers, and sorts their results by these numbers."""
        results = [each for batch in self._workers.map(work, batches) for each in batch]
        return [results[place] for place in np.argsort(np.concatenate(batches))] if batches else []

    @contextlib.contextmanager
    def _replicas(self) -> Iterator[list[Replica]]:
        replicas = self._idle.get()
        try:
            yield replicas
        finally:
            self._idle.put(replicas)
