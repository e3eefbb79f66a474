"""Reads the `args.yaml` of a Sockeye 1.18 run as a config. It holds every flag, also those that we lack."""

from collections.abc import Mapping
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of

# The flags that we lack, with Sockeye's defaults, at which they change nothing.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(
        (
            *("attention_based_copying", "cnn_project_qkv", "conv_embed_add_positional_encodings", "decoder_only"),
            *("keep_initializations", "layer_normalization", "learning_rate_decay_param_reset", "weight_normalization"),
            *("rnn_attention_in_upper_layers", "rnn_context_gating", "rnn_enc_last_hidden_concat_to_embedding"),
        ),
        "false",
    ),
    **dict.fromkeys(
        (
            *("conv_embed_output_dim", "fixed_param_strategy", "length_task", "lhuc", "monitor_pattern"),
            *("optimizer_params", "pad_vocab_to_multiple_of", "rnn_attention_mhdot_heads"),
        )
    ),
    "conv_embed_dropout": "0.0",
    "conv_embed_max_filter_width": "8",
    "conv_embed_num_filters": ["200", "200", "250", "250", "300", "300", "300", "300"],
    "conv_embed_num_highway_layers": "4",
    "conv_embed_pool_stride": "5",
    "embed_weight_init": "default",
    "learning_rate_decay_optimizer_states_reset": "off",
    "length_task_layers": "1",
    "length_task_weight": "1.0",
    "loss": "cross-entropy",
    "loss_normalization_type": "valid",
    "monitor_stat_func": "mx_default",
    "rnn_attention_coverage_max_fertility": "2",
    "rnn_attention_coverage_num_hidden": "1",
    "rnn_attention_coverage_type": "count",
    "rnn_dropout_recurrent": ["0.0", "0.0"],
    "source_factor_vocabs": [],
    "weight_init_xavier_rand_type": "uniform",
}
# They tell how Sockeye's own processes ran, or what that one invocation did. A stored --overwrite-output would
# discard our run each time that it is resumed.
_OF_THAT_INVOCATION = (
    *("config", "quiet", "loglevel", "lock_dir", "overwrite_output", "dry_run"),
    *("decode_and_evaluate_device_id", "decode_and_evaluate_use_cpu", "stop_training_on_decoder_failure"),
)


def are_sockeye_args(values: Mapping[str, Any]) -> bool:
    return {"lock_dir", "loss", "monitor_stat_func"} <= values.keys()


def convert_sockeye_args(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values as our flags take them, and refuses a flag that we lack unless it has its default."""
    for name, default in _DEFAULTS.items():
        if values.get(name, default) != default:
            raise InputError(f"Sockeye's {flag_of(name)} is {values[name]}, and sockeye-lite lacks that flag.")
    ours = {name: value for name, value in values.items() if name not in (*_DEFAULTS, *_OF_THAT_INVOCATION)}
    if ours.get("num_embed") == [None, None]:
        del ours["num_embed"]
    if ours.get("gradient_compression_type") in (None, "none"):
        ours.pop("gradient_compression_threshold", None)
    if ours.get("kvstore") == "device":  # Sockeye's default. On the CPU, ours gives the same sums faster.
        del ours["kvstore"]
    steps = ours.get("learning_rate_schedule")
    if isinstance(steps, list) and all(isinstance(step, list) for step in steps):
        ours["learning_rate_schedule"] = ",".join(":".join(map(str, step)) for step in steps)
    return ours
