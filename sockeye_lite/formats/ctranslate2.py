"""Writes a Transformer in CTranslate2's format, which runs without MXNet."""

from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError, import_extra
from sockeye_lite.formats.conversion import (
    POST_NORM,
    PRE_NORM,
    QuantizationOptions,
    position_table,
    preprocessing_script,
    require_settings,
    require_transformer,
    steps,
    subword_model,
)
from sockeye_lite.formats.format import FORMATS, ModelFormat, source_prefix
from sockeye_lite.formats.huggingface.files import CONFIG_NAME
from sockeye_lite.formats.huggingface.tokenizer_writer import export_tokenizer, to_json
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.transformer import ROTARY_BASE
from sockeye_lite.tokenization.subwords import SentencePieceTokenizer, stand_ins

_SETTINGS_NAME = "translation.json"
_POSITIONS = 1024  # the longest input that CTranslate2 takes by default
# Our settings of the search that are arguments of its `translate_batch`: its name, the type, and our default.
_SEARCH: dict[str, tuple[str, type, float]] = {
    "beam_size": ("beam_size", int, 5),
    "length_penalty_alpha": ("length_penalty", float, 1),
    "min_output_length": ("min_decoding_length", int, 0),
    "max_output_length": ("max_decoding_length", int, _POSITIONS),
    "no_repeat_ngram_size": ("no_repeat_ngram_size", int, 0),
    "repetition_penalty": ("repetition_penalty", float, 1),
    "sample": ("sampling_topk", int, 1),
    "softmax_temperature": ("sampling_temperature", float, 1),
}
_ACTIVATIONS = {"relu": "RELU", "gelu": "GELUTanh", "gelu_exact": "GELU", "swish1": "SWISH"}
# The settings that the converter carries over, with these values or with any. All others must have their defaults.
_CHOICES = {
    "transformer_activation_type": tuple(_ACTIVATIONS),
    "transformer_positional_embedding_type": ("fixed", "learned", "none", "rotary", "relative"),
    "transformer_norm_type": ("layer", "rms"),
}
_CARRIED = (
    *("factor_vocab_sizes", "source_factors_num_embed", "source_factors_combine", "source_with_eos"),
    *("output_bias", "zero_start_id"),
    *(
        f"transformer_{name}"
        for name in (
            *("model_size", "attention_heads", "head_size", "attention_bias", "scale_attention"),
            *("feed_forward_num_hidden", "feed_forward_gated", "feed_forward_bias"),
            *("preprocess", "postprocess", "norm_epsilon", "embedding_norm", "scale_embeddings", "scale_output"),
            *("position_offset", "position_table_size", "sinusoid_endpoint", "relative_buckets"),
            "relative_max_distance",
        )
    ),
)
_BANNED_LOGIT = -1e9
# Not CTranslate2's own 127: x86 CPUs without VNNI add pairs of products in 16 bits, and larger weights saturate there.
_INT8_LIMIT = 64


@FORMATS.register("ctranslate2")
class CTranslate2Format(ModelFormat):
    options_type = QuantizationOptions
    main_file = "model.bin"
    kept_search = (*_SEARCH, "forced_tokens", "suppress_tokens", "bad_words_ids")

    def write(self, model: ModelBundle, folder: Path) -> None:
        _require_exportable(model.config)
        spec = _Converter(model, quantized=self.options.quantization == "int8").convert()
        spec.validate()
        spec.optimize()  # stores tied matrices once
        spec.save(str(folder))
        for name, content in (_tokenizer_files(model) | {_SETTINGS_NAME: to_json(_settings(model))}).items():
            files.write_flushed(folder / name, content)


def _require_exportable(config: ModelConfig) -> None:
    require_transformer(config, "CTranslate2")
    options = config.encoder_options
    for side, name in enumerate(("encoder", "decoder")):
        if steps(config, side) not in (PRE_NORM, POST_NORM):
            raise InputError(
                f"CTranslate2 lacks the {name}'s --transformer-preprocess '{options.transformer_preprocess[side]}' "
                f"with --transformer-postprocess '{options.transformer_postprocess[side]}'. "
                "It has pre-norm ('n' with 'dr') and post-norm ('' with 'drn')."
            )
    known = [name for name, values in _CHOICES.items() if getattr(options, name) in values]
    require_settings(config, "CTranslate2", {}, {*_CARRIED, *known})


def _is_from_hugging_face(model: ModelBundle) -> bool:
    """Such a model is exported as CTranslate2's own converter would: its tokenizer adds all special tokens."""
    return model.tokenizers.source.pretrained and CONFIG_NAME in model.originals


