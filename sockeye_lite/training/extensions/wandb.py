"""Sends a run's metrics and settings to Weights & Biases."""

import contextlib
import logging
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sockeye_lite import constants as C
from sockeye_lite.core.errors import import_extra
from sockeye_lite.core.options import Options, option
from sockeye_lite.training.extension import EXTENSIONS, Extension, Priority
from sockeye_lite.training.extensions.scalars import checkpoint_scalars, update_scalars
from sockeye_lite.training.trainer_state import TrainerState
from sockeye_lite.training.triggers import Interval, Trigger, at_checkpoint

logger = logging.getLogger(__name__)

_PATIENCE = 30  # seconds to wait for the service at the start and at the end
_HOLDING_PATHS = ("monitor", "params-from", "plugin")
_SETTINGS = {
    **dict.fromkeys(("login_timeout", "init_timeout", "finish_timeout"), _PATIENCE),
    "console": "off",  # the log quotes validation sentences
    "disable_git": True,
    "save_code": False,
    "x_disable_meta": True,  # the command line, its paths and the machine's names
    "x_disable_stats": True,  # they name the host
    "x_save_requirements": False,  # an editable install is listed with its path
    "host": "hidden",
    "symlink": False,  # a model folder has none
    "silent": True,
}


@dataclass(frozen=True)
class WandbOptions(Options):
    """Weights & Biases"""

    wandb_interval: Interval = option("10", "Send loss, rate, gradient norm and batch size this often.")


@EXTENSIONS.register("wandb")
class WeightsAndBiases(Extension):
    """The training state holds the id of the W&B run, so that a resumed run continues it."""

    options_type = WandbOptions
    priority = Priority.DISPLAY
    saved = ("run_id",)

    def __init__(self, options: WandbOptions | None = None) -> None:
        super().__init__(options)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # the client reads this when it is imported
        self._wandb = import_extra("wandb", "wandb")
        self.run_id: str | None = None
        self._run: Any = None
        self._trainer: TrainerState | None = None
        self._next_step: int | None = None  # None while nothing can be sent

    @property
    def trigger(self) -> Trigger:
        return lambda trainer: self.options.wandb_interval(trainer) or at_checkpoint(trainer)

    def start(self, trainer: TrainerState) -> None:
        if trainer.output is None or trainer.finished:
            return
        self._trainer, self.run_id = trainer, self.run_id or secrets.token_hex(6)
        args = trainer.output / C.ARGS_NAME
        with self._tolerating_failure():
            self._run = self._wandb.init(
                id=self.run_id,
                resume="allow",
                reinit="create_new",
                project=os.environ.get("WANDB_PROJECT") or "sockeye-lite",
                name=os.environ.get("WANDB_NAME") or trainer.output.resolve().name,
                dir=trainer.output,
                config=_without_folders(yaml.safe_load(args.read_bytes())) if args.is_file() else None,
                settings=self._wandb.Settings(**_SETTINGS),
            )
            self._next_step = self._run.step
            for link in filter(Path.is_symlink, (trainer.output / C.WANDB_DIRNAME).glob("*/logs/*")):
                link.unlink()  # the client links its own log, whatever the settings say
            logger.info("Weights & Biases: run %s, %s.", self.run_id, "offline" if self._run.offline else self._run.url)

    def __call__(self, trainer: TrainerState) -> None:
        # After a kill, the service has the first of the updates that are repeated. Their values are the same.
        if self._next_step is None or trainer.progress.updates < self._next_step:
            return
        values = update_scalars(trainer) if self.options.wandb_interval(trainer) else {}
        values |= checkpoint_scalars(trainer) if at_checkpoint(trainer) else {}
        with self._tolerating_failure():
            self._run.log(values, step=trainer.progress.updates, commit=True)

    def close(self) -> None:
        if self._run is not None and self._trainer:
            with self._tolerating_failure():
                self._run.finish(exit_code=0 if self._trainer.finished else 1)

    @contextlib.contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._next_step = None
            logger.warning("Weights & Biases failed, and gets no more metrics until the run is resumed: %s", error)


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Cuts each path among a run's settings down to its base name, also within NAME=SOURCE,TARGET."""

    def shortened(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [shortened(name, item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith("/"):  # args.yaml holds most paths whole
            return Path(value).name
        return re.sub(r"[^=,]*/(?=[^,])", "", value) if name in _HOLDING_PATHS else value

    return {name: shortened(name, value) for name, value in settings.items()}
