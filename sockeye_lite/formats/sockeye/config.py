"""Converts Sockeye's `config` to our options. What we do not compute is refused by name."""

from collections.abc import Callable, Mapping
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.safe_yaml import TAG_KEY

Values = dict[str, Any]

_UNSET: tuple[Any, ...] = (None, "false", "0", [])
# Fields that change the arithmetic, wherever they stand, and the values at which they do not.
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(
        (
            *("conv_config", "lhuc", "use_lhuc", "state_init_lhuc", "weight_normalization", "layer_normalization"),
            *("context_gating", "attention_in_upper_layers", "enc_last_hidden_concat_to_embedding"),
            *("config_coverage", "project_qkv", "num_pointers", "use_glu", "config_length_task"),
        ),
        _UNSET,
    ),
    "decoder_type": (None, "transformer"),
    "dtype": (None, "float32", "float16"),
}


class _Section:
    """A tagged mapping. Its scalars are text, which our options parse."""

    def __init__(self, values: Any, name: str) -> None:
        if not isinstance(values, dict):
            raise InputError(f"{name} is missing, or not a mapping.")
        self.tag, self.get, self._name = values.get(TAG_KEY), values.get, name

    def __truediv__(self, key: str) -> "_Section":
        return _Section(self.get(key), key)

    def __getitem__(self, key: str) -> str:
        if not isinstance(value := self.get(key), str):
            raise InputError(f"{self._name} lacks {key}.")
        return value

    def length(self, key: str) -> int:
        """Returns a length limit without the sentence marker, which Sockeye counts and we do not."""
        if not self[key].isdecimal():
            raise InputError(f"{key} must be a whole number, not '{self[key]}'.")
        return int(self[key]) - 1


def read_values(stored: Mapping[str, Any], major: int) -> Values:
    """Returns the values that `ModelConfig.from_values` takes. `major` is the first number of Sockeye's version."""
    _refuse_unsupported(stored, "")
    root = _Section(stored, "the model")
    data, source, target = (root / f"config_{name}" for name in ("data", "embed_source", "embed_target"))
    statistics = data / "data_statistics"
    tied = root.get("weight_tying") == "true" if major == 1 else root["weight_tying_type"] != "none"
    values = {
        "source_vocab_size": source["vocab_size"],
        "target_vocab_size": target["vocab_size"],
        "max_seq_len": (data.length("max_seq_len_source"), data.length("max_seq_len_target")),
        "length_ratio": (statistics["length_ratio_mean"], statistics["length_ratio_std"]),
        "source_with_eos": major > 1 or data.get("source_with_eos") == "true",
        "num_embed": (source["num_embed"], target["num_embed"]),
        "embed_dropout": (source["dropout"], target["dropout"]),
        "weight_tying": tied,
        "weight_tying_type": root["weight_tying_type"] if tied else None,
        **_factors(source, target, major),
        **_merge(_stack(root, "encoder"), _stack(root, "decoder")),
    }
    if major > 1 and values.get("transformer_positional_embedding_type") == "learned":
        values["transformer_scale_embeddings"] = True
    return values


def _refuse_unsupported(values: Mapping[str, Any], place: str) -> None:
    for key, value in values.items():
        if key in _SUPPORTED and value not in _SUPPORTED[key]:
            shown = f": {value}" if isinstance(value, str) else ""
            raise InputError(f"the model uses {place}{key}{shown}, which sockeye-lite does not compute.")
        if isinstance(value, dict):
            _refuse_unsupported(value, f"{place}{key}.")


def _factors(source: _Section, target: _Section, major: int) -> Values:
    if target.get("factor_configs"):
        raise InputError("the model uses target factors (factor_configs), which sockeye-lite does not compute.")
    factors = [_Section(each, "factor_configs") for each in source.get("factor_configs") or ()]
    ways = {each["combine"] if major > 1 else source.get("source_factors_combine") or "concat" for each in factors}
    shared = any(each.get(key) == "true" for each in factors for key in ("share_embedding", "share_source_embedding"))
    if shared or ways not in (set(), {"sum"}, {"concat"}):
        raise InputError(
            "the model's factor_configs are read only if all are summed or all concatenated, with their own embeddings."
        )
    summed = ways == {"sum"}
    return {
        "factor_vocab_sizes": [each["vocab_size"] for each in factors],
        "source_factors_num_embed": [] if summed else [each["num_embed"] for each in factors],
        "source_factors_combine": "sum" if summed else "concat",
    }


