"""The engine that runs Transformers on the CPU without MXNet, and the choice between it and the graphs."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.inference import native_decoder
from sockeye_lite.inference.engine import Engine, OpenDecoder, decoder_settings
from sockeye_lite.inference.graph_engine import GraphEngine
from sockeye_lite.inference.guidance import NO_GUIDE
from sockeye_lite.inference.hypotheses import Hypothesis
from sockeye_lite.inference.native_decoder import (
    Handle,
    NativeDecoder,
    NativeEnsemble,
    NativeTransformer,
    int32,
    token_nll,
)
from sockeye_lite.inference.options import SearchOptions
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.inference.search import ALL_BANNED
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.heads import Feed, OutputHead
from sockeye_lite.model.network import head_type
from sockeye_lite.model.transformer import TransformerDecoder, TransformerEncoder
from sockeye_lite.model.weights import Weights
from sockeye_lite.ops.native import Unavailable, find_library
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.vocab import SpecialIds

T = TypeVar("T")
logger = logging.getLogger(__name__)

# The options that C++ reads as they are.
_PLAIN_OPTIONS = """beam_size nbest_size beam_rule early_stopping eos_at_limit length_penalty_alpha length_penalty_beta
    min_output_length no_repeat_ngram_size repetition_penalty suppress_tokens begin_suppress_tokens forced_tokens"""

_MAX_COPIED_WEIGHTS = 2**25  # 134 MB. The graphs share the weights of a model in training, and copy nothing


def can_search(options: SearchOptions) -> bool:
    """Says whether the native search has all that these options ask for. Otherwise the search runs in Python."""
    return options.sample is None and not options.score_processors


def search_settings(
    options: SearchOptions, special: SpecialIds, start_id: int, excluded: Sequence[int]
) -> dict[str, Any]:
    """Returns the settings of `NativeSearch`. `special` are the ids of the target's vocabulary."""
    return {
        **{name: getattr(options, name) for name in _PLAIN_OPTIONS.split()},
        "start_id": start_id,
        "eos_id": special.eos,
        "has_start_token": special.has_start_token,
        "never_generated": special.never_generated if options.suppress_special_tokens else (),
        "renormalizes": bool(options.renormalize_logits and options.changes_scores and not excluded),
        "bad_word_ids": [each for word in options.bad_words_ids for each in word.ids],
        "bad_word_lengths": [len(word.ids) for word in options.bad_words_ids],
    }


class NativeSearch:
    """The search of all of an ensemble's sources. Several threads may run it at once."""

    def __init__(
        self, ensemble: NativeEnsemble, settings: dict[str, Any], max_lengths: np.ndarray, guides: Sequence[np.ndarray]
    ) -> None:
        self._ensemble, self._nbest_size = ensemble, settings["nbest_size"]
        starts = int32(np.cumsum([0, *map(len, guides)]))
        rows = np.concatenate([NO_GUIDE, *filter(len, guides)])
        self._handle = Handle("search", ensemble.handle, settings, int32(max_lengths), len(max_lengths), rows, starts)

    def run(self, batch_size: int) -> None:
        """Decodes up to `batch_size` sentences at a time, and takes the next ones as these finish."""
        self._handle("run", batch_size)

    def cancel(self) -> None:
        """Makes every `run` return soon."""
        self._handle("cancel")

    def results(self) -> list[list[Hypothesis]]:
        """Returns each sentence's n-best list, the best first."""
        widths = self._ensemble.source_lengths * self._ensemble.aligned
        sizes = np.zeros((len(widths), self._nbest_size, 2), np.int32)
        self._handle("sizes", self._nbest_size, sizes)
        counts, lengths = sizes[:, :, 0], sizes[:, :, 1]
        if not lengths[:, 0].all():
            raise InputError(ALL_BANNED)
        ids, nll = np.empty(counts.sum(), np.int32), np.empty(np.count_nonzero(lengths))
        alignments = np.empty(counts.sum(axis=1) @ widths, np.float32)
        self._handle("results", ids, nll, alignments)

        all_ids, nlls, next_id, next_weight = ids.tolist(), iter(nll.tolist()), 0, 0
        results: list[list[Hypothesis]] = [[] for _ in widths]
        for found, entries, width in zip(results, sizes.tolist(), widths.tolist(), strict=True):
            for count, length in entries:
                if length:
                    weights = alignments[next_weight:][: count * width].reshape(count, width) if width else None
                    found.append(Hypothesis(all_ids[next_id : next_id + count], length, next(nlls), weights))
                    next_id, next_weight = next_id + count, next_weight + count * width
        return results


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
        guides: Sequence[np.ndarray],
    ) -> list[list[Hypothesis]]:
        if not can_search(options) or not len(sources[0]):
            return super().decode(
                sources, options, processors, aligned=aligned, keys=keys, excluded=excluded, guides=guides
            )
        # Concurrent calls share out the workers, because whole batches use a core better than halves of them do.
        own_workers = math.ceil(self._worker_count / (1 + len(self._searches)))
        order, batch_size = self._schedule(sources[0], options, own_workers)
        feeds = self._collate(sources, order)
        ensemble = NativeEnsemble(self._packed(), feeds, **decoder_settings(options, aligned, excluded))
        special, start_id = self._bundles[0].tokenizers.target.special, self._collators[0].target_special.bos
        limits = self._max_output_lengths(sources[0].lengths[order], options)
        search = NativeSearch(
            ensemble,
            search_settings(options, special, start_id, excluded),
            limits,
            [guides[number] for number in order],
        )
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
    native_decoder.call("set_threads", threads)
    np.seterr(all="ignore")  # the search computes with infinite costs


def create_engine(models: Sequence[ModelBundle], devices: DeviceOptions, dtype: str) -> Engine:
    """Returns the native engine wherever it can run these models. Only that one computes in int8."""
    devices = devices.chosen()
    if reason := _why_graphs_are_needed(models, devices):
        if dtype != "float32":
            raise InputError(f"--dtype {dtype} needs the native decoder, but {reason}.")
        return GraphEngine(models, devices)
    logger.info("Kernels: native, built for %s. The decoder computes in %s.", find_library()[0], dtype)
    return NativeEngine(models, devices, dtype)


def _why_graphs_are_needed(models: Sequence[ModelBundle], devices: DeviceOptions) -> str | None:
    """Any feature of a model that the native decoder lacks is named here. For one call, see `Engine.with_graphs`."""
    if any(model.config.options.stacks != (TransformerEncoder, TransformerDecoder) for model in models):
        return "that runs only models whose encoder and decoder are both Transformers"
    if any(head_type(model.config) is not OutputHead for model in models):
        return "that cannot run a model that was trained with --copy or --transducer"
    if any(model.config.unit_settings for model in models):
        return "that cannot follow --set-units"
    if any(isinstance(model.weights, Weights) and model.weights.size > _MAX_COPIED_WEIGHTS for model in models):
        return "that would need a copy of a large model in training"
    if devices.kernels == "reference":
        return "--kernels reference turns it off"
    if not devices.use_cpu:
        return "that runs only on the CPU. Add --use-cpu"
    try:
        native_decoder.load()
    except Unavailable as reason:
        return str(reason)
    return None
