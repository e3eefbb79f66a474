"""The native operators of csrc/, behind the interface of reference.py."""

import ctypes
import functools
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[attr-defined, unused-ignore]

from sockeye_lite.core.backend import Symbol, extension_operator, load_extension, mx, visible_gpus
from sockeye_lite.core.workers import DeviceOptions
from sockeye_lite.ops.lattice import Choices, Trace, Written
from sockeye_lite.ops.reference import DEFAULT_EPSILON, Adapter, Operators
from sockeye_lite.ops.rows import Dropout, Rows
from sockeye_lite.ops.updates import NativeUpdates

INSTRUCTION_SET_VARIABLE = "SOCKEYE_LITE_INSTRUCTION_SET"
_NEEDED_FEATURES = {"avx512": ["AVX512_SKX"], "avx2": ["AVX2", "FMA3"], "portable": ["SSE2"], "neon": ["ASIMD"]}
_FREEZABLE = {"weight", "bias", "gamma", "beta", "position_bias", "lora_a", "lora_b"}
_FOLDER = Path(__file__).parent


class Unavailable(Exception):
    """The native operators cannot be used, for the reason in the message."""


def supported_instruction_sets() -> list[str]:
    """Returns the instruction sets that this processor and operating system run, the fastest first."""
    return [name for name, needed in _NEEDED_FEATURES.items() if all(map(__cpu_features__.get, needed))]


def _library(instruction_set: str) -> Path:
    return _FOLDER.resolve() / f"operators_{instruction_set}.so"


def find_library() -> tuple[str, Path]:
    """Returns the instruction set to use, and the library that was built for it."""
    supported = supported_instruction_sets()
    name = os.environ.get(INSTRUCTION_SET_VARIABLE, supported[0])
    if name not in supported:
        raise Unavailable(f"{INSTRUCTION_SET_VARIABLE} is {name}, but this processor runs {', '.join(supported)}")
    library, failure = _library(name), _FOLDER / "build-failure.txt"
    if not library.exists():
        reason = failure.read_text(encoding="utf-8") if failure.exists() else "pip did not install this copy"
        raise Unavailable(f"the native operators were not built: {reason}. Install g++, then reinstall sockeye-lite")
    return name, library


def runs_natively(devices: DeviceOptions) -> bool:
    """Says whether these options get the native operators, without importing MXNet for a CPU."""
    if devices.kernels == "reference" or (not devices.use_cpu and visible_gpus()):
        return False
    try:
        ctypes.CDLL(str(find_library()[1]))
    except (Unavailable, OSError):
        return False
    return True


@functools.cache
def load_library() -> str:
    """Registers the operators with MXNet and returns their instruction set."""
    name, library = find_library()
    try:
        load_extension(str(library))
    except mx.MXNetError as error:
        raise Unavailable(f"{library} does not load: {str(error).strip().splitlines()[-1]}") from error
    return name


def bfloat16_is_native() -> bool:
    """Returns whether `--dtype bfloat16` runs on AVX-512 BF16 here. Otherwise it is emulated, which is slow."""
    try:
        is_native = ctypes.CDLL(str(find_library()[1])).sl_bfloat16_is_native
    except (Unavailable, OSError):
        return False
    is_native.restype = ctypes.c_bool
    return bool(is_native())


def _node(
    name: str,
    inputs: dict[str, Symbol | None],
    dropout: Dropout | None = None,
    frozen: Collection[str] = (),
    **attributes: Any,
) -> Symbol:
    """Returns a graph node of the operator `name` of csrc/operators.cc. Inputs that are None are left out."""
    if unknown := set(frozen) - _FREEZABLE.intersection(inputs):
        raise ValueError(f"The operator {name} has no parameter {', '.join(sorted(unknown))} to freeze.")
    present = {key: symbol for key, symbol in inputs.items() if symbol is not None}
    if dropout:
        present["noise"] = dropout.noise
        attributes.update(dropout=dropout.rate, site=dropout.site)
    return extension_operator(f"sl_{name}")(
        *present.values(), inputs=" ".join(present), frozen=" ".join(sorted(frozen)), **attributes
    )