class _OwnValue(str):
    """One side's half of an option that takes A:B."""


def _merge(encoder: Values, decoder: Values) -> Values:
    merged = encoder | decoder
    for name in encoder.keys() & decoder.keys():
        if isinstance(merged[name], _OwnValue):
            merged[name] = (encoder[name], decoder[name])
        elif encoder[name] != decoder[name] and "dropout" not in name:
            raise InputError(f"{name} differs between encoder and decoder, and sockeye-lite has one for both.")
    return merged


def _stack(root: _Section, side: str) -> Values:
    section = root / f"config_{side}"
    if section.tag not in _STACKS:
        raise InputError(f"the model's {side} is a {section.tag}, which sockeye-lite does not compute.")
    name, read = _STACKS[section.tag]
    return {side: name, **read(section)}


def _transformer(section: _Section) -> Values:
    return {
        "num_layers": _OwnValue(section["num_layers"]),
        "transformer_model_size": _OwnValue(section["model_size"]),
        "transformer_attention_heads": _OwnValue(section["attention_heads"]),
        "transformer_feed_forward_num_hidden": _OwnValue(section["feed_forward_num_hidden"]),
        "transformer_preprocess": _OwnValue(section["preprocess_sequence"]),
        "transformer_postprocess": _OwnValue(section["postprocess_sequence"]),
        "transformer_activation_type": section.get("act_type"),
        "transformer_positional_embedding_type": section["positional_embedding_type"],
        "transformer_dropout_attention": section.get("dropout_attention"),
        "transformer_dropout_act": section.get("dropout_act"),
        "transformer_dropout_prepost": section.get("dropout_prepost"),
    }


def _rnn(section: _Section) -> Values:
    cells = section / "rnn_config"
    return {
        "num_layers": _OwnValue(cells["num_layers"]),
        "rnn_num_hidden": cells["num_hidden"],
        "rnn_cell_type": cells["cell_type"],
        "rnn_residual_connections": cells.get("residual"),
        "rnn_first_residual_layer": cells.get("first_residual_layer"),
        "rnn_dropout_inputs": _OwnValue(cells["dropout_inputs"]),
        "rnn_dropout_states": _OwnValue(cells["dropout_states"]),
    }


def _rnn_encoder(section: _Section) -> Values:
    return {**_rnn(section), "rnn_encoder_reverse_input": section.get("reverse_input")}


def _rnn_decoder(section: _Section) -> Values:
    attention, values = section / "attention_config", _rnn(section)
    scaled_by_name, width = attention["type"] == "dot_scaled", attention["num_hidden"]  # up to 1.17
    return {
        **values,
        "rnn_decoder_state_init": section["state_init"],
        "rnn_decoder_hidden_dropout": section.get("hidden_dropout"),
        "rnn_attention_type": "dot" if scaled_by_name else attention["type"],
        "rnn_attention_num_hidden": None if width == values["rnn_num_hidden"] else width,
        "rnn_attention_use_prev_word": attention.get("input_previous_word"),
        "rnn_scale_dot_attention": scaled_by_name or attention.get("is_scaled"),
    }


def _cnn(section: _Section) -> Values:
    convolutions = section / "cnn_config"
    return {
        "num_layers": _OwnValue(section["num_layers"]),
        "cnn_num_hidden": convolutions["num_hidden"],
        "cnn_kernel_width": _OwnValue(convolutions["kernel_width"]),
        "cnn_activation_type": convolutions["act_type"],
        "cnn_positional_embedding_type": section["positional_embedding_type"],
        "cnn_hidden_dropout": section.get("hidden_dropout"),
    }


_STACKS: dict[str | None, tuple[str, Callable[[_Section], Values]]] = {
    "TransformerConfig": ("transformer", _transformer),
    "RecurrentEncoderConfig": ("rnn", _rnn_encoder),
    "RecurrentDecoderConfig": ("rnn", _rnn_decoder),
    "ConvolutionalEncoderConfig": ("cnn", _cnn),
    "ConvolutionalDecoderConfig": ("cnn", _cnn),
}
