"""The numbers that dashboards show, under the same names in each."""

from sockeye_lite.training.trainer_state import TrainerState


def update_scalars(trainer: TrainerState) -> dict[str, float]:
    step = trainer.step
    return {
        "update/loss": step.loss / step.tokens,
        "update/learning-rate": step.learning_rate,
        "update/gradient-norm": step.gradient_norm,
        "update/batch-tokens": step.tokens,
        "update/batch-sentences": step.sentences,
    }


def checkpoint_scalars(trainer: TrainerState) -> dict[str, float]:
    return {f"checkpoint/{key}": float(value) for key, value in trainer.history.checkpoints[-1].values.items()}
