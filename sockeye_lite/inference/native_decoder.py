"""The twin of `IncrementalDecoder` in ops/csrc/decoding: calls its functions, and hands it a Transformer to pack.

Shapes: H active hypotheses, V vocabulary size, L the longest source.
"""

import ctypes
import functools
import itertools
import math
import weakref
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from sockeye_lite.core.errors import RunError
from sockeye_lite.inference.hypotheses import ActiveHypotheses, Hypothesis
from sockeye_lite.inference.options import UNLIMITED
from sockeye_lite.model.adapters import is_adapter, merged_weight
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.heads import Feed
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import require_fit
from sockeye_lite.model.transformer import ROTARY_BASE
from sockeye_lite.model.transformer_options import StackSpec
from sockeye_lite.ops.native import Unavailable, find_library
from sockeye_lite.ops.rows import SINUSOID_BASE
from sockeye_lite.tokenization.vocab import SpecialIds

FORMS = {"plain": 0, "float32": 1, "int8": 2, "int8 output": 3}  # as Weights::Form

_CANDIDATE = np.dtype([("score", np.float32), ("id", np.int32)])


@functools.cache
def load() -> ctypes.CDLL:
    """Returns the library of the native operators, or raises `Unavailable`."""
    _, path = find_library()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Unavailable(f"{path} does not load: {error}") from error


def call(name: str, *arguments: Any) -> None:
    """Calls sl_`name`. Arrays must be contiguous and of the type that it expects. A mapping becomes `Settings`."""
    function = getattr(load(), f"sl_{name}")
    function.restype = ctypes.c_char_p
    if failure := function(*map(_as_argument, arguments)):
        raise MemoryError if b"bad_alloc" in failure else RunError(failure.decode())


class Handle:
    """Owns an object in C++, which is one of weights, transformer, ensemble, search and batch."""

    def __init__(self, kind: str, *arguments: Any, uses: object = None) -> None:
        """The object may point to its `arguments` and into what it `uses`, so those live as long as it does."""
        self._kind, self._kept = kind, (arguments, uses)
        self.pointer = ctypes.c_void_p()
        call(f"{kind}_new", ctypes.byref(self.pointer), *arguments)
        weakref.finalize(self, getattr(load(), f"sl_{kind}_free"), self.pointer).atexit = False

    def __call__(self, action: str, *arguments: Any) -> None:
        call(f"{self._kind}_{action}", self.pointer, *arguments)


def int32(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, np.int32)


