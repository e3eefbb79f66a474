"""Chooses the family of transformers that computes a model, and describes the model in its config.json."""

from typing import Any

from sockeye_lite.formats.huggingface.config import ACTIVATIONS, Config
from sockeye_lite.formats.huggingface.json_files import CONFIG_NAME
from sockeye_lite.formats.huggingface.tokenizer_writer import original
from sockeye_lite.formats.settings import POST_NORM, require_settings, require_transformer, steps
from sockeye_lite.model.bundle import ModelBundle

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
