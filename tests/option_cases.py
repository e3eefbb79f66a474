"""For tests/system/test_every_option.py: a plain use of each command, and what each option needs to show its effect."""

from tests.pretrained import FOLDER, languages
from tests.toy import SIZES

TEXT = {"source": "../in/a.src", "target": "../in/a.trg"}
VALIDATION = {"validation_source": "../in/b.src", "validation_target": "../in/b.trg"}
TRAIN = {
    **TEXT,
    **VALIDATION,
    **SIZES["transformer"],
    "output": "out",
    "num_layers": 1,
    "batch_size": 64,
    "max_updates": 3,
    "checkpoint_interval": 1,
    "decode_and_evaluate": 0,
    "threads": 1,
}
BASES = {
    "train": TRAIN,
    "cross-validate": {**TRAIN, "folds": 2, "max_updates": 1},
    "prepare-data": {**TEXT, "output": "out"},
    "translate": {"models": "../in/model", "input": "../in/b.src", "output_type": "json", "threads": 1},
    "score": {"models": "../in/model", **TEXT, "threads": 1},
    "evaluate": {"references": "../in/b.trg", "hypotheses": "../in/b.out"},
    "average": {"count": 1, "output": "out"},
    "export": {"model": "../in/model", "output": "out"},
    "clean": {"models": "../in/model", **TEXT, "output": "out", "threads": 1},
    "mine": {"models": "../in/model", **TEXT, "threads": 1},
    "report": {"references": "../in/b.trg", "hypotheses": "../in/b.out", "confidence": "no"},
    "probe": {"model": "../in/model", **TEXT, "output": "out", "threads": 1},
}
POSITIONAL = {"average": ["../in/model"]}

