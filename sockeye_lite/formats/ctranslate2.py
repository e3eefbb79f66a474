"""Writes a Transformer in CTranslate2's format, which runs without MXNet."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files
from sockeye_lite.core.errors import InputError, import_extra
from sockeye_lite.core.options import Options, option
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.network import Network
from sockeye_lite.model.transformer import ROTARY_BASE, TransformerOptions
from sockeye_lite.ops.rows import sinusoids

_POSITIONS = 1024  # CTranslate2 cuts its input there by default
_ACTIVATIONS = {"relu": "RELU", "gelu": "GELUTanh", "swish1": "SWISH"}
_PRE_NORM, _POST_NORM = ("n", "r"), ("", "rn")  # the steps before and after a sublayer
_BANNED_LOGIT = -1e9
# Not CTranslate2's own 127: x86 CPUs without VNNI add pairs of products in 16 bits, and larger weights saturate there.
_INT8_LIMIT = 64


@dataclass(frozen=True)
class CTranslate2Options(Options):
    """Export"""

    quantization: str = option("float32", "How ctranslate2 stores the matrices.", choices=("float32", "int8"))


@FORMATS.register("ctranslate2")
class CTranslate2Format(ModelFormat):
    options_type = CTranslate2Options
    main_file = "model.bin"

    def write(self, model: ModelBundle, folder: Path) -> None:
        if model.tokenizers.target.pretrained or model.config.options.zero_start_id is not None:
            raise InputError("The export to CTranslate2 does not cover models from Hugging Face or Marian.")
        _require_exportable(model.config)
        spec = _Converter(model, quantized=self.options.quantization == "int8").convert()
        spec.validate()
        spec.optimize()  # stores tied matrices once
        spec.save(str(folder))
        for name, content in model.tokenizers.to_files().items():
            if name in (C.SOURCE_SUBWORDS_NAME, C.TARGET_SUBWORDS_NAME):
                files.write_flushed(folder / name, content)


def _require_exportable(config: ModelConfig) -> None:
    for side, name in enumerate(("encoder", "decoder")):
        if (kind := getattr(config.options, name)) != "transformer":
            raise InputError(f"CTranslate2 runs only Transformers, and this model has --{name} {kind}.")
        options = config.side(side).options
        if options.transformer_head_size:
            raise InputError("The export to CTranslate2 does not cover --transformer-head-size.")
        if _steps(options, side) not in (_PRE_NORM, _POST_NORM):
            raise InputError(
                f"CTranslate2 lacks the {name}'s --transformer-preprocess '{options.transformer_preprocess[side]}' "
                f"with --transformer-postprocess '{options.transformer_postprocess[side]}'. "
                "It has pre-norm ('n' with 'dr') and post-norm ('' with 'drn')."
            )


def _steps(options: TransformerOptions, side: int) -> tuple[str, str]:
    """Returns the steps before and after a sublayer, without dropout, which inference skips."""
    return options.transformer_preprocess[side].replace("d", ""), options.transformer_postprocess[side].replace("d", "")


class _Converter:
    """Fills CTranslate2's specs with a model's weights."""

    def __init__(self, model: ModelBundle, *, quantized: bool) -> None:
        self._quantized = quantized
        self._specs = import_extra("ctranslate2.specs", "export")
        self._config, self._tokenizers, self._weights = model.config, model.tokenizers, model.weights
        self._network = Network(model.config)

    def convert(self) -> Any:
        spec, tokenizers = self._specs.TransformerSpec(self._encoder(), self._decoder()), self._tokenizers
        spec.config.layer_norm_epsilon = self._config.encoder_options.transformer_norm_epsilon
        spec.config.add_source_eos = self._config.data.source_with_eos
        target = tokenizers.target_vocab
        spec.config.unk_token, spec.config.eos_token = target.unk_token, target.entries[target.special.eos]
        spec.config.decoder_start_token = target.entries[target.special.bos]
        for vocab in (tokenizers.source_vocab, *tokenizers.factor_vocabs):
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
        return spec

    def _decoder(self) -> Any:
        spec = self._stack(self._specs.TransformerDecoderSpec, 1)
        self._fill_matrix(spec.embeddings, self._network.target_table.name)
        self._fill_matrix(spec.projection, self._network.head.weight.name)
        spec.projection.bias = self._weights["output.bias"].copy()
        spec.projection.bias[self._tokenizers.target.special.never_generated] = _BANNED_LOGIT  # as our search does
        return spec

    def _stack(self, kind: Any, side: int, **arguments: Any) -> Any:
        scope, options = ("encoder", "decoder")[side], self._config.side(side).options
        pre_norm = _steps(options, side) == _PRE_NORM
        spec = kind(
            self._config.options.num_layers[side],
            options.transformer_attention_heads[side],
            pre_norm=pre_norm,
            activation=self._specs.Activation[_ACTIVATIONS[options.transformer_activation_type]],
            **arguments,
        )
        spec.scale_embeddings = options.scales_embeddings
        if not options.rotates:
            spec.position_encodings.encodings = self._positions(scope, side)
        if pre_norm:
            self._fill_norm(spec.layer_norm, f"{scope}.final_norm")
        for number, layer in enumerate(spec.layer):
            if options.rotates:  # set by layer, because the encoder's own argument is newer than CTranslate2 4.5
                layer.self_attention = self._specs.attention_spec.MultiHeadAttentionSpec(
                    self_attention=True, rotary_dim=0, rotary_interleave=False, rotary_base=ROTARY_BASE
                )
            self._fill_layer(layer, f"{scope}.layers.{number}", "pre_norm" if pre_norm else "post_norm")
        return spec

    def _positions(self, scope: str, side: int) -> np.ndarray:
        """Returns the table of position vectors. Without one, CTranslate2 would add sinusoids of its own kind."""
        design = self._config.side(side)
        kind, width = design.options.transformer_positional_embedding_type, design.embedding_width
        positions = np.arange(max(_POSITIONS, design.max_length))
        if kind == "learned":
            return self._weights[f"{scope}.positions.weight"].take(positions, axis=0, mode="clip")
        if kind == "none":
            return np.zeros((len(positions), width), np.float32)
        return sinusoids(positions, width)

    def _fill_layer(self, layer: Any, scope: str, norm: str) -> None:
        def fill(name: str, sublayer: Any, linears: list[Any], names: list[str]) -> None:
            self._fill_norm(sublayer.layer_norm, f"{scope}.{name}.{norm}")
            for linear, part in zip(linears, names, strict=True):
                self._fill_linear(linear, f"{scope}.{name}.{part}")

        fill("self_attention", layer.self_attention, layer.self_attention.linear, ["qkv", "out"])
        if hasattr(layer, "attention"):
            fill("cross_attention", layer.attention, layer.attention.linear, ["query", "key_value", "out"])
        fill("ffn", layer.ffn, [layer.ffn.linear_0, layer.ffn.linear_1], ["up", "down"])

    def _fill_linear(self, spec: Any, scope: str) -> None:
        self._fill_matrix(spec, f"{scope}.weight")
        if f"{scope}.bias" in self._weights:
            spec.bias = self._weights[f"{scope}.bias"]

    def _fill_norm(self, spec: Any, scope: str) -> None:
        spec.gamma, spec.beta = self._weights[f"{scope}.gamma"], self._weights[f"{scope}.beta"]

    def _fill_matrix(self, spec: Any, name: str) -> None:
        spec.weight = weight = self._weights[name]
        if self._quantized:
            spec.weight_scale = _INT8_LIMIT / np.abs(weight).max(axis=1).clip(min=1e-20)
            spec.weight = np.rint(weight * spec.weight_scale[:, None]).astype(np.int8)
