"""Decodes and scores ids on all cores, in batches of similar length."""

import contextlib
import math
import os
import queue
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.core.workers import DeviceOptions, Workers
from sockeye_lite.data_io.batching import BatchOptions, by_length
from sockeye_lite.data_io.pairs import Pairs
from sockeye_lite.inference.copying import CopyingDecoder
from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.incremental import IncrementalDecoder
from sockeye_lite.inference.options import UNLIMITED, SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.inference.search import search
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.network import Network
from sockeye_lite.model.replica import Replica
from sockeye_lite.model.weights import Weights
from sockeye_lite.ops import choose_operators
from sockeye_lite.tokenization.sentences import Sentences

T = TypeVar("T")

_MAX_HYPOTHESES = 8192  # in one batch, which bounds the memory that wide beams take
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine:
    """Holds one model or an ensemble. Any number of threads may call it at once."""

    def __init__(self, models: Sequence[ModelBundle], devices: DeviceOptions) -> None:
        self.copies = models[0].config.options.copy
        if any(model.config.options.copy != self.copies for model in models):
            raise InputError("Either all models of an ensemble are trained with --copy, or none.")
        contexts = devices.contexts()
        operators = choose_operators(devices.kernels, contexts[0])
        networks = [Network(model.config, operators) for model in models]
        self._data = models[0].config.data
        self._max_output_length = min(model.tokenizers.max_output_length or UNLIMITED for model in models)
        self._collators = [Collator(model.config, model.tokenizers) for model in models]
        self._weights = [
            Weights.holding(model.weights, network.parameters.values(), contexts)
            for model, network in zip(models, networks, strict=True)
        ]
        self._contexts, self._cores = contexts, devices.cores
        self._workers = Workers(contexts, self._cores)
        self._idle: queue.SimpleQueue[list[Replica]] = queue.SimpleQueue()
        for context in contexts:
            self._idle.put([Replica(*model, context) for model in zip(networks, self._weights, strict=True)])
        self._unusable: str | None = None  # why this process cannot use the engine
        _engines.add(self)

    def restart_after_fork(self) -> None:
        """Replaces the threads, which a child process does not inherit. The weights stay shared with the parent."""
        if self._contexts[0].device_type != "cpu":
            self._unusable = "A model on a GPU does not survive a fork. Load it in the child process."
        elif self._idle.qsize() < len(self._contexts):  # MXNet's locks may then be held for ever
            self._unusable = "The process was forked while another thread used this model. Fork between calls."
        else:
            self._workers = Workers(self._contexts, self._cores)

    def set_weights(self, members: Sequence[Mapping[str, np.ndarray]]) -> None:
        for weights, values in zip(self._weights, members, strict=True):
            weights.load(values)

    def decode(
        self,
        sources: Sequence[Sentences],
        options: SearchOptions,
        processors: Sequence[ScoreProcessor],
        *,
        aligned: bool,
        keys: Sequence[str],
        excluded: Sequence[int],
    ) -> list[list[Hypothesis]]:
        """Returns each sentence's n-best list.

        `sources` holds the sentences once for each model. A sentence's entry in `keys` seeds its sampling.
        The ids in `excluded` are left out of the softmax.
        """
        lengths = sources[0].lengths
        order = np.argsort(-lengths, kind="stable")  # the longest first, so that the cores finish together
        share = math.ceil(len(order) / self._workers.count)
        size = max(1, min(options.batch_size, share, _MAX_HYPOTHESES // options.beam_size))
        batches = [order[start : start + size] for start in range(0, len(order), size)]

        def decode_batch(batch: np.ndarray) -> list[list[Hypothesis]]:
            seeds = [derive_seed(options.seed, keys[number]) for number in batch] if options.sample is not None else []
            with self._replicas() as replicas:
                decoder = (CopyingDecoder if self.copies else IncrementalDecoder)(
                    replicas,
                    [each.source(source.take(batch)) for each, source in zip(self._collators, sources, strict=True)],
                    self._collators[0].target_special,
                    log_linear=options.ensemble_mode == "log_linear",
                    temperature=options.softmax_temperature,
                    aligned=aligned,
                    excluded=excluded,
                )
                limits = self._max_output_lengths(lengths[batch], options)
                return decoder.completed(search(decoder, processors, limits, options, seeds))

        return self._in_order(decode_batch, batches)

    def _max_output_lengths(self, lengths: np.ndarray, options: SearchOptions) -> np.ndarray:
        """Returns the most tokens that each output may have, for sources of these lengths."""
        if options.max_output_length is not None:
            return np.full(len(lengths), min(options.max_output_length, self._max_output_length))
        data = self._data
        marked, width = lengths + data.source_with_eos, min(options.bucket_width or UNLIMITED, UNLIMITED)
        if options.max_output_length_factor is not None:
            limits = np.ceil(options.max_output_length_factor * marked)
        else:
            ratio = data.length_ratio[0] + options.max_output_length_num_stds * data.length_ratio[1]
            rounded = np.minimum(-(-marked // width) * width, np.maximum(marked, data.max_seq_len[0] + 1))
            limits = np.ceil(ratio * rounded) + 1
        return np.clip(limits + len(options.forced_tokens), options.min_output_length, self._max_output_length).astype(
            int
        )

    def token_nll(self, member: int, pairs: Pairs, batching: BatchOptions) -> list[np.ndarray]:
        """Returns for each pair the negative log-likelihood of each target token and </s>, under one of the models."""
        batches = by_length(pairs, batching) if len(pairs) else []

        def score_batch(batch: np.ndarray) -> list[np.ndarray]:
            with self._replicas() as replicas:
                feed = self._collators[member].pairs(pairs, batch)
                return np.split(replicas[member].score(feed)[:, 1].astype(np.float64), feed["target"].starts[1:])

        return self._in_order(score_batch, batches)

    def _in_order(self, work: Callable[[np.ndarray], list[T]], batches: list[np.ndarray]) -> list[T]:
        """Runs batches of sentence numbers, and sorts their results by these numbers."""
        if self._unusable:
            raise RunError(self._unusable)
        results = [each for batch in self._workers.map(work, batches) for each in batch]
        return [results[place] for place in np.argsort(np.concatenate(batches))] if batches else []

    @contextlib.contextmanager
    def _replicas(self) -> Iterator[list[Replica]]:
        replicas = self._idle.get()
        try:
            yield replicas
        finally:
            self._idle.put(replicas)


def _restart_engines() -> None:
    for engine in _engines:
        engine.restart_after_fork()


os.register_at_fork(after_in_child=_restart_engines)
