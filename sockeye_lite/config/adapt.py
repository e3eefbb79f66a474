"""The values of the preset `adapt` that depend on the parent and on the data: its step size, length and loss."""

import dataclasses
import logging
import math
from typing import Any

from sockeye_lite.config.length import Length, schedule
from sockeye_lite.config.plan import Plan
from sockeye_lite.model.network import Network
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.run_data import RunData

logger = logging.getLogger(__name__)

PRESET = "adapt"

# Measured on a parent of width 128. Wider ones get 0.0004 at 512 and 0.0001 at 1,024, as is usual for T5 and BART.
_RATE, _RATE_WIDTH, _RATE_EXPONENT = 0.003, 128, 1.5
_LORA_RATE_FACTOR = 3
# A large epsilon spares the weights that the new corpus hardly touches, so less is forgotten. In a wider parent, all
# gradients are that small.
_EPSILON, _EPSILON_MAX_WIDTH = 1e-4, 256
# A corpus of 10,000 target tokens is trained on for this many epochs, and one of 500,000 for three.
_EPOCHS, _EPOCHS_TOKENS, _EPOCHS_EXPONENT = 15, 10_000, 0.4
# T5's weights are about ten times as large as other models', so it takes larger steps, and needs fewer.
_T5_RATE_FACTOR, _T5_EPOCHS_FACTOR = 2.5, 0.5
# Steps hardly move its output rows, so a full softmax forgets nothing, and it shows the model the words that it would
# write instead. It was trained without smoothing, and would spend the run on unlearning its certainty.
_T5_LOSS = {"softmax-samples": None, "label-smoothing": 0, "word-dropout": 0}
_WARMUP_SHARE = 1 / 15


def values(plan: Plan, data: RunData, limits: Limits | None = None) -> dict[str, Any]:
    """Returns the values that complete the preset. `limits` take the place of the plan's."""
    plan = dataclasses.replace(plan, limits=limits or plan.limits)
    width = Network(plan.model_configs(data)[0]).decoder.width
    length = Length(plan, data)
    tokens = sum(corpus.target_tokens for corpus in data.corpora[: -1 if plan.data.replay else None])
    is_t5 = (
        data.tokenizers.target.pretrained and plan.inherited.get("transformer_positional_embedding_type") == "relative"
    )
    epochs = _EPOCHS * (_EPOCHS_TOKENS / tokens) ** _EPOCHS_EXPONENT * (_T5_EPOCHS_FACTOR if is_t5 else 1)
    fitted = math.ceil(epochs * length.per_epoch)
    updates = fitted if length.updates is None else length.updates
    rate = _RATE * min(1, (_RATE_WIDTH / width) ** _RATE_EXPONENT * (_T5_RATE_FACTOR if is_t5 else 1))
    rate *= _LORA_RATE_FACTOR if plan.adapters.lora_rank else 1
    rate *= math.sqrt(fitted / max(fitted, updates))  # a longer run takes smaller steps, or it would forget more
    spares_weights = width <= _EPSILON_MAX_WIDTH and not plan.adapters.lora_rank
    logger.info(
        "Adapting a model of width %d to %s target tokens: %d updates (%.1f epochs).",
        *(width, f"{tokens:,}", updates, updates / length.per_epoch),
    )
    return {
        "initial-learning-rate": f"{rate:.2g}",
        "adam-epsilon": _EPSILON if spares_weights else None,
        "max-updates": fitted if length.updates is None else None,
        **schedule(updates, checkpoints=4, warmup=updates * _WARMUP_SHARE),
        **(_T5_LOSS if is_t5 else {}),
    }