class NativeOperators(Operators):
    """The operators in C++, for the CPU. `Operators` documents what each computes.

    MXNet's extension operators overwrite a gradient even when asked to add to it. With static allocation, MXNet asks
    for that once a tensor has eight consumers, so graphs must run without it.
    """

    draws_random_numbers = False
    tokens_per_pass = 2560
    unrolls_recurrence = False
    activation_copies, logit_copies, scratch_per_word = 1.0, 0.0, 300

    def __init__(self, dtype: str = "float32") -> None:
        """`linear` and `output_loss` round the factors of their products to `dtype`."""
        self._dtype = dtype
        self.fuses = dtype == "int16"  # it adds gradients in another order, and stored runs in floats keep their bits
        self.updates = NativeUpdates(_library(load_library()), dtype == "int16")

    def dropout(self, x: Symbol, dropout: Dropout | None) -> Symbol:
        return _node("dropout", {"x": x, "rows": dropout.rows}, dropout) if dropout else x

    def activation(self, x: Symbol, kind: str) -> Symbol:
        if kind == "softrelu":
            return super().activation(x, kind)
        return _node("glu", {"x": x}) if kind == "glu" else _node("activation", {"x": x}, kind=kind)

    def gated_activation(self, x: Symbol, kind: str, dropout: Dropout | None = None) -> Symbol:
        if kind == "softrelu" or (dropout and dropout.rows is not None):
            return super().gated_activation(x, kind, dropout)
        return _node("gated_activation", {"x": x}, dropout, kind=kind)

    def linear(
        self,
        x: Symbol,
        weight: Symbol,
        bias: Symbol | None,
        outputs: int,
        *,
        activation: str | None = None,
        dropout: Dropout | None = None,
        residual: Symbol | None = None,
        adapter: Adapter | None = None,
        frozen: Collection[str] = (),
    ) -> Symbol:
        if activation and (activation != "relu" or residual is not None):
            y = self.linear(x, weight, bias, outputs, adapter=adapter, frozen=frozen)
            return self._epilogue(y, activation, dropout, residual)
        inputs = {"x": x, "weight": weight, "bias": bias, "residual": residual}
        settings: dict[str, Any] = {"relu": int(activation == "relu"), "rectified_input": x.attr("relu") or 0}
        settings["precision"] = self._dtype
        if adapter is None:
            return _node("linear", inputs, dropout, frozen, **settings)
        inputs |= {"lora_a": adapter.a, "lora_b": adapter.b}
        return _node("linear", inputs, dropout, frozen, **settings, lora_scale=adapter.scale)[0]

    def layer_norm(
        self, x: Symbol, gamma: Symbol, beta: Symbol, epsilon: float = DEFAULT_EPSILON, *, frozen: Collection[str] = ()
    ) -> Symbol:
        return _node("norm", {"x": x, "gamma": gamma, "beta": beta}, frozen=frozen, epsilon=epsilon)

    def rms_norm(
        self, x: Symbol, gamma: Symbol, epsilon: float = DEFAULT_EPSILON, *, frozen: Collection[str] = ()
    ) -> Symbol:
        return _node("norm", {"x": x, "gamma": gamma}, frozen=frozen, epsilon=epsilon)

    def self_attention(
        self,
        x: Symbol,
        rows: Rows,
        heads: int,
        scale: float,
        *,
        causal: bool = False,
        dropout: Dropout | None = None,
        rotary: Symbol | None = None,
        position_bias: Symbol | None = None,
        frozen: Collection[str] = (),
    ) -> Symbol:
        inputs = {"x": x, "query_spans": rows.input("spans"), "key_spans": rows.input("spans")}
        positions = {"rotary": rotary, "position_bias": position_bias}
        return _node("attention", inputs | positions, dropout, frozen, heads=heads, scale=scale, causal=int(causal))

    def cross_attention(
        self,
        x: Symbol,
        rows: Rows,
        memory: Symbol,
        memory_rows: Rows,
        heads: int,
        scale: float,
        *,
        dropout: Dropout | None = None,
    ) -> Symbol:
        inputs = {"x": x, "memory": memory, "query_spans": rows.input("spans"), "key_spans": memory_rows.input("spans")}
        return _node("attention", inputs, dropout, heads=heads, scale=scale, causal=0)

    def attention_step(
        self,
        x: Symbol,
        cache: Symbol,
        parents: Symbol,
        heads: int,
        width: int,
        rotary: Symbol | None = None,
        *,
        position_bias: Symbol | None = None,
        scaled: bool = True,
    ) -> tuple[Symbol, Symbol]:
        inputs = {"x": x, "cache": cache, "parents": parents, "rotary": rotary, "position_bias": position_bias}
        context, cache = _node("attention_step", inputs, heads=heads, scaled=int(scaled))
        return context, cache

    def batch_dot(self, a: Symbol, b: Symbol, *, transpose_b: bool = False) -> Symbol:
        return _node("batch_dot", {"a": a, "b": b}, transposed=int(transpose_b))

    def single_query_attention(
        self, queries: Symbol, sentences: Symbol, keys: Symbol, values: Symbol, rows: Rows, scorer: Symbol | None
    ) -> Symbol:
        inputs = {"queries": queries, "keys": keys, "values": values, "scorer": scorer}
        return _node("single_query_attention", {**inputs, "sentences": sentences, "spans": rows.input("spans")})

    def cell(self, kind: str, inputs: Symbol, recurrent: Symbol, state: list[Symbol]) -> list[Symbol]:
        return list(_node("cell", {"inputs": inputs, "recurrent": recurrent, "carry": state[-1]}, kind=kind))

    def recurrence(
        self,
        kind: str,
        inputs: Symbol,
        weight: Symbol,
        bias: Symbol,
        width: int,
        rows: Rows,
        state_mask: Symbol | None,
        *,
        frozen: Collection[str] = (),
    ) -> Symbol:
        parts = {"inputs": inputs, "weight": weight, "bias": bias, "state_mask": state_mask}
        return _node("recurrence", {**parts, "spans": rows.input("spans")}, frozen=frozen, kind=kind)[0]

    def top_k(self, logits: Symbol, count: int) -> tuple[Symbol, Symbol, Symbol]:
        best, ids, normalizers = _node("top_k", {"logits": logits}, count=count)
        return best, ids, normalizers

    def output_top_k(
        self, x: Symbol, weight: Symbol, bias: Symbol | None, words: int, count: int, eos_id: int
    ) -> tuple[Symbol, Symbol, Symbol]:
        inputs = {"x": x, "weight": weight, "bias": bias}
        best, ids, eos_log_probabilities = _node("output_top_k", inputs, count=count, eos_id=eos_id)
        return best, ids, eos_log_probabilities

    def output_loss(
        self,
        x: Symbol,
        weight: Symbol,
        bias: Symbol | None,
        labels: Symbol,
        words: int,
        smoothing: float,
        training: bool,
        *,
        frozen: Collection[str] = (),
        weight_gradient: Symbol | None = None,
        rivals: Symbol | None = None,
    ) -> tuple[Symbol, Symbol]:
        inputs = {"x": x, "weight": weight, "bias": bias, "labels": labels, "weight_gradient": weight_gradient}
        inputs["rivals"] = None if rivals is None else mx.sym.BlockGrad(rivals)
        if weight_gradient is not None:
            frozen = {*frozen, "weight"}  # for the backward pass
        outputs = _node(
            "output_loss", inputs, frozen=frozen, smoothing=smoothing, training=int(training), precision=self._dtype
        )
        return outputs[0], mx.sym.BlockGrad(outputs[1])

    def lattice_loss(
        self, choices: Choices, labels: Written, target: Rows, source: Rows, words: int, smoothing: float
    ) -> tuple[Symbol, Symbol, Trace]:
        inputs = {**choices._asdict(), **labels._asdict(), "spans": target.input("spans")}
        total, scores, _, *trace = _node("lattice_loss", inputs, smoothing=smoothing, training=int(target.training))
        # A fused operator knows that indices have no gradient, and `BlockGrad` would cut it in two.
        return total, mx.sym.BlockGrad(scores), Trace(*(trace if self.fuses else map(mx.sym.BlockGrad, trace)))

    def lattice_step(
        self, choices: Choices, state: Symbol, parents: Symbol, last: Written, source: Rows, words: int
    ) -> tuple[Symbol, list[Symbol], Trace]:
        inputs = {**choices._asdict(), **last._asdict(), "state": state, "parents": parents}
        state, generated, copied, *trace = _node("lattice_step", inputs)
        return state, [generated, copied], Trace(*trace)