NO_TEXT, NO_VALIDATION = dict.fromkeys(TEXT), dict.fromkeys(VALIDATION)
TABLE = {**NO_TEXT, "parallel": "../in/a.tsv"}
FACTORS = {"source_factors": "../in/a.trg", "validation_source_factors": "../in/b.trg", "source_factors_combine": "sum"}
DIVERGING = {"initial_learning_rate": 1, "max_updates": 6}
EARLY_STOP = {**DIVERGING, "max_num_checkpoint_not_improved": 1}
PUNCTUATED = {"params": "../in/model", "initial_learning_rate": 0, "validation_target": "../in/b.out"}
MULTILINGUAL = {"models": FOLDER / "nllb", **languages("nllb")}
TWO_TABLES = {"input_column": 1, "reference_column": 2}
REVERSED = {"source_lang": "de", "target_lang": "en"}
FEW = {"source": "../in/b.src", "target": "../in/b.trg", "threshold": -99}
COMPARABLE = {
    **{"comparable_source": "../in/a.src", "comparable_target": "../in/a.trg", "comparable_threshold": -99},
    "batch_size": 999,
}
CROSSED_DOCUMENTS = {
    "comparable_source": ["../in/a.src", "../in/b.src"],
    "comparable_target": ["../in/b.trg", "../in/a.trg"],
}
LINEAR = {"learning_rate_scheduler_type": "linear-decay"}
DECODING = {"decode_and_evaluate": 3}
# An option's value, and the other options of the command in which it must show. "command name" beats "name".
CASES = {
    "output": ("elsewhere", {}),
    "plugin": ("../in/plugin.py", {}),
    "encoding": ("latin-1", {"source": "../in/latin-1.src"}),
    "translate encoding": ("latin-1", {"input": "../in/latin-1.src"}),
    "evaluate encoding": ("latin-1", {"hypotheses": "../in/latin-1.src", "references": "../in/a.src"}),
    # Data
    "source": ("../in/a.trg", {}),
    "target": ("../in/a.src", {}),
    "parallel": ("../in/quoted.tsv", TABLE),
    "parallel_columns": ("2:1", TABLE),
    "parallel_header": (True, TABLE),
    "parallel_quotes": (True, {**TABLE, "parallel": "../in/quoted.tsv"}),
    "input_format": ("csv", {**TABLE, "parallel": "../in/typed"}),
    "evaluate input_format": ("text", {"references": "../in/b.tsv"}),
    "translate input_format": ("text", {"input": "../in/a.tmx"}),
    "source_column": (2, {"source": "../in/a.wide"}),
    "target_column": (2, {"target": "../in/a.wide"}),
    "train source_column": (2, {"source": "../in/a.wide", "validation_source": "../in/b.wide"}),
    "train target_column": (2, {"target": "../in/a.wide", "validation_target": "../in/b.wide"}),
    "source_prefix": ("a b", {}),
    "source_lang": ("en", {}),
    "target_lang": ("de", {}),
    "guided_alignment": ("../in/a.links", {}),
    "guided_alignment_weight": (2, {"guided_alignment": "../in/a.links"}),
    "comparable_source": ("../in/b.trg", COMPARABLE),
    "comparable_target": ("../in/b.src", COMPARABLE),
    "comparable_documents": (True, {**COMPARABLE, **CROSSED_DOCUMENTS}),
    "comparable_interval": (2, COMPARABLE),
    "comparable_threshold": (99, COMPARABLE),
    "comparable_threshold_step": (999, COMPARABLE),
    "replay": ("../in/b.tsv", {}),
    "source_factors": ("../in/a.trg", {}),
    "train source_factors": ("../in/a.src", FACTORS),
    "score source_factors": ("../in/a.src", {"models": "../in/factored", "source_factors": "../in/a.trg"}),
    "source_factors_num_embed": (8, {**FACTORS, "source_factors_combine": None, "source_factors_num_embed": 4}),
    "source_factors_combine": ("sum", {**FACTORS, "source_factors_combine": None, "source_factors_num_embed": None}),
    "subwords": ("char", {}),
    "byte_fallback": (True, {"subwords": "char"}),
    "max_seq_len": (4, {}),
    "num_words": (3, {}),
    "word_min_count": (22, {}),
    "source_vocab": ("../in/vocab.json", {}),
    "target_vocab": ("../in/vocab.json", {}),
    "shared_vocab": (True, {"target": "../in/a.upper"}),
    "like": ("../in/model", {}),
    "prepared_data": ("../in/prepared", {**NO_TEXT, "validation_target": "../in/b.out"}),
    "data_weights": (0.5, {}),
    "validation_source": ("../in/b.trg", {}),
    "validation_target": ("../in/b.src", {}),
    "validation_parallel": ("../in/b.tsv", NO_VALIDATION),
    "validation_source_factors": ("../in/b.src", FACTORS),
    "validation_split": (7, NO_VALIDATION),
    "monitor": ("more=../in/a.tsv", {}),
    "bucket_width": (2, {}),
    "no_bucketing": (True, {"bucket_width": 2}),
    # Models
    "num_embed": (16, {"encoder": "cnn", "decoder": "cnn", **SIZES["cnn"]}),
    "ensemble_size": (2, {}),
    "ensemble_architectures": ("cnn", {"ensemble_size": 2, **SIZES["cnn"]}),
    "transformer_preprocess": ("nd", {}),
    "transformer_postprocess": ("drn", {}),
    "transformer_scale_embeddings": ("no", {}),
    "rnn_residual_connections": (True, {"num_layers": 2}),
    "rnn_first_residual_layer": (3, {"num_layers": 3}),
    "cnn_kernel_width": (1, {}),
    # Pretrained weights
    "params": ("../in/model", {}),
    "params_from": ("^encoder=../in/model", {}),
    "allow_missing_params": (True, {"params": "../in/model", "num_layers": 2}),
    "ignore_extra_params": (True, {"params": "../in/model", "weight_tying": True}),
    "extend_vocab": (True, {"params": "../in/model", "target": "../in/a.upper"}),
    "source_embeddings": ("../in/vectors", {}),
    "target_embeddings": ("../in/vectors", {}),
    "lora_rank": (2, {"params": "../in/model"}),
    "lora_alpha": (8, {"params": "../in/model"}),
    "prepare-data extend_vocab": (True, {"like": "../in/model", "target": "../in/a.upper"}),
    "fixed_param_names": ("output.bias", {}),
    "freeze": ("^encoder", {}),
    # Updates
    "momentum": ("0:0.5,2:0.6", {}),
    "parameter_groups": ("encoder:rate=2", {}),
    "gradient_clipping_type": ("norm", {"gradient_clipping_threshold": 0.01}),
    "gradient_clipping_threshold": (0.01, {}),
    "softmax_sampling": ("frequency", {"softmax_samples": 1, "source": "../in/many", "target": "../in/many"}),
    "softmax_samples": (1, {"source": "../in/many", "target": "../in/many"}),
    "reproducible": (True, {}),
    "kvstore": ("local", {"threads": 2, "gradient_compression_type": "bf16"}),
    "gradient_compression_type": ("2bit", {"threads": 2}),
    "gradient_compression_threshold": (0.5, {"threads": 2}),
    "learning_rate_scheduler_type": ("noam", {}),
    "learning_rate_warmup": (5, {}),
    "learning_rate_schedule": ("0.1:2", {"learning_rate_schedule": "0.2:2"}),
    "learning_rate_reduce_factor": (0.1, {**DIVERGING, "learning_rate_reduce_num_not_improved": 1}),
    "learning_rate_reduce_num_not_improved": (1, DIVERGING),
    # Checkpoints and limits
    "overwrite_output": (True, {"output": "earlier"}),
    "reshard": (True, {"output": "earlier", "threads": 2}),
    "reset_optimizer": (True, {"output": "earlier"}),
    "checkpoint_interval": (2, {}),
    "optimized_metric": ("accuracy", {}),
    "bleu_tokenizer": ("none", {**DECODING, **PUNCTUATED}),
    "max_num_epochs": (1, {"max_updates": 20}),
    "time_budget": ("0.01s", {"max_updates": None, "max_checkpoints": 3}),
    "length_history": (["0:9", "2:3"], LINEAR),
    "held_out_training": (1, {**NO_VALIDATION, **LINEAR}),
    "memory": ("../in/b.tsv", {}),
    "review_below": (1, {"input": "../in/a.po", "output_type": None}),
    "max_samples": (5, {}),
    "max_seconds": (0, {}),
    "max_checkpoints": (1, {}),
    "max_num_checkpoint_not_improved": (1, DIVERGING),
    "min_updates": (6, EARLY_STOP),
    "min_num_epochs": (9, EARLY_STOP),
    "min_samples": (999, EARLY_STOP),
    "keep_last_params": (1, {}),
    "keep_params_every": (1e-6, {"keep_last_params": 1}),
    "save_interval": (0, {"checkpoint_interval": 9}),
    "extensions": ("tensorboard", {}),
    "dashboard_interval": (2, {}),
    "tensorboard_histogram_interval": (2, {}),
    "device_ids": ([0, 1], {}),
    "groups": ("../in/a.groups", {}),
    # Other commands
    "models": (["../in/model", "../in/model/params.00001"], {}),
    "model": ("../in/model/params.00001", {}),
    "member": (2, {"model": "../in/ensemble", "member": 1}),
    "base_model": ("other/base", {"model": "../in/adapted", "format": "peft"}),
    "checkpoints": (1, {}),
    "checkpoint": (1, {}),
    "input": ("../in/a.src", {}),
    "input_column": (2, {"input": "../in/b.wide"}),
    "evaluate input_column": (2, {"hypotheses": "../in/b.wide"}),
    "reference_column": (1, {"references": "../in/b.wide"}),
    **{
        f"evaluate {name}": (code, {"references": "../in/titled.tsv", "hypotheses": "../in/one"})
        for name, code in REVERSED.items()
    },
    "evaluate metrics": ("chrf", {}),
    "input_factors": ("../in/b.trg", {"models": "../in/factored", "input_factors": "../in/b.src"}),
    "translate parallel_header": (True, {"input": "../in/b.wide", "input_column": 2}),
    "translate parallel_quotes": (True, {"input": "../in/quoted.tsv", "input_column": 2}),
    "evaluate parallel_header": (True, {**TWO_TABLES, "hypotheses": "../in/b.tsv", "references": "../in/b.tsv"}),
    "evaluate parallel_quotes": (
        True,
        {**TWO_TABLES, "hypotheses": "../in/quoted.tsv", "references": "../in/quoted.tsv"},
    ),
    **{f"{command} source_lang": ("fra_Latn", MULTILINGUAL) for command in ("translate", "score")},
    **{
        f"export {name}": ("fra_Latn", {"model": FOLDER / "nllb", **languages("nllb")})
        for name in ("source_lang", "target_lang")
    },
    **{f"{command} target_lang": ("fra_Latn", MULTILINGUAL) for command in ("translate", "score")},
    "no_repeat_ngram_size": (1, {}),
    "chunk_size": (2, {}),
    "beam_rule": (None, {"nbest_size": 5, "checkpoints": 1, "input": "../in/a.src"}),
    "sample": (2, {"models": "../in/untrained"}),
    **{f"{command} device_ids": ([0], {"threads": 2}) for command in ("translate", "score", "clean", "mine")},
    "dtype": ("bfloat16", {}),
    "translate dtype": ("int8", {}),
    "translate batch_size": (2, {}),
    "score batch_size": (20, {}),
    "score batch_type": ("sentence", {"batch_size": 20}),
    "translate beam_size": (2, {"checkpoints": 1, "min_output_length": 9}),
    "translate seed": (1, {"sample": 0, "beam_size": 1, "checkpoints": 1}),
    "ensemble_mode": ("log_linear", {"models": ["../in/model", "../in/model/params.00001"]}),
    "min_output_length": (9, {}),
    "max_output_length": (1, {}),
    "max_output_length_num_stds": (0, {"models": "../in/uneven"}),
    "translate bucket_width": (1, {"models": "../in/untrained"}),
    "max_input_len": (2, {}),
    "strip_unknown_words": (True, {"models": "../in/untrained", "sample": 0, "min_output_length": 9}),
    "text_handling": (True, {"input": "../in/b.wide", "input_format": "text"}),
    "protect": ("[a-j] [a-j]", {"text_handling": True}),
    "glossary": ("../in/terms.tsv", {}),
    "score_processors": ("nothing", {"plugin": "../in/plugin.py"}),
    "rejects_output": ("elsewhere", {}),
    "test_sets": ("../in/a.tsv", {}),
    "keep": ("duplicate", {"parallel": "../in/a.tsv"}),
    "clean source_factors": ("../in/a.trg", {"models": None}),
    **{f"clean {name}": (code, {**TABLE, "parallel": "../in/titled.tsv"}) for name, code in REVERSED.items()},
    **{f"mine {name}": ("fra_Latn", {**MULTILINGUAL, **FEW}) for name in REVERSED},
    "mine parallel_columns": ("1:3", {"known_pairs": "../in/three.tsv"}),
    "mine parallel_header": (True, {"source": "../in/a.wide", "source_column": 2}),
    "mine parallel_quotes": (True, {"source": "../in/quoted.tsv", "source_column": 1, "threshold": -99}),
    "mine input_format": ("text", {"source": "../in/a.wide"}),
    "documents": (
        True,
        {"source": ["../in/a.src", "../in/b.src"], "target": ["../in/b.trg", "../in/a.trg"], "threshold": -99},
    ),
    "set_units": ("encoder.output:0-7", {}),
    "probes": ("encoder", {}),
    **{f"probe {name}": ("fra_Latn", {"model": FOLDER / "nllb", **languages("nllb")}) for name in REVERSED},
    "known_pairs": ("../in/b.tsv", {}),
    "mine threshold": (5, {}),
    "references": ("../in/b.src", {}),
    "evaluate source": ("../in/b.src", {"worst": 2}),
    "evaluate source_column": (2, {"source": "../in/b.wide", "worst": 2}),
    "lexicon": ("../in/b.tsv", {"references": None}),
    "hypotheses": ("../in/b.src", {}),
    "strategy": ("last", {"count": 2}),
    "metric": ("bleu", {}),
}
CASES |= {
    name.replace("evaluate", "report"): (value, {**more, "worst": None})
    for name, (value, more) in CASES.items()
    if name.startswith("evaluate ")
}
REFUSED = {
    ("average", "metric"),  # the toy model has no BLEU
    *(("cross-validate", name) for name in ("guided_alignment", "guided_alignment_weight")),
}
# They act on something that the base command's data or few updates do not hold.
DORMANT = {
    *("overwrite_output", "shared_vocab", "no_bucketing", "softmax_samples", "kvstore", "save_interval", "batch_type"),
    *(
        "max_num_epochs",
        "max_num_checkpoint_not_improved",
        "min_num_epochs",
        "min_samples",
    ),
    *("keep_params_every", "learning_rate_reduce_factor", "learning_rate_reduce_num_not_improved"),
    *("max_output_length_num_stds", "beam_size", "bucket_width", "strip_unknown_words", "input_format"),
    *("text_handling", "keep", "documents", "beam_rule", "sample", "device_ids", "bleu_tokenizer", "encoding"),
    *("length_history", "held_out_training"),
}