def _tokenizer_files(model: ModelBundle) -> dict[str, bytes]:
    if _is_from_hugging_face(model):
        return export_tokenizer(model, _POSITIONS).files
    sides = {C.SOURCE_SUBWORDS_NAME: model.tokenizers.source, C.TARGET_SUBWORDS_NAME: model.tokenizers.target}
    subwords = {name: subword_model(each) for name, each in sides.items() if each.model is not None}
    return subwords | preprocessing_script(model)


def _settings(model: ModelBundle) -> dict[str, Any]:
    """Returns what a program must pass to CTranslate2, whose own files hold no settings of the search."""
    values = {name: value for name, value in model.generation.items() if value is not None}
    target, language, prefix = model.tokenizers.target, model.tokenizers.prompt.target_lang, source_prefix(model)
    options = {theirs: kind(values.get(ours, default)) for ours, (theirs, kind, default) in _SEARCH.items()}
    banned = [str(each).split() for name in ("suppress_tokens", "bad_words_ids") for each in values.get(name, ())]
    options["suppress_sequences"] = [target.vocab.decode(list(map(int, ids))) for ids in banned]
    options["max_input_length"] = 0  # longer input is then an error, and is not cut in silence
    first = list(map(int, values.get("forced_tokens", ())))
    if language and (frame := target.frame(language, "--target-lang")).language is not None:
        first = list(frame.after or frame.before)  # mBART starts from the code that ends its labels
    return {"source_prefix": prefix and prefix + " ", "target_prefix": target.vocab.decode(first), "options": options}