def _as_argument(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.ctypes
    if isinstance(value, Handle):
        return value.pointer
    if isinstance(value, Mapping):
        value = "".join(f"{name} {_as_words(each)}\n" for name, each in value.items())
    return value.encode() if isinstance(value, str) else value


def _as_words(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(str, value))
    return str(min(int(value), UNLIMITED) if isinstance(value, int) else value)


class NativeTransformer:
    """One model in C++. Adapters are merged into its weights."""

    def __init__(self, config: ModelConfig, weights: Mapping[str, np.ndarray], dtype: str) -> None:
        network = Network(config)
        require_fit(weights, network.parameters, "The model", ignore_extra=True)
        self._shapes = {name: each.shape for name, each in network.parameters.items() if not is_adapter(name)}
        self._weights = Handle("weights")
        for name, shape in self._shapes.items():
            values = np.ascontiguousarray(merged_weight(weights, name, config.adapters), np.float32)
            form = dtype if len(shape) == 2 and ".position" not in name else "plain"
            smoothing = None
            if form == "int8" and name == network.head.weight.name:
                form, smoothing = "int8 output", _output_smoothing(network, weights)
            self._weights("add", name, values, values.size // shape[-1], shape[-1], FORMS[form], smoothing)
        self.handle = Handle("transformer", self._weights, _settings(network))

    def weights(self, skip: Container[str] = ()) -> dict[str, np.ndarray]:
        """Unpacks the weights again, except for those in `skip`."""
        weights = {name: np.empty(shape, np.float32) for name, shape in self._shapes.items() if name not in skip}
        for name, values in weights.items():
            self._weights("read", name, values)
        return weights


def _output_smoothing(network: Network, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns the factor by which each channel of the output layer's input shrinks before it is rounded.

    The large channels are those to which the decoder's last norm gives a large gain. With the root of that, the input
    and the weights share the error.
    """
    norms = ("decoder.final_norm", f"decoder.layers.{network.config.options.num_layers[1] - 1}.ffn.post_norm")
    found = (weights[f"{norm}.gamma"] for norm in norms if f"{norm}.gamma" in weights)
    gains = np.abs(next(found, np.ones(network.decoder.width)))
    return np.sqrt(np.maximum(gains / (np.median(gains) or 1), 1), dtype=np.float32)


def _settings(network: Network) -> dict[str, Any]:
    config, options = network.config, network.config.options
    return {
        **{f"encoder.{name}": value for name, value in _stack_settings(config, 0).items()},
        **{f"decoder.{name}": value for name, value in _stack_settings(config, 1).items()},
        "source_tables": [each.name for each in (network.source_table, *network.factor_tables)],
        "source_factors_combine": options.source_factors_combine,
        "target_table": network.target_table.name,
        "zero_start_id": -1 if options.zero_start_id is None else options.zero_start_id,
        "output_table": network.head.weight.name,
        "output_scale": 1 / math.sqrt(network.decoder.width) if config.decoder_options.transformer_scale_output else 1,
    }


def _stack_settings(config: ModelConfig, number: int) -> dict[str, Any]:
    side = config.side(number)
    options, spec = side.options, StackSpec.of(side.options, number, side.embedding_width)
    return {
        "layers": side.layers,
        "width": spec.width,
        "heads": spec.heads,
        "aligned_heads": 1 if side.guided else spec.heads,
        "head_size": spec.head_size,
        "attention_scale": 1 / math.sqrt(spec.head_size) if options.transformer_scale_attention else 1,
        "activation": options.transformer_activation_type,
        "gated": options.transformer_feed_forward_gated,
        "preprocess": spec.preprocess.replace("d", ""),
        "postprocess": spec.postprocess.replace("d", ""),
        "epsilon": options.transformer_norm_epsilon,
        "positions": options.transformer_positional_embedding_type,
        "embedding_scale": math.sqrt(spec.width) if options.scales_embeddings else 1,
        "embedding_norm": options.transformer_embedding_norm,
        "position_offset": options.transformer_position_offset,
        "relative_max_distance": options.transformer_relative_max_distance,
        "sinusoid_base": ROTARY_BASE if options.rotates else SINUSOID_BASE,
        "sinusoid_endpoint": options.transformer_sinusoid_endpoint,
    }


class NativeEnsemble:
    """One model or several, with the sources of a call. The arguments are those of `IncrementalDecoder`."""

    def __init__(
        self,
        models: Sequence[NativeTransformer],
        sources: Sequence[Feed],
        *,
        log_linear: bool = False,
        temperature: float = 1,
        aligned: bool = False,
        excluded: Sequence[int] = (),
    ) -> None:
        self.source_lengths: np.ndarray = sources[0]["source"].lengths
        self.aligned = aligned
        arrays = [_source_arrays(source) for source in sources]
        members = [
            (model.handle.pointer.value, ids.ctypes.data, spans.ctypes.data)
            for model, (ids, spans) in zip(models, arrays, strict=True)
        ]
        settings = {"log_linear": log_linear, "temperature": temperature, "aligned": aligned, "excluded": [*excluded]}
        self.handle = Handle("ensemble", np.array(members, np.uintp), len(models), settings, uses=([*models], arrays))

    def start(self) -> Handle:
        """Encodes all sources as one batch."""
        return Handle("batch", self.handle, len(self.source_lengths))


def _source_arrays(source: Feed) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids (tokens, 1 + factors), and each sentence's first row and length."""
    names = itertools.takewhile(source.__contains__, map("source_ids.{}".format, itertools.count()))
    ids, packing = np.stack([source[name] for name in names], axis=1), source["source"]
    return int32(ids), int32(np.stack([packing.starts, packing.lengths], axis=1))


def token_nll(model: NativeTransformer, pairs: Feed) -> np.ndarray:
    """Returns -ln p of each label, for a result of `Collator.pairs`."""
    nll = np.empty(len(pairs["labels"]), np.float32)
    inputs = map(int32, (pairs["target"].lengths, pairs["previous_ids"], pairs["labels"]))
    NativeEnsemble([model], [pairs]).start()("score", *inputs, nll)
    return nll


class NativeDecoder:
    """Encodes a batch of sources once. Each call then scores the next token, and moves the decoder's state on."""

    def __init__(self, ensemble: NativeEnsemble, special: SpecialIds, vocab_size: int) -> None:
        self.special, self.vocab_size = special, vocab_size
        self.alignment: np.ndarray | None = None  # the first model's attention weights (H, L) in the latest step
        self._ensemble, self._batch = ensemble, ensemble.start()

    def top_k(self, active: ActiveHypotheses, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the k largest log-probabilities (H, k), their ids, and the log-probability of </s> (H,)."""
        best, eos_scores = np.empty((len(active.ids), k), _CANDIDATE), np.empty(len(active.ids), np.float32)
        self._step("top_k", active, k, best, self.special.eos, eos_scores)
        return best["score"].copy(), best["id"].copy(), eos_scores

    def log_probabilities(self, active: ActiveHypotheses) -> np.ndarray:
        """Returns the log-probabilities of all tokens, (H, V)."""
        return self._scores(active, normalized=True)

    def logits(self, active: ActiveHypotheses) -> np.ndarray:
        """Returns the logits of all tokens, (H, V)."""
        return self._scores(active, normalized=False)

    def completed(self, results: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        return results

    def _scores(self, active: ActiveHypotheses, *, normalized: bool) -> np.ndarray:
        scores = np.empty((len(active.ids), self.vocab_size), np.float32)
        self._step("scores", active, normalized, scores)
        return scores

    def _step(self, action: str, active: ActiveHypotheses, *arguments: object) -> None:
        self._batch(action, int32(active.parents), int32(active.ids[:, -1]), len(active.ids), *arguments)
        if self._ensemble.aligned:
            self.alignment = np.zeros((len(active.ids), self._ensemble.source_lengths.max()), np.float32)
            self._batch("alignment", self.alignment, self.alignment.shape[1])
