"""Turns config.json into the settings of our Transformer."""

from collections.abc import Mapping
from typing import Any, TypeVar

from sockeye_lite.core.errors import InputError

T = TypeVar("T")

MODEL_TYPES = ("marian", "t5", "mt5", "bart", "mbart", "m2m_100")
# Our name for each of transformers' activations.
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu_exact",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "swish": "swish1",
    "silu": "swish1",
}
LEARNED_POSITION_OFFSET = 2
_MAX_SIZE = 1 << 24
_SIDES = ("encoder", "decoder")

# What transformers takes for a key that config.json lacks.
_T5_DEFAULTS = {
    **{"vocab_size": 32128, "d_model": 512, "d_kv": 64, "d_ff": 2048, "num_layers": 6, "num_heads": 8},
    **{"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128, "feed_forward_proj": "relu"},
    **{"dropout_rate": 0.1, "layer_norm_epsilon": 1e-6, "tie_word_embeddings": True, "n_positions": 512},
    **{"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0},
}
_BART_DEFAULTS = {
    **{"vocab_size": 50265, "d_model": 1024, "max_position_embeddings": 1024, "activation_function": "gelu"},
    **{f"{side}_{key}": value for side in _SIDES for key, value in (("layers", 12), ("ffn_dim", 4096))},
    **{f"{side}_attention_heads": 16 for side in _SIDES},
    **{"dropout": 0.1, "attention_dropout": 0.0, "activation_dropout": 0.0, "scale_embedding": False},
    **{"tie_word_embeddings": True, "share_encoder_decoder_embeddings": True},
    **{"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2},
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "t5": _T5_DEFAULTS,
    "mt5": _T5_DEFAULTS
    | {"vocab_size": 250112, "d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"},
    "bart": _BART_DEFAULTS,
    "mbart": _BART_DEFAULTS,
    "marian": _BART_DEFAULTS
    | {"vocab_size": 58101, "pad_token_id": 58100, "eos_token_id": 0, "decoder_start_token_id": 58100},
    "m2m_100": _BART_DEFAULTS
    | {"vocab_size": 128112, "activation_function": "relu", "attention_dropout": 0.1, "scale_embedding": True},
}


class Config:
    """The values of a config.json of a supported family, with transformers' defaults."""

    def __init__(self, values: Mapping[str, Any], origin: str) -> None:
        self.origin, self.model_type = origin, str(values.get("model_type") or "")
        if self.model_type not in MODEL_TYPES:
            raise InputError(
                f"{origin} has {f'the model_type {self.model_type}' if self.model_type else 'no model_type'}. "
                f"These can be opened: {', '.join(MODEL_TYPES)}."
            )
        for key, reason in (("quantization_config", "is quantized"), ("auto_map", "needs code of its own")):
            if values.get(key):
                raise InputError(f"{origin} has {key}: the model {reason}, so it cannot be computed exactly.")
        self.values = _DEFAULTS[self.model_type] | {key: value for key, value in values.items() if value is not None}

    @property
    def is_t5(self) -> bool:
        return self.model_type in ("t5", "mt5")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        value: Any = self.values.get(key, default)
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise InputError(f"{self.origin}: {key} must be of the type {kind.__name__}, not {value!r:.80}.")
        return value

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, int, default)
        if not 0 < value <= _MAX_SIZE:
            raise InputError(f"{self.origin}: {key} must lie between 1 and {_MAX_SIZE:,}, not {value}.")
        return value

    @property
    def vocab_sizes(self) -> tuple[int, int]:
        size = self.size("vocab_size")
        return size, size if self.shares_embeddings else self.size("decoder_vocab_size", size)

    @property
    def shares_embeddings(self) -> bool:
        return self.model_type != "marian" or self.get("share_encoder_decoder_embeddings", bool)

    @property
    def ignores_output_matrix(self) -> bool:
        """True if a tied model's own lm_head is a leftover, which transformers overwrote on loading until version 5.

        The converter from Marian has left a random one in several published models, whatever saved them since.
        """
        version = str(self.values.get("transformers_version", ""))
        return self.model_type == "marian" or (not self.is_t5 and version.startswith(("2.", "3.", "4.")))

    @property
    def positions(self) -> int:
        """The number of tokens that the model was made for."""
        return self.size("n_positions" if self.is_t5 else "max_position_embeddings")

    def architecture(self) -> dict[str, Any]:
        """Returns the keys of our config that describe the two stacks."""
        layers, options = self._t5() if self.is_t5 else self._bart()
        options["model_size"] = self.size("d_model")
        return {"num_layers": layers, **{f"transformer_{name}": value for name, value in options.items()}}

    def _t5(self) -> tuple[tuple[int, int], dict[str, Any]]:
        projection, dropout = self.get("feed_forward_proj", str), self.get("dropout_rate", float)
        activation = "gelu_new" if projection == "gated-gelu" else projection.removeprefix("gated-")
        scales_output = self.get("scale_decoder_outputs", bool, self.get("tie_word_embeddings", bool))
        return (self.size("num_layers"), self.size("num_decoder_layers", self.size("num_layers"))), {
            "attention_heads": self.size("num_heads"),
            "head_size": self.size("d_kv"),
            "feed_forward_num_hidden": self.size("d_ff"),
            "activation_type": self._activation(self.get("dense_act_fn", str, activation)),
            "feed_forward_gated": self.get("is_gated_act", bool, projection.startswith("gated-")),
            "feed_forward_bias": False,
            "norm_type": "rms",
            "norm_epsilon": self.get("layer_norm_epsilon", float),
            "positional_embedding_type": "relative",
            "relative_buckets": self.size("relative_attention_num_buckets"),
            "relative_max_distance": self.size("relative_attention_max_distance"),
            "scale_embeddings": False,
            "scale_attention": False,
            "scale_output": self.model_type == "t5" and scales_output,
            "drop_output": True,
            **dict.fromkeys(("dropout_prepost", "dropout_attention", "dropout_act"), dropout),
        }

    def _bart(self) -> tuple[tuple[int, int], dict[str, Any]]:
        """Marian, mBART and M2M-100 have BART's keys."""

        def both(key: str) -> tuple[int, int]:
            return self.size(f"encoder_{key}"), self.size(f"decoder_{key}")

        options: dict[str, Any] = {
            "attention_heads": both("attention_heads"),
            "feed_forward_num_hidden": both("ffn_dim"),
            "activation_type": self._activation(self.get("activation_function", str)),
            "attention_bias": True,
            "norm_epsilon": 1e-5,
            "scale_embeddings": self.get("scale_embedding", bool),
            "dropout_prepost": self.get("dropout", float),
            "dropout_attention": self.get("attention_dropout", float),
            "dropout_act": self.get("activation_dropout", float),
        }
        if self.model_type in ("marian", "bart"):
            options.update(preprocess=":", postprocess="drn")
        if self.model_type in ("bart", "mbart"):
            options.update(
                positional_embedding_type="learned",
                position_offset=LEARNED_POSITION_OFFSET,
                position_table_size=self.positions + LEARNED_POSITION_OFFSET,
                embedding_norm=True,
            )
        if self.model_type == "m2m_100":
            options.update(position_offset=self.get("pad_token_id", int) + 1, sinusoid_endpoint=True)
        return both("layers"), options

    def _activation(self, name: str) -> str:
        if name not in ACTIVATIONS:
            raise InputError(f"{self.origin}: the activation {name} is not supported, only {', '.join(ACTIVATIONS)}.")
        return ACTIVATIONS[name]
