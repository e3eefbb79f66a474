"""Rewrites a Transformer's weights for a program with other conventions, without changing what it computes."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sockeye_lite.formats.settings import POST_NORM, steps
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.ops.position_tables import sinusoids

Weights = dict[str, np.ndarray]


def position_table(model: ModelBundle, side: int, rows: int) -> np.ndarray:
    """Returns what the encoder (0) or the decoder (1) adds to its first `rows` embeddings, (rows, width)."""
    options, width = model.config.side(side).options, model.config.side(side).embedding_width
    kind, positions = (
        options.transformer_positional_embedding_type,
        np.arange(rows) + options.transformer_position_offset,
    )
    if kind == "learned":
        return model.weights[f"{('encoder', 'decoder')[side]}.positions.weight"].take(positions, axis=0, mode="clip")
    if kind == "fixed":
        return sinusoids(positions, width, endpoint=options.transformer_sinusoid_endpoint)
    return np.zeros((rows, width), np.float32)


def with_all_biases(model: ModelBundle) -> ModelBundle:
    """Returns the model with biases of zero where it has none."""
    switches = dict.fromkeys(("output_bias", "transformer_attention_bias", "transformer_feed_forward_bias"), True)
    config = ModelConfig.from_values(model.config.to_values() | switches)
    missing = {name: each.shape for name, each in Network(config).parameters.items() if name not in model.weights}
    weights = {**model.weights, **{name: np.zeros(shape, np.float32) for name, shape in missing.items()}}
    return replace(model, config=config, weights=weights)


def with_epsilon(weights: Mapping[str, np.ndarray], config: ModelConfig, epsilon: float) -> Weights:
    """Returns the weights for layer norms with another epsilon. They must include the tables of positions.

    A norm gives the same result if its input grows by some factor, and its epsilon by the square of that.
    """
    factor = (epsilon / config.encoder_options.transformer_norm_epsilon) ** 0.5
    powers = {r"^embedding\.|\.positions\.|\.(out|down)\.(weight|bias|lora_b)": 1}
    last_norm = r"^decoder\.final_norm\."
    if steps(config, 0) == POST_NORM:  # each norm then feeds the next one, and the sublayer between them
        last_norm = rf"^decoder\.layers\.{config.options.num_layers[1] - 1}\.ffn\.post_norm\."
        powers |= {r"\.post_norm\.": 1, r"\.(qkv|query|key_value|up)\.(weight|lora_b)": -1, last_norm: -1}
    powers[last_norm] = powers.get(last_norm, 0) - config.options.ties_output

    def scaled(name: str, array: np.ndarray) -> np.ndarray:
        scale = factor ** sum(power for pattern, power in powers.items() if re.search(pattern, name))
        return array if scale == 1 else array * np.float32(scale)

    return {name: scaled(name, array) for name, array in weights.items()}


def with_zero_start(model: ModelBundle) -> Weights:
    """Returns the weights of a post-norm model with scaled embeddings and all biases, for a start from zeros.

    The start token's embedding is taken from every row, and the biases of the first attention add it again.
    A tied output layer moves all logits alike, which the softmax undoes.
    """
    weights, network = dict(model.weights), Network(model.config)
    if model.config.options.zero_start_id is not None:
        return weights
    table = network.target_table.name
    start = weights[table][model.tokenizers.target.special.bos]
    weights[table], scaled = weights[table] - start, start * np.float32(len(start) ** 0.5)
    for side in ("decoder", "encoder")[: 1 + model.config.options.ties_embeddings]:
        scope = f"{side}.layers.0.self_attention"
        weights[f"{scope}.qkv.bias"] = weights[f"{scope}.qkv.bias"] + weights[f"{scope}.qkv.weight"] @ scaled
        weights[f"{scope}.out.bias"] = weights[f"{scope}.out.bias"] + scaled
    return weights
