"""Hands a Transformer to the native decoder, which packs a copy of its weights."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from sockeye_lite.inference.native.library import Handle
from sockeye_lite.model.adapters import is_adapter, merged_weight
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.parameters import require_fit
from sockeye_lite.model.transformer import ROTARY_BASE
from sockeye_lite.model.transformer_options import StackSpec
from sockeye_lite.ops.position_tables import SINUSOID_BASE

FORMS = {"plain": 0, "float32": 1, "int8": 2, "int8 output": 3}  # as Weights::Form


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
