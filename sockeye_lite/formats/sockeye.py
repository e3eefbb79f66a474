"""Reads a model folder of Sockeye 1.16 to 1.18 or 2.x, as it is. What we do not compute is refused."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import read_bytes
from sockeye_lite.core.safe_yaml import TAG_KEY
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.params_file import Arrays, folder_of, has_config, load_weights, params_of
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.vocab_rows import move_rows, vocabs_by_table
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet
from sockeye_lite.tokenization.vocab import Vocab, entries_of_json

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

_TARGET_TABLE = "embedding.target.weight"

# Each rule rewrites what the ones before it have left.
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    # Embeddings and output layer
    (r"^(?:source_)?(source|target)_embed_weight$", r"embedding.\1.weight"),
    (r"^embedding_(source|target)\.embed_weight$", r"embedding.\1.weight"),
    (r"^source_embed_factor(\d+)_", r"embedding.factors.\1."),
    (r"^embedding_source\.factor(\d{1,4})_", lambda match: f"embedding.factors.{int(match[1]) - 1}."),
    (r"^(?:target_output_|output_layer\.|output_)", "output."),
    (r"^(?:source_pos_embed_|encoder\.pos_embedding\.)", "encoder.positions."),
    (r"^(?:target_pos_embed_|decoder\.pos_embedding\.)", "decoder.positions."),
    # Transformer, Sockeye 1
    (r"^(..coder)_transformer_final_process_norm_", r"\1.final_norm."),
    (r"^(..coder)_transformer_(\d+)_", r"\1.layers.\2."),
    (r"\.att_self_i2h_", ".self_attention.qkv."),
    (r"\.att_self_", ".self_attention."),
    (r"\.att_enc_", ".cross_attention."),
    (r"\.ff_i2h_", ".ffn.up."),
    (r"\.ff_h2o_", ".ffn.down."),
    (r"\.ff_(pre|post)_", r".ffn.\1_"),
    (r"_norm_(gamma|beta)$", r"_norm.\1"),
    # Transformer, Sockeye 2
    (r"\.final_process\.layer_norm\.", ".final_norm."),
    (r"\.(pre|post)_(\w+)\.layer_norm\.", r".\2.\1_norm."),
    (r"\.autoregr_layer\.", ".self_attention."),
    (r"\.enc_attention\.", ".cross_attention."),
    (r"\.ff\.", ".ffn."),
    (r"\.ff1\.", ".up."),
    (r"\.ff2\.", ".down."),
    (r"\.ff_in\.", ".qkv."),
    # Transformer, both
    (r"\.(?:h2o_|ff_out\.)", ".out."),
    (r"\.(?:q2h_|ff_q\.)", ".query."),
    (r"\.(?:k2h_|ff_k\.)", ".key."),
    (r"\.(?:v2h_|ff_v\.)", ".value."),
    (r"\.(?:kv2h_|ff_kv\.)", ".key_value."),
    # RNN
    (r"^encoder_birnn_forward_l0_", "encoder.layers.0.forward."),
    (r"^encoder_birnn_reverse_l0_", "encoder.layers.0.backward."),
    (r"^encoder_rnn_l(\d{1,4})_", lambda match: f"encoder.layers.{int(match[1]) + 1}."),
    (r"^decoder_rnn_l(\d+)_", r"decoder.layers.\1."),
    (r"\.i2h_", ".input."),
    (r"\.h2h_", ".recurrent."),
    (r"^decoder_rnn_enc2decinit_(\d+)_", r"decoder.bridges.\1."),
    (r"^decoder_rnn_hidden_", "decoder.hidden."),
    (r"^(?:decoder_rnn_)?att_(?:e2h|s2t|s2h)_", "decoder.attention.key."),
    (r"^(?:decoder_rnn_)?att_(?:q2h|t2h)_", "decoder.attention.query."),
    (r"^(?:decoder_rnn_)?att_h2s_", "decoder.attention.scorer."),
    # ConvS2S
    (r"^(..coder)_cnn_i2h_", r"\1.input."),
    (r"^(..coder)_cnn_(\d+)_conv_", r"\1.layers.\2.convolution."),
]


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


def _rename(name: str) -> str:
    for pattern, replacement in _RULES:
        name = re.sub(pattern, replacement, name)
    return name


def our_name(name: str) -> str:
    """Returns the name of our parameter that holds Sockeye's. Our own names stay as they are."""
    return re.sub(r"\.cross_attention\.(?:key|value)\.", ".cross_attention.key_value.", _rename(name))


def has_sockeye_names(weights: Mapping[str, np.ndarray]) -> bool:
    return "target_output_bias" in weights or "output_layer.bias" in weights


