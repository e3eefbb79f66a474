"""The special tokens of the vocabularies that we build, and names on disk."""

PAD_SYMBOL, UNK_SYMBOL, BOS_SYMBOL, EOS_SYMBOL = SPECIAL_SYMBOLS = ("<pad>", "<unk>", "<s>", "</s>")
PAD_ID, UNK_ID, BOS_ID, EOS_ID = range(4)

HUB_PREFIX = "hf:"  # of a model on the Hugging Face hub, where a path could stand

CONFIG_NAME = "config"
VERSION_NAME = "version"
ARGS_NAME = "args.yaml"
LOG_NAME = "log"
METRICS_NAME = "metrics"
MINED_NAME = "mined.tsv"
SAMPLES_NAME = "samples.json"
DATA_STATISTICS_NAME = "data.json"
TENSORBOARD_DIRNAME = "tensorboard"
WANDB_DIRNAME = "wandb"
PARAMS_NAME = "params.{:05d}"
PARAMS_AVERAGE_NAME = "params.average"
PARAMS_BEST_NAME = "params.best"
PARAMS_BASE_NAME = "params.base"  # the frozen weights of a model with adapters
TOKENIZERS_NAME = "tokenizers.json"
SOURCE_VOCAB_NAME = "vocab.src.{}.json"
TARGET_VOCAB_NAME = "vocab.trg.0.json"
SOURCE_SUBWORDS_NAME = "subwords.src.model"
TARGET_SUBWORDS_NAME = "subwords.trg.model"
ORIGINAL_PREFIX = "original."  # of the files that a model keeps of an imported ancestor
TRAINING_STATE_DIRNAME = "training_state"
TRAINING_STATE_PARAMS_NAME = "params"
