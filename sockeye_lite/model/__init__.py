"""The networks and the model bundle. An architecture is one module that registers an encoder and a decoder."""

from sockeye_lite.model import convs2s, rnn, transformer  # noqa: F401 (they register themselves)
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.model.interfaces import DECODERS, ENCODERS, Decoder, Encoder, Step, StepOutput
from sockeye_lite.model.layers import LayerNorm, Linear
from sockeye_lite.model.parameters import Scope

__all__ = [
    "DECODERS",
    "ENCODERS",
    "Decoder",
    "Encoder",
    "LayerNorm",
    "Linear",
    "ModelBundle",
    "ModelConfig",
    "Scope",
    "Step",
    "StepOutput",
]
