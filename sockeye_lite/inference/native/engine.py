"""The engine that runs Transformers on the CPU with the native decoder."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.inference.engine import Engine, OpenDecoder, decoder_settings
from sockeye_lite.inference.graph_engine import GraphEngine
from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.native import library
from sockeye_lite.inference.native.decoder import NativeDecoder, NativeEnsemble, token_nll
from sockeye_lite.inference.native.search import NativeSearch, can_search, search_settings
from sockeye_lite.inference.native.transformer import NativeTransformer
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.collator import Feed
from sockeye_lite.model.weights import Weights
from sockeye_lite.tokenization.sentences import Sentences

T = TypeVar("T")


class NativeEngine(Engine):
    """Keeps only the packed weights of its models."""

    def __init__(self, models: Sequence[ModelBundle], devices: DeviceOptions, dtype: str) -> None:
        # As with MXNet, a single context has all the cores, and several have one each.
        contexts = devices.cores if min(devices.device_ids, default=-1) < 0 else len(devices.device_ids)
        self._threads_each = devices.cores if contexts == 1 else 1
        super().__init__(models, min(contexts, devices.cores))
        self._devices, self._dtype = devices, dtype
        self._bundles = [dataclasses.replace(model, weights={}) for model in models]
        # The weights of a model in training change, so they are packed for each call and take no memory in between.
        self._models = [
            model.weights if isinstance(model.weights, Weights) else self._pack(number, model.weights)
            for number, model in enumerate(models)
        ]
        self._graphs: Engine | None = None
        self.restart_after_fork()

    def restart_after_fork(self) -> None:
        self._pool = ThreadPoolExecutor(self._worker_count, "sockeye-lite", _prepare_thread, (self._threads_each,))
        self._searches: set[NativeSearch] = set()  # those under way

    def set_weights(self, members: Sequence[Mapping[str, np.ndarray]]) -> None:
        for number, (model, values) in enumerate(zip(self._models, members, strict=True)):
            if isinstance(model, Weights):
                model.load(values)
            else:
                self._models[number] = self._pack(number, {**model.weights(skip=values), **values})
        self._graphs = None

    def with_graphs(self, feature: str) -> Engine:
        if self._dtype != "float32":
            raise InputError(f"{feature} cannot be used with --dtype {self._dtype}.")
        if not self._graphs:
            models = [
                dataclasses.replace(bundle, weights=model)
                if isinstance(model, Weights)
                else dataclasses.replace(bundle, config=bundle.config.without_adapters(), weights=model.weights())
                for bundle, model in zip(self._bundles, self._models, strict=True)
            ]
            self._graphs = GraphEngine(models, self._devices)
        return self._graphs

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
        if not can_search(options) or not len(sources[0]):
            return super().decode(sources, options, processors, aligned=aligned, keys=keys, excluded=excluded)
        # Concurrent calls share out the workers, because whole batches use a core better than halves of them do.
        own_workers = math.ceil(self._worker_count / (1 + len(self._searches)))
        order, batch_size = self._schedule(sources[0], options, own_workers)
        feeds = self._collate(sources, order)
        ensemble = NativeEnsemble(self._packed(), feeds, **decoder_settings(options, aligned, excluded))
        special, start_id = self._bundles[0].tokenizers.target.special, self._collators[0].target_special.bos
        limits = self._max_output_lengths(sources[0].lengths[order], options)
        search = NativeSearch(ensemble, search_settings(options, special, start_id, excluded), limits)
        self._searches.add(search)
        try:
            self._map(search.run, [batch_size] * min(self._worker_count, math.ceil(len(order) / batch_size)))
        finally:
            self._searches.remove(search)
            search.cancel()  # after an interrupt, or a failure in another thread
        results = search.results()
        return [results[place] for place in np.argsort(order)]

    def _decoders(self, settings: dict[str, Any]) -> OpenDecoder:
        models, special, size = self._packed(), self._collators[0].target_special, self._data.target_vocab_size
        return lambda feeds: contextlib.nullcontext(
            NativeDecoder(NativeEnsemble(models, feeds, **settings), special, size)
        )

    def _scorer(self, member: int) -> Callable[[Feed], np.ndarray]:
        return functools.partial(token_nll, self._packed()[member])

    def _map(self, work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return list(self._pool.map(work, items))

    def _packed(self) -> list[NativeTransformer]:
        return [
            self._pack(number, model) if isinstance(model, Weights) else model
            for number, model in enumerate(self._models)
        ]

    def _pack(self, number: int, weights: Mapping[str, np.ndarray]) -> NativeTransformer:
        return NativeTransformer(self._bundles[number].config, weights, self._dtype)


def _prepare_thread(threads: int) -> None:
    library.call("set_threads", threads)
    np.seterr(all="ignore")  # the search computes with infinite costs