class _Converter:
    """Fills CTranslate2's specs with a model's weights."""

    def __init__(self, model: ModelBundle, *, quantized: bool) -> None:
        self._model, self._quantized = model, quantized
        self._specs = import_extra("ctranslate2.specs", "export")
        self._config, self._tokenizers, self._weights = model.config, model.tokenizers, model.weights
        self._network, self._options = Network(model.config), model.config.encoder_options
        self._adds_eos = model.config.data.source_with_eos and not _is_from_hugging_face(model)
        source = model.tokenizers.source
        # Each becomes a source entry of its own, with a copy of its stand-in's row.
        self._stand_ins = stand_ins(source.vocab) if isinstance(source, SentencePieceTokenizer) else {}

    def convert(self) -> Any:
        spec, tokenizers = self._specs.TransformerSpec(self._encoder(), self._decoder()), self._tokenizers
        spec.config.layer_norm_epsilon = self._options.transformer_norm_epsilon
        spec.config.add_source_eos = self._adds_eos
        target = tokenizers.target_vocab
        spec.config.unk_token, spec.config.eos_token = target.unk_token, target.entries[target.special.eos]
        conventions = getattr(tokenizers.target, "conventions", None)
        starts_from_code = conventions and conventions.language_place == "after"  # mBART's is the target's prefix
        spec.config.decoder_start_token = None if starts_from_code else target.entries[target.special.bos]
        spec.register_source_vocabulary([*tokenizers.source_vocab.entries, *self._stand_ins])
        for vocab in tokenizers.factor_vocabs:
            spec.register_source_vocabulary(vocab.entries)
        spec.register_target_vocabulary(tokenizers.target_vocab.entries)
        return spec

    def _encoder(self) -> Any:
        tables, merges = [self._network.source_table, *self._network.factor_tables], self._specs.EmbeddingsMerge
        spec = self._stack(
            self._specs.TransformerEncoderSpec,
            0,
            num_source_embeddings=len(tables),
            embeddings_merge=merges.ADD if self._config.options.source_factors_combine == "sum" else merges.CONCAT,
        )
        for embeddings, table in zip(spec.embeddings, tables, strict=True):
            self._fill_matrix(embeddings, table.name)
        if self._stand_ins:
            vocab = self._tokenizers.source_vocab
            rows = [*range(len(vocab)), *vocab.encode(self._stand_ins.values())]
            self._fill_matrix(spec.embeddings[0], tables[0].name, rows)
        return spec

    def _decoder(self) -> Any:
        spec = self._stack(self._specs.TransformerDecoderSpec, 1)
        self._fill_matrix(spec.embeddings, self._network.target_table.name)
        self._fill_matrix(spec.projection, self._network.head.weight.name)
        spec.start_from_zero_embedding = self._config.options.zero_start_id is not None
        if self._options.transformer_scale_output:
            spec.scale_outputs = self._network.decoder.width**-0.5
        target = self._tokenizers.target
        if self._config.options.output_bias:
            spec.projection.bias = self._weights["output.bias"].copy()
            if not target.pretrained:
                spec.projection.bias[target.special.never_generated] = _BANNED_LOGIT  # as our search does
        return spec

    def _stack(self, kind: Any, side: int, **arguments: Any) -> Any:
        scope, options = ("encoder", "decoder")[side], self._options
        pre_norm, rms_norm = steps(self._config, side) == PRE_NORM, options.transformer_norm_type == "rms"
        relative = options.transformer_positional_embedding_type == "relative"
        spec = kind(
            self._config.options.num_layers[side],
            options.transformer_attention_heads[side],
            pre_norm=pre_norm,
            activation=self._specs.Activation[_ACTIVATIONS[options.transformer_activation_type]],
            layernorm_embedding=options.transformer_embedding_norm,
            relative_attention_bias=relative,
            ffn_glu=options.transformer_feed_forward_gated,
            rms_norm=rms_norm,
            **arguments,
        )
        spec.scale_embeddings = options.scales_embeddings
        if options.transformer_embedding_norm:
            self._fill_norm(spec.layernorm_embedding, f"{scope}.embedding_norm")
        if not (options.rotates or relative):
            # Without a table, CTranslate2 would add sinusoids of its own kind.
            rows = max(_POSITIONS, self._config.side(side).max_length)
            spec.position_encodings.encodings = position_table(self._model, side, rows)
        if pre_norm:
            self._fill_norm(spec.layer_norm, f"{scope}.final_norm")
        for number, layer in enumerate(spec.layer):
            if options.rotates:  # set by layer, because the encoder's own argument is newer than CTranslate2 4.5
                layer.self_attention = self._specs.attention_spec.MultiHeadAttentionSpec(
                    self_attention=True,
                    rms_norm=rms_norm,
                    rotary_dim=0,
                    rotary_interleave=False,
                    rotary_base=ROTARY_BASE,
                )
            if relative:
                layer.self_attention.relative_attention_bias = self._weights[f"{scope}.position_bias.weight"]
                layer.self_attention.relative_attention_max_distance = np.int32(
                    options.transformer_relative_max_distance
                )
            self._fill_layer(layer, f"{scope}.layers.{number}", "pre_norm" if pre_norm else "post_norm")
        return spec

    def _fill_layer(self, layer: Any, scope: str, norm: str) -> None:
        options = self._options

        def fill_attention(name: str, sublayer: Any, parts: list[str]) -> None:
            if not options.transformer_scale_attention:
                sublayer.queries_scale = 1.0
            elif options.transformer_head_size:
                sublayer.queries_scale = options.transformer_head_size**-0.5
            self._fill_norm(sublayer.layer_norm, f"{scope}.{name}.{norm}")
            for linear, part in zip(sublayer.linear, parts, strict=True):
                self._fill_linear(linear, f"{scope}.{name}.{part}")

        fill_attention("self_attention", layer.self_attention, ["qkv", "out"])
        if hasattr(layer, "attention"):
            fill_attention("cross_attention", layer.attention, ["query", "key_value", "out"])
        self._fill_norm(layer.ffn.layer_norm, f"{scope}.ffn.{norm}")
        inner = len(self._weights[f"{scope}.ffn.down.weight"].T)
        self._fill_linear(layer.ffn.linear_0, f"{scope}.ffn.up", slice(inner))
        if options.transformer_feed_forward_gated:
            self._fill_linear(layer.ffn.linear_0_noact, f"{scope}.ffn.up", slice(inner, None))
        self._fill_linear(layer.ffn.linear_1, f"{scope}.ffn.down")

    def _fill_linear(self, spec: Any, scope: str, rows: slice = slice(None)) -> None:
        self._fill_matrix(spec, f"{scope}.weight", rows)
        if f"{scope}.bias" in self._weights:
            spec.bias = self._weights[f"{scope}.bias"][rows]

    def _fill_norm(self, spec: Any, scope: str) -> None:
        spec.gamma = self._weights[f"{scope}.gamma"]
        if hasattr(spec, "beta"):
            spec.beta = self._weights[f"{scope}.beta"]

    def _fill_matrix(self, spec: Any, name: str, rows: slice | list[int] = slice(None)) -> None:
        spec.weight = weight = self._weights[name][rows]
        if self._quantized:
            spec.weight_scale = _INT8_LIMIT / np.abs(weight).max(axis=1).clip(min=1e-20)
            spec.weight = np.rint(weight * spec.weight_scale[:, None]).astype(np.int8)
