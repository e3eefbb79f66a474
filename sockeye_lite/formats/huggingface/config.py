"""Turns config.json into the settings of our Transformer, and chooses the family that computes one of ours."""

from collections.abc import Mapping
from typing import Any, TypeVar

from sockeye_lite.core.errors import InputError
from sockeye_lite.formats.conversion import POST_NORM, require_settings, require_transformer, steps
from sockeye_lite.formats.huggingface.files import CONFIG_NAME, original
from sockeye_lite.model.bundle import ModelBundle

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

EPSILON = 1e-5  # of all families but T5
_POSITIONS = 512
_ARCHITECTURES = {
    **{"marian": "MarianMTModel", "pegasus": "PegasusForConditionalGeneration"},
    **{"t5": "T5ForConditionalGeneration", "mt5": "MT5ForConditionalGeneration"},
    **{"bart": "BartForConditionalGeneration", "mbart": "MBartForConditionalGeneration"},
    "m2m_100": "M2M100ForConditionalGeneration",
}
# Older folders hold these in config.json, where they would contradict generation_config.json.
_SEARCH_KEYS = (
    *("max_length", "min_length", "num_beams", "length_penalty", "early_stopping", "no_repeat_ngram_size"),
    *("repetition_penalty", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "renormalize_logits"),
    *("forced_bos_token_id", "force_bos_token_to_be_generated", "do_sample", "top_k", "top_p", "temperature"),
)
_STALE_KEYS = ("_name_or_path", "transformers_version", *_SEARCH_KEYS)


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


class Family:
    """A model's place in transformers. Making one refuses a model that has none."""

    def __init__(self, model: ModelBundle) -> None:
        """An imported model keeps its family. Of our own, post-norm is Marian's shape, and pre-norm is Pegasus's."""
        require_transformer(model.config, "transformers")
        self._model, self._options = model, model.config.encoder_options
        values = {key: value for key, value in original(model, CONFIG_NAME).items() if key not in _STALE_KEYS}
        self.values = values = values or self._own_values()
        self.name: str = values["model_type"]
        # Pegasus has Marian's keys, so the reader's view of them serves both.
        self._config = Config(values | {"model_type": self.name.replace("pegasus", "marian")}, CONFIG_NAME)
        self.is_t5, self.positions = self._config.is_t5, self._config.positions
        depths = ("num_layers", "num_decoder_layers") if self.is_t5 else ("encoder_layers", "decoder_layers")
        values.update(zip(depths, model.config.options.num_layers, strict=True))
        values.update(architectures=[_ARCHITECTURES[self.name]], dtype="float32", torch_dtype="float32")
        self._require_same_arithmetic()

    @property
    def takes_any_positions(self) -> bool:
        """Says whether the family computes with any table of positions that the weights hold."""
        return self.name in ("marian", "pegasus")

    @property
    def rescales(self) -> bool:
        """Says whether the weights are scaled to make up for transformers' epsilon.

        Not with Marian's sinusoids: `save_pretrained` drops their table, and the scaled rest would be useless.
        """
        is_fixed = self._options.transformer_positional_embedding_type == "fixed"
        return self.name == "pegasus" or (self.name == "marian" and not is_fixed)

    def _own_values(self) -> dict[str, Any]:
        config, options = self._model.config, self._options
        activations = {ours: theirs for theirs, ours in reversed(ACTIVATIONS.items())}
        values = {
            "model_type": "marian" if steps(config, 0) == POST_NORM else "pegasus",
            "is_encoder_decoder": True,
            "d_model": options.transformer_model_size[0],
            "activation_function": activations.get(options.transformer_activation_type, "relu"),
            "scale_embedding": options.scales_embeddings,
            "max_position_embeddings": max(_POSITIONS, max(config.data.max_seq_len) + 1),
            "dropout": options.transformer_dropout_prepost,
            "attention_dropout": options.transformer_dropout_attention,
            "activation_dropout": options.transformer_dropout_act,
        }
        for side, name in enumerate(("encoder", "decoder")):
            values[f"{name}_attention_heads"] = options.transformer_attention_heads[side]
            values[f"{name}_ffn_dim"] = options.transformer_feed_forward_num_hidden[side]
        return values

    def _require_same_arithmetic(self) -> None:
        """Compares the model with what the reader makes of the config."""
        fixed, options = self._config.architecture(), self._options
        fixed["output_bias"] = self.name in ("bart", "mbart")
        if self.name == "pegasus":
            del fixed["transformer_preprocess"], fixed["transformer_postprocess"]
        free = []
        if self.takes_any_positions:
            free += ["output_bias", "transformer_attention_bias", "transformer_feed_forward_bias"]
            free += ["transformer_position_offset", "transformer_position_table_size", "transformer_sinusoid_endpoint"]
            if options.transformer_positional_embedding_type in ("learned", "none"):
                free.append("transformer_positional_embedding_type")
            if self.rescales or options.transformer_norm_epsilon < EPSILON:
                free.append("transformer_norm_epsilon")
            if self.name == "marian":
                free.append("zero_start_id")
        require_settings(self._model.config, "transformers", fixed, free)
