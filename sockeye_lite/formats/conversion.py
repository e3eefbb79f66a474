"""What the writers for other programs share: checks of a model's settings, equivalent weights, and subword files."""

import logging
import re
import struct
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import Option, Options, option
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.ops.rows import sinusoids
from sockeye_lite.tokenization.pretrained import PretrainedSentencePiece
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer, load_sentencepiece
from sockeye_lite.tokenization.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

PRE_NORM, POST_NORM = ("n", "r"), ("", "rn")  # the steps before and after a sublayer

# These show in the shapes of the weights, or matter only in training.
_HARMLESS = {
    *("source_vocab_size", "target_vocab_size", "max_seq_len", "length_ratio", "num_layers", "num_embed"),
    *("weight_tying", "weight_tying_type", "embed_dropout", "transformer_drop_output"),
    *("transformer_dropout_attention", "transformer_dropout_act", "transformer_dropout_prepost"),
}
_REMEDY = "Train a model of that shape, or choose another --format: onnx and sockeye-lite take any model."
_STEPS = ("transformer_preprocess", "transformer_postprocess")

Weights = dict[str, np.ndarray]

UNKNOWN_PENALTY = 10  # SentencePiece scores an unknown character by this much below its worst piece


@dataclass(frozen=True)
class QuantizationOptions(Options):
    """Export"""

    quantization: str = option("float32", "How ctranslate2 and onnx store the matrices.", choices=("float32", "int8"))


def require_transformer(config: ModelConfig, tool: str) -> None:
    for side in ("encoder", "decoder"):
        if (kind := getattr(config.options, side)) != "transformer":
            raise InputError(
                f"The export to {tool} takes only Transformers, and this model has --{side} {kind}. {_REMEDY}"
            )


def require_settings(config: ModelConfig, tool: str, fixed: Mapping[str, Any], free: Collection[str]) -> None:
    """Refuses a Transformer that `tool` would compute differently.

    The writer carries over the settings in `free`. Each other one must have its value in `fixed`, or else its default.
    """
    for group in (config.options, config.encoder_options, config.data):
        for each in group.declared():
            if each.name in _HARMLESS or each.name in free:
                continue
            value, wanted = getattr(group, each.name), each.parse(fixed.get(each.name, each.default))
            if _effect(each, value, config) != _effect(each, wanted, config):
                name = each.flag if each.settable and group is not config.data else each.name
                raise InputError(
                    f"{tool} cannot compute this model's {name} {_shown(each, value)}. It has {_shown(each, wanted)}. "
                    f"{_REMEDY}"
                )


def steps(config: ModelConfig, side: int) -> tuple[str, ...]:
    """Returns the steps before and after a sublayer, without dropout, which inference skips."""
    return tuple(getattr(config.side(side).options, name)[side].replace("d", "") for name in _STEPS)


def _effect(option: Option, value: Any, config: ModelConfig) -> Any:
    """Returns one value for all the ways to write a setting."""
    options = config.encoder_options
    if option.name in _STEPS:
        return [each.replace("d", "") for each in value]
    if option.name == "transformer_scale_embeddings" and value is None:
        return options.scales_embeddings
    if option.name == "transformer_head_size":
        sides = zip(options.transformer_model_size, options.transformer_attention_heads, strict=True)
        return [value or width / heads for width, heads in sides]
    return value


def _shown(option: Option, value: Any) -> str:
    plain = option.plain(value)
    return "none" if plain in (None, []) else f"'{plain}'" if option.name in _STEPS else str(plain).lower()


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


def subword_model(tokenizer: Tokenizer) -> bytes:
    """Returns a tokenizer's SentencePiece model, with a piece for each character that only its vocabulary has."""
    if isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer.fitted_model
    model = tokenizer.model or b""
    if not (isinstance(tokenizer, PretrainedSentencePiece) and tokenizer.conventions.splits_unknown):
        return model
    return with_pieces(model, (entry for entry in tokenizer.vocab.entries if len(entry) == 1))


def preprocessing_script(model: ModelBundle) -> dict[str, bytes]:
    """Returns OPUS-MT's script by its name, if the model has one, and warns that no other program applies it."""
    if "preprocess.sh" not in model.originals:
        return {}
    logger.warning("This model expects the punctuation that preprocess.sh gives. Apply its rules to each source.")
    return {"preprocess.sh": model.originals["preprocess.sh"]}


def with_pieces(model: bytes, pieces: Iterable[str]) -> bytes:
    """Returns the model with those of the pieces appended that it lacks."""
    processor = load_sentencepiece(model)
    score = struct.pack("<f", min(processor.get_score(list(range(len(processor))))) - UNKNOWN_PENALTY)
    new = (piece.encode() for piece in pieces if processor.piece_to_id(piece) == processor.unk_id())
    # The file is a protocol buffer, in which a repeated field may go on at the end. 0x15 begins a piece's score.
    return model + b"".join(_first_field(_first_field(piece) + b"\x15" + score) for piece in new)


def _first_field(content: bytes) -> bytes:
    """Encodes a message's field 1. One byte holds the length, since a new piece is one character."""
    return bytes([0x0A, len(content)]) + content