def convert_weights(theirs: Mapping[str, np.ndarray], config: ModelConfig, origin: str) -> Arrays:
    """Returns the converted weights. Those that the model lacks are kept, for the caller to refuse or leave out."""
    weights = {_rename(name): array for name, array in theirs.items()}
    try:
        _join_keys_and_values(weights)
        if any(name.endswith(".ff_kv.weight") for name in theirs):  # since 2.2
            _gather_heads(weights, config)
    except (ValueError, KeyError):
        raise InputError(f"{origin}: the attention parameters do not fit the model's widths and heads.") from None
    for name, array in weights.items():
        if name.endswith(".convolution.weight") and array.ndim == 3:
            weights[name] = array.transpose(0, 2, 1).reshape(len(array), -1)
    _merge_tied_tables(weights, config)
    needed = Network(config).parameters  # Sockeye 2 stores fixed positions too
    return {name: array for name, array in weights.items() if name in needed or not name.endswith(".positions.weight")}


def _join_keys_and_values(weights: Arrays) -> None:
    for name in [name for name in weights if ".cross_attention.key." in name]:
        weights[our_name(name)] = np.concatenate([weights.pop(name), weights.pop(name.replace(".key.", ".value."))])


def _gather_heads(weights: Arrays, config: ModelConfig) -> None:
    """Reorders rows from each head's keys and values in turn to all keys, then all values."""
    for side, prefix in enumerate(("encoder.", "decoder.")):
        heads = getattr(config.side(side).options, "transformer_attention_heads", None)
        for name, array in weights.items():
            if heads and name.startswith(prefix) and name.endswith((".qkv.weight", ".key_value.weight")):
                queries, mixed = np.split(array, [len(array) // 3 if ".qkv." in name else 0])
                gathered = mixed.reshape(heads[side], 2, -1, array.shape[-1]).swapaxes(0, 1).reshape(mixed.shape)
                weights[name] = np.concatenate([queries, gathered])


def _merge_tied_tables(weights: Arrays, config: ModelConfig) -> None:
    """Keeps one copy of a tied matrix, which Sockeye 2 stores under any one of its names, or under all."""
    options = config.options
    for name, tied in (("output.weight", options.ties_output), ("embedding.source.weight", options.ties_embeddings)):
        if tied and name in weights and np.array_equal(weights[name], weights.get(_TARGET_TABLE, weights[name])):
            weights[_TARGET_TABLE] = weights.pop(name)


@FORMATS.register("sockeye")
class SockeyeFolder(ModelFormat):
    def recognizes(self, path: Path) -> bool:
        config = folder_of(path) / C.CONFIG_NAME
        return has_config(config.parent) and safe_yaml.load_mapping(config).get(safe_yaml.TAG_KEY) == "ModelConfig"

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        return _read_model(folder_of(path), params_of(path, checkpoint))


def _read_model(folder: Path, params: Path) -> ModelBundle:
    path, major = folder / C.CONFIG_NAME, _major_version(folder / C.VERSION_NAME)
    stored, theirs = safe_yaml.load_mapping(path), load_weights(params)
    biased = {"transformer_attention_bias": any(name.endswith("att_self_i2h_bias") for name in theirs)}
    try:
        config = ModelConfig.from_values(read_values(stored, major) | biased)
        network = Network(config)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    weights = convert_weights(theirs, config, str(params))

    factors = range(1, len(config.data.factor_vocab_sizes) + 1)
    names = [C.SOURCE_VOCAB_NAME.format(0), C.TARGET_VOCAB_NAME, *map(C.SOURCE_VOCAB_NAME.format, factors)]
    as_stored = [_read_vocab(folder, name) for name in names]
    old, new = TokenizerSet.of_words(*as_stored), TokenizerSet.of_words(*map(_specials_first, as_stored))
    old_vocabs = vocabs_by_table(network, old)
    for name, vocab in vocabs_by_table(network, new).items():
        if vocab != old_vocabs[name] and len(weights.get(name, ())) == len(vocab):  # the caller refuses other sizes
            weights[name], _ = move_rows(weights[name], old_vocabs[name], weights[name], vocab)
    return ModelBundle(config, new, weights)


def _major_version(path: Path) -> int:
    version = read_bytes(path).decode(errors="replace").strip()
    if not re.fullmatch(r"(1\.1[678]|2\.\d+)\.\S+", version):
        raise InputError(f"{path} says {version[:40]!r}, but only models of Sockeye 1.16 to 1.18 and 2.x are read.")
    return int(version[0])


def _read_vocab(folder: Path, name: str) -> Vocab:
    """Reads a vocabulary, also under the name that early versions gave it, without a number."""
    early = folder / name.replace(".0.", ".")
    path = early if early.exists() and not (folder / name).exists() else folder / name
    if not path.exists() and (pickled := early.with_suffix("")).exists():
        raise InputError(f"{pickled} is a pickle, which is never loaded. Save it as JSON, in {early.name}.")
    entries = entries_of_json(read_bytes(path), str(path))
    if missing := [symbol for symbol in C.SPECIAL_SYMBOLS if symbol not in entries]:
        raise InputError(f"{path} lacks {', '.join(missing)}.")
    return Vocab(entries)


def _specials_first(vocab: Vocab) -> Vocab:
    return Vocab([*C.SPECIAL_SYMBOLS, *(entry for entry in vocab.entries if entry not in C.SPECIAL_SYMBOLS)])
