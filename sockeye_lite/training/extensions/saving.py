"""Writes checkpoints and the training state."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.options import option
from sockeye_lite.core.stateful import State
from sockeye_lite.training.extension import Extension, Priority, TrainerState, Trigger
from sockeye_lite.training.run_folder import KeepOptions, RunFolder
from sockeye_lite.training.saved_state import SavedState

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SaveOptions(KeepOptions):
    """Checkpoints"""

    save_interval: float = option(
        300.0, "Write the training state every so many seconds, without validating.", minimum=0
    )


def args_file(options: Mapping[str, Any]) -> bytes:
    return safe_yaml.dump({name.replace("_", "-"): value for name, value in options.items()})


class Saving(Extension):
    """Saves a checkpoint's params first and then the state that names them, so that a kill at any point is safe."""

    priority = Priority.SAVE

    def __init__(
        self,
        folder: RunFolder | None,
        identity: State,
        stored: State,
        tokenizer_files: Mapping[str, bytes],
        options: SaveOptions,
    ) -> None:
        """Only rank 0 has a `folder`. `identity` is what a resumed run is checked against, and `stored` its state."""
        self.options = options
        self._has_changed = any(
            identity[part].get(name, old) != old
            for part in ("options", "layout")
            for name, old in (stored.get(part) or {}).items()
        )
        self._folder, self._identity, self._tokenizer_files = folder, identity, tokenizer_files
        self._saved_at = 0.0

    @property
    def trigger(self) -> Trigger:
        def due(trainer: TrainerState) -> bool:
            unsaved = trainer.progress.seconds - self._saved_at
            return trainer.checkpoint_due or bool(unsaved and (trainer.signal or unsaved >= self.options.save_interval))

        return due

    def start(self, trainer: TrainerState) -> None:
        """Saves a new run's first state or a resumed one's new options, and repairs what a kill left half done."""
        whole = self._folder and self._folder.states.loaded_from == self._folder.states.current
        self._saved_at = trainer.progress.seconds
        if not trainer.model.communicator.broadcast_json(whole and not self._has_changed):
            self._save_state(trainer)
        self._publish(trainer)

    def __call__(self, trainer: TrainerState) -> None:
        started = time.perf_counter()
        if self._folder and trainer.checkpoint_due:
            with trainer.model.averaged():
                self._folder.write_checkpoint(trainer.history.checkpoints[-1], trainer.model.checkpoint_params)
        self._save_state(trainer)
        if trainer.checkpoint_due:
            self._publish(trainer)
        logger.info("Saved the state of update %d in %.3f s.", trainer.progress.updates, time.perf_counter() - started)

    def _save_state(self, trainer: TrainerState) -> None:
        options = self._identity["options"] | trainer.limits.plain()  # a time budget corrects those
        state = {**self._identity, "options": options, "trainer": trainer.state_dict()}  # all ranks take part in this
        self._saved_at = trainer.progress.seconds
        if self._folder:
            self._folder.states.save(SavedState.of(state, trainer.model.checkpoint_params, self._tokenizer_files))
            if options != self._identity["options"]:
                files.write_if_changed(self._folder.path / C.ARGS_NAME, args_file(options))

    def _publish(self, trainer: TrainerState) -> None:
        if self._folder:
            self._folder.publish(trainer.history, self.options)
            if trainer.samples:
                samples = json.dumps(trainer.samples, ensure_ascii=False, indent=1).encode()
                files.write_if_changed(self._folder.path / C.SAMPLES_NAME, samples)
