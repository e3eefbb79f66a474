"""Low-rank adapters (LoRA; Hu et al., 2021), with the arithmetic of PEFT.

An adapted layer computes with W + scale x B A, and only A and B are trained. One matrix may hold several projections,
such as queries, keys and values. Each of these parts has an A and a B of its own. They are stacked in the order of the
parts, so `lora_a` is (parts x rank, inputs) and `lora_b` is (outputs, rank).
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.options import Options, option

A_NAME, B_NAME = "lora_a", "lora_b"


@dataclass(frozen=True)
class AdapterOptions(Options):
    """Fine-tuning"""

    lora_rank: int | None = option(
        None,
        "Fine-tune in less memory, by training only adapters (LoRA) of this rank, such as 16.",
        minimum=1,
        maximum=1024,
        fixed=True,
    )
    lora_alpha: float | None = option(
        None,
        "The adapters are scaled by this over their rank. Default: the rank.",
        above=0,
        needs="lora_rank",
        fixed=True,
    )
    base_vocab_sizes: tuple[int, ...] = option((), "The parent's two, if the vocabularies have changed.", flag=False)

    @property
    def scale(self) -> float:
        return self.lora_alpha / self.lora_rank if self.lora_alpha and self.lora_rank else 1.0


def is_adapter(name: str) -> bool:
    """Says whether the parameter with this name is an adapter's A or B."""
    return name.endswith((f".{A_NAME}", f".{B_NAME}"))


def adapted_weights(names: Iterable[str]) -> set[str]:
    """Returns the names of the matrices that have an adapter among the parameters with these `names`."""
    return {f"{name.removesuffix(A_NAME)}weight" for name in names if name.endswith(f".{A_NAME}")}


def adapter_parts(weights: Mapping[str, np.ndarray], weight_name: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields A (rank, inputs) and B (the part's outputs, rank) for each part of a matrix, if it has an adapter."""
    layer, _, kind = weight_name.rpartition(".")
    if kind == "weight" and f"{layer}.{A_NAME}" in weights:
        a, b = weights[f"{layer}.{A_NAME}"], weights[f"{layer}.{B_NAME}"]
        parts = len(a) // b.shape[1]
        yield from zip(np.split(a, parts), np.split(b, parts), strict=True)


def merged_weight(weights: Mapping[str, np.ndarray], name: str, options: AdapterOptions) -> np.ndarray:
    """Returns one weight with its adapter merged in. One without an adapter is not copied."""
    changes = [options.scale * b @ a for a, b in adapter_parts(weights, name)]
    return weights[name] + np.concatenate(changes) if changes else weights[name]


def merge_adapters(weights: Mapping[str, np.ndarray], options: AdapterOptions) -> dict[str, np.ndarray]:
    """Returns the weights of a model without adapters that computes the same."""
    return {name: merged_weight(weights, name, options) for name in weights if not is_adapter(name)}
