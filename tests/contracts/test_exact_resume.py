"""A run that is stopped after every few updates ends as an unbroken one does, with every registered part."""

import os
import signal

import pytest

from sockeye_lite.lr_scheduler import SCHEDULERS
from sockeye_lite.model import DECODERS, ENCODERS
from sockeye_lite.training import EXTENSIONS, OPTIMIZERS, Extension
from tests.toy import outcome

SCHEDULE_NEEDS = {
    "fixed-step": {"learning_rate_schedule": "0.003:5,0.001:7", "learning_rate_warmup": 0},
    # A rate this high makes validation worse, so the rate is cut more than once.
    "plateau-reduce": {
        "learning_rate_reduce_num_not_improved": 1,
        "checkpoint_interval": 2,
        "initial_learning_rate": 0.5,
    },
}
CASES = {
    **{f"encoder {name}": {"encoder": name} for name in ENCODERS},
    **{f"decoder {name}, reference": {"decoder": name, "kernels": "reference"} for name in DECODERS},
    **{f"decoder {name}, two contexts": {"decoder": name, "threads": 2} for name in DECODERS},
    **{f"optimizer {name}": {"optimizer": name, "weight_decay": 0.1} for name in OPTIMIZERS},
    **{
        f"schedule {name}": {
            "learning_rate_scheduler_type": name,
            "learning_rate_warmup": 5,
            **SCHEDULE_NEEDS.get(name, {}),
        }
        for name in SCHEDULERS
    },
    **{f"extension {name}": {"extensions": [name]} for name in EXTENSIONS},
    **{f"compression {name}": {"gradient_compression_type": name, "threads": 2} for name in ("2bit", "bf16")},
    "fixed threshold": {"gradient_compression_type": "2bit", "gradient_compression_threshold": 0.5, "threads": 2},
    "reference on two contexts": {"kernels": "reference", "threads": 2},
    "one context on two threads": {"device_ids": [0], "threads": 2},
    "word dropout and concatenation": {"word_dropout": 0.2, "concatenation": 0.4},
    "copy": {"copy": True, "coverage_loss": 0.1, "num_words": 7, "word_dropout": 0.1, "threads": 2},
    "transducer": {"transducer": True, "copy": True, "threads": 2},
    "mixed heads": {"ensemble_size": 2, "ensemble_architectures": ["transformer:transducer"], "decode_and_evaluate": 3},
    "moving average": {"ema_decay": 0.9},
    "momentum schedule": {"optimizer": "sgd", "momentum": "0:0.5,10:0.9"},
    "across epochs": {"batch_size": 1500, "update_interval": 2, "checkpoint_interval": "1epoch"},
    "early stop": {"initial_learning_rate": 0.5, "checkpoint_interval": 2, "max_num_checkpoint_not_improved": 2},
    "decoding": {"decode_and_evaluate": 5, "optimized_metric": "chrf", "validate_first": True, "keep_last_params": 1},
    "frozen": {"freeze": ["embedding"], "optimizer": "adamw", "weight_decay": 0.1},
}


class TerminateAfterThreeUpdates(Extension):
    def __call__(self, trainer):
        if trainer.progress.updates % 3 == 2:  # the trainer hears of it during the next update
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.parametrize("case", CASES)
def test_interrupted_run_equals_unbroken_run(toy, tmp_path, case):
    toy.train(tmp_path / "unbroken", **CASES[case])
    starts = 1
    while not toy.train(tmp_path / "broken", [TerminateAfterThreeUpdates()], **CASES[case]).finished:
        starts += 1
    assert starts >= 2
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")
