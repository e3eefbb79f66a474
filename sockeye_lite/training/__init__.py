"""The update of a model, the training loop around it, and the loop's extensions."""

from sockeye_lite.training.extension import (
    EXTENSIONS,
    Extension,
    Interval,
    Priority,
    TrainerState,
    at_checkpoint,
    every_update,
)
from sockeye_lite.training.extensions.dashboards import TensorBoard
from sockeye_lite.training.limits import Limits
from sockeye_lite.training.optimizers import OPTIMIZERS, Optimizer, StepSettings
from sockeye_lite.training.trainer import Trainer
from sockeye_lite.training.training_model import Evaluation, StepReport, TrainingModel

__all__ = [
    "EXTENSIONS",
    "OPTIMIZERS",
    "Evaluation",
    "Extension",
    "Interval",
    "Limits",
    "Optimizer",
    "Priority",
    "StepReport",
    "StepSettings",
    "TensorBoard",
    "Trainer",
    "TrainerState",
    "TrainingModel",
    "at_checkpoint",
    "every_update",
]
