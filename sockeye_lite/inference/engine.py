"""Decodes and scores ids on all cores, in batches of similar length."""

import dataclasses
import math
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.seeds import derive_seed
from sockeye_lite.data_io.batching import BatchOptions, Pairs, by_length
from sockeye_lite.inference.guidance import Guidance
from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.options import UNLIMITED, SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.inference.search import StepDecoder, search
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.collator import Collator
from sockeye_lite.model.config import DataShape
from sockeye_lite.model.heads import Feed
from sockeye_lite.tokenization.sentences import Sentences

T = TypeVar("T")
OpenDecoder = Callable[[Sequence[Feed]], AbstractContextManager[StepDecoder]]  # takes a batch once for each model
Taps = dict[str, np.ndarray]

_MAX_HYPOTHESES = 8192  # in one batch, which bounds the memory that wide beams take
_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


class Engine(ABC):
    """Holds one model or an ensemble. Any number of threads may call it at once."""

    def __init__(self, models: Sequence[ModelBundle], worker_count: int) -> None:
        self.copies = models[0].config.options.copy
        if any(model.config.options.copy != self.copies for model in models):
            raise InputError("Either all models of an ensemble are trained with --copy, or none.")
        self._worker_count = worker_count
        self._data = models[0].config.data
        self._max_output_length = min(model.tokenizers.max_output_length or UNLIMITED for model in models)
        self._collators = [Collator(model.config, model.tokenizers) for model in models]
        _engines.add(self)

    @abstractmethod
    def restart_after_fork(self) -> None:
        """Replaces the threads, which a child process does not inherit. The weights stay shared with the parent."""

    @abstractmethod
    def set_weights(self, members: Sequence[Mapping[str, np.ndarray]]) -> None:
        """Replaces those weights of each model that are given."""

    @abstractmethod
    def with_graphs(self, feature: str) -> "Engine":
        """Returns an engine that runs these models as MXNet graphs, for a call with a `feature` that needs them."""

    @abstractmethod
    def _decoders(self, settings: dict[str, Any]) -> OpenDecoder:
        """Returns what starts to decode a batch, with these `decoder_settings`."""

    @abstractmethod
    def _scorer(self, member: int) -> Callable[[Feed], np.ndarray]:
        """Returns what gives one model's -ln p of each label in a result of `Collator.pairs`."""

    @abstractmethod
    def _map(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Runs `work` for each item on the engine's threads."""

    def decode(
        self,
        sources: Sequence[Sentences],
        options: SearchOptions,
        processors: Sequence[ScoreProcessor],
        *,
        aligned: bool,
        keys: Sequence[str],
        excluded: Sequence[int],
        guides: Sequence[np.ndarray],
    ) -> list[list[Hypothesis]]:
        """Returns each sentence's n-best list.

        `sources` holds the sentences once for each model. A sentence's entry in `keys` seeds its sampling, and
        that in `guides` rewards some tokens. The ids in `excluded` are left out of the softmax.
        """
        order, size = self._schedule(sources[0], options, self._worker_count)
        open_decoder = self._decoders(decoder_settings(options, aligned, excluded))

        def decode_batch(batch: np.ndarray) -> list[list[Hypothesis]]:
            seeds = [derive_seed(options.seed, keys[number]) for number in batch] if options.sample is not None else []
            limits = self._max_output_lengths(sources[0].lengths[batch], options)
            own = [guides[number] for number in batch]
            guidance = [Guidance(options, own)] if any(map(len, own)) else []
            with open_decoder(self._collate(sources, batch)) as decoder:
                return decoder.completed(search(decoder, [*guidance, *processors], limits, options, seeds))

        return self._in_order(decode_batch, [order[start : start + size] for start in range(0, len(order), size)])

    def decode_with_room(
        self,
        sources: Sequence[Sentences],
        options: SearchOptions,
        processors: Sequence[ScoreProcessor],
        *,
        keys: Sequence[str],
        guides: Sequence[np.ndarray],
        **settings: Any,
    ) -> tuple[list[list[Hypothesis]], list[bool]]:
        """Does what `decode` does, but searches again with more room where the model's length limit would bind.

        It also says for each sentence whether its best output is still cut off, other than by the user's own limit.
        """
        if not options.widens_limit:
            return self.decode(sources, options, processors, keys=keys, guides=guides, **settings), [False] * len(keys)
        results: list[list[Hypothesis]] = [[] for _ in keys]

        def decode(numbers: Sequence[int], **changes: Any) -> None:
            if numbers:
                some, own = [each.take(np.array(numbers)) for each in sources], dataclasses.replace(options, **changes)
                own_keys, own_guides = [keys[number] for number in numbers], [guides[number] for number in numbers]
                found = self.decode(some, own, processors, keys=own_keys, guides=own_guides, **settings)
                for number, hypotheses in zip(numbers, found, strict=True):
                    results[number] = hypotheses

        def length(number: int) -> int:
            return len(results[number][0].ids)

        # Where </s> is free at the limit, a hypothesis that the limit has stopped cannot lose to one that skips words.
        is_scored = options.eos_at_limit == "scored"
        limits = self._max_output_lengths(sources[0].lengths, options).tolist()
        decode(range(len(keys)), eos_at_limit="forced" if is_scored else options.eos_at_limit)
        stopped = {n for n, limit in enumerate(limits) if any(len(each.ids) >= limit for each in results[n])}
        rooms = {
            number: wider_limit(limits[number], self._data, self._max_output_length)
            for number in sorted(stopped)
            if length(number) >= limits[number] and not results[number][0].is_looping
        }
        for room in set(rooms.values()):
            decode([number for number, each in rooms.items() if each == room], max_output_length=room)
        # One that never ends is searched for as if there were no more room.
        ended = {number for number, room in rooms.items() if length(number) < room}
        decode(sorted((stopped if is_scored else set(rooms)) - ended))
        return results, [number not in ended and length(number) >= limit for number, limit in enumerate(limits)]

    def _schedule(self, source: Sentences, options: SearchOptions, workers: int) -> tuple[np.ndarray, int]:
        """Returns the order of the sentences and a batch's size. The longest go first, so the cores finish together."""
        share = math.ceil(len(source) / workers)
        size = max(1, min(options.batch_size, share, _MAX_HYPOTHESES // options.beam_size))
        return np.argsort(-source.lengths, kind="stable"), size

    def _collate(self, sources: Sequence[Sentences], numbers: np.ndarray) -> list[Feed]:
        return [each.source(source.take(numbers)) for each, source in zip(self._collators, sources, strict=True)]

    def _max_output_lengths(self, lengths: np.ndarray, options: SearchOptions) -> np.ndarray:
        return max_output_lengths(lengths, options, self._data, self._max_output_length)

    def token_nll(self, member: int, pairs: Pairs, batching: BatchOptions) -> list[np.ndarray]:
        """Returns for each pair the negative log-likelihood of each target token and </s>, under one of the models."""
        score = self._scorer(member)

        def score_batch(batch: np.ndarray) -> list[np.ndarray]:
            feed = self._collators[member].pairs(pairs, batch)
            return np.split(score(feed).astype(np.float64), feed["target"].starts[1:])

        return self._in_order(score_batch, by_length(pairs, batching) if len(pairs) else [])

    def taps(self, pairs: Pairs, names: Sequence[str], batching: BatchOptions, feature: str) -> list[Taps]:
        """Returns for each pair the named `Rows.taps` of the first model, with teacher forcing."""
        return self.with_graphs(feature).taps(pairs, names, batching, feature)

    def _in_order(self, work: Callable[[np.ndarray], list[T]], batches: list[np.ndarray]) -> list[T]:
        """Runs batches of sentence numbers, and sorts their results by these numbers."""
        results = [each for batch in self._map(work, batches) for each in batch]
        return [results[place] for place in np.argsort(np.concatenate(batches))] if batches else []


def max_output_lengths(lengths: np.ndarray, options: SearchOptions, data: DataShape, most: int) -> np.ndarray:
    """Returns the most tokens that each output may have, for sources of these lengths. None exceeds `most`."""
    if options.max_output_length is not None:
        return np.full(len(lengths), min(options.max_output_length, most))
    marked, width = lengths + data.source_with_eos, min(options.bucket_width or UNLIMITED, UNLIMITED)
    if options.max_output_length_factor is not None:
        limits = np.ceil(options.max_output_length_factor * marked)
    else:
        ratio = data.length_ratio[0] + options.max_output_length_num_stds * data.length_ratio[1]
        rounded = np.minimum(-(-marked // width) * width, np.maximum(marked, data.max_seq_len[0] + 1))
        limits = np.ceil(ratio * rounded) + 1
    return np.clip(limits + len(options.forced_tokens), options.min_output_length, most).astype(int)


def wider_limit(limit: int, data: DataShape, most: int) -> int:
    """Returns the room for a second search, after an output has run into its `limit`."""
    return min(most, max(2 * limit, data.max_seq_len[1] + 1))


def decoder_settings(options: SearchOptions, aligned: bool, excluded: Sequence[int]) -> dict[str, Any]:
    """Returns the keyword arguments of a decoder."""
    return {
        "log_linear": options.ensemble_mode == "log_linear",
        "temperature": options.softmax_temperature,
        "aligned": aligned,
        "excluded": excluded,
    }


def _restart_engines() -> None:
    for engine in _engines:
        engine.restart_after_fork()


os.register_at_fork(after_in_child=_restart_engines)
