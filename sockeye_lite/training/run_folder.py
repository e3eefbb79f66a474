"""The output folder while a run owns it.

The training state is the truth. `metrics` and `params.best` follow from it, so `publish` can always repair them.
"""

import contextlib
import fcntl
import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import withhold
from sockeye_lite.core.named_files import parts_of
from sockeye_lite.core.options import Options, option
from sockeye_lite.formats import model_folder, params_file
from sockeye_lite.formats.model_folder import FILES_KEY
from sockeye_lite.training.history import Checkpoint, History
from sockeye_lite.training.saved_state import SavedState, StateStore

logger = logging.getLogger(__name__)

_LOCK_NAME = ".lock"
_NUMBERED_PARAMS = re.compile(r"params\.(\d{5,})")
# Any run may write these. The further files of a run are those that its `config` and `args.yaml` tell of.
_RESERVED = re.compile(
    r"version|config|args\.yaml|log|metrics|(samples|data|tokenizers)\.json|tensorboard|params\.(\d{5,}|best|base)"
    r"|vocab\.(src|trg)\.\d+\.json|subwords\.(src|trg)\.model|training_state(\.next|\.previous)?"
)


@dataclass(frozen=True)
class KeepOptions(Options):
    """Checkpoints"""

    keep_last_params: tuple[int, int] = option(
        5, "Keep this many of the latest params files, and of the best. -1 keeps all.", minimum=-1
    )
    keep_params_every: float | None = option(
        None, "Keep one too for every so many seconds of training.", above=0, needs="a_limit_on_params_files"
    )

    @property
    def is_limited(self) -> bool:
        return min(self.keep_last_params) > 0

    def kept(self, history: History) -> set[int]:
        """Returns the numbers of the checkpoints whose params files stay."""
        checkpoints = history.checkpoints
        if self.is_limited:
            best = history.best_first()[: self.keep_last_params[1]]
            every = self.keep_params_every
            periods = {each.values["time-elapsed"] // every: each for each in reversed(checkpoints)} if every else {}
            checkpoints = [*checkpoints[-self.keep_last_params[0] :], *best, *periods.values()]
        return {each.number for each in checkpoints}


class FolderLock:
    """Keeps a second run out of a folder. The operating system releases it when the process ends in any way."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / _LOCK_NAME
        self._made = [each for each in (self._path, folder, *folder.parents) if not each.exists()]
        files.make_folder(folder)
        with files.writing(self._path):
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise InputError(f"Another run is writing to {folder}. Stop it, or choose another --output.") from None
        except OSError as error:
            logger.warning(
                "%s cannot be locked (%s), so a second run into it would go unnoticed.", folder, error.strerror
            )

    def release(self, *, undo: bool) -> None:
        """Releases the lock. `undo` also removes the files and folders that taking it created."""
        with contextlib.suppress(OSError):
            for path in self._made if undo else []:
                path.rmdir() if path.is_dir() else path.unlink()
        os.close(self._descriptor)


class RunFolder:
    """The output folder of a run. It is locked on entry, and nothing in it changes before `begin`."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.states = StateStore(path)
        self.best: Checkpoint | None = None  # the one that `params.best` holds
        self.has_final_weights = False  # `params.best` holds what the end of the run made of its checkpoints instead
        self._overwrite = overwrite
        self._begun = False
        self._holds_a_run = model_folder.is_ours(path) or (self.states.current / "checksums").exists()

    def __enter__(self) -> "RunFolder":
        foreign = sorted(set(self._names()) - {_LOCK_NAME, C.VERSION_NAME + files.PARTIAL_SUFFIX, "lost+found"})
        if self._overwrite:
            foreign = list(filter(_RESERVED.fullmatch, foreign))
        if foreign and not self._holds_a_run:
            raise InputError(
                f"{self.path} holds files that no run of sockeye-lite wrote: {name_some(foreign)}. "
                "Move them, or choose another --output. To go on from a model in it, pass that folder as --params."
            )
        self._lock = FolderLock(self.path)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release(undo=not self._begun)

    def own_files(self) -> list[Path]:
        """Returns the files that a run may replace or remove."""
        return list(parts_of(self.path, re.compile("|".join(map(re.escape, self._own_names())))))

    def withhold(self, permissions: int) -> None:
        """Takes these permissions from the run's files, and from the folder unless it holds other files too."""
        if permissions:
            is_own = {_LOCK_NAME, *self._own_names()}.issuperset(self._names())
            withhold([*[self.path] * is_own, self.path / _LOCK_NAME, *self.own_files()], permissions)

    def load_state(self) -> SavedState | None:
        if self._overwrite:
            return None
        state = self.states.load()
        if state is None and any(
            name == C.PARAMS_BEST_NAME or _NUMBERED_PARAMS.fullmatch(name) for name in self._names()
        ):
            raise InputError(
                f"{self.path} holds a trained model but no {C.TRAINING_STATE_DIRNAME}. "
                "Pass it as --params with a new --output, or discard it with --overwrite-output."
            )
        return state

    def begin(self, contents: Mapping[str, bytes]) -> None:
        """Clears what an earlier run left and this one does not go on from, then writes `contents` in their order."""
        resuming, own = self.states.loaded_from is not None, self._own_names()
        if not resuming:
            self._require_room(contents, set(self._names()).difference(own))
        self._begun = True
        for name in own:
            spared = resuming or name == C.VERSION_NAME or (name == C.LOG_NAME and not self._overwrite)
            if name.endswith(files.PARTIAL_SUFFIX) or not spared:
                files.remove(self.path / name)
        for name, content in contents.items():
            files.write_if_changed(self.path / name, content)

    def _require_room(self, contents: Mapping[str, bytes], foreign: set[str]) -> None:
        """Refuses the user's files that a new run would replace, or whose weights would pass for its own."""
        for name in sorted(foreign):
            path = self.path / name
            if name in contents and not (path.is_file() and files.read_bytes(path) == contents[name]):
                raise InputError(
                    f"The run would replace {path}, which no run wrote. Move it, or choose another --output."
                )
            if self._holds_a_run and is_params_file(path):
                raise InputError(
                    f"{path} holds weights of the model that is to be replaced, which would then load in the new one. "
                    "Move or delete it, or choose another --output."
                )

    def write_base(self, weights: Mapping[str, np.ndarray]) -> None:
        """Writes the frozen base of a new run with adapters. It must be there before the first state is."""
        if weights and self.states.loaded_from is None:
            files.write_atomically(self.path / C.PARAMS_BASE_NAME, params_file.encode_weights(weights))

    def write_checkpoint(self, checkpoint: Checkpoint, weights: Mapping[str, np.ndarray]) -> None:
        content = params_file.encode_weights(weights)
        files.write_atomically(self.params_of(checkpoint), content)
        checkpoint.checksum = files.checksum(content)

    def publish(self, history: History, keep: KeepOptions) -> None:
        """Brings `metrics`, `params.best` and the set of params files in line with a history that has been saved."""
        if history.checkpoints:
            self.best = history.best_first()[0] if self.has_final_weights else self._publish_best(history)
        files.write_if_changed(self.path / C.METRICS_NAME, history.to_metrics())
        kept = keep.kept(history) | ({self.best.number} if self.best else set())
        for match in filter(None, map(_NUMBERED_PARAMS.fullmatch, self._names())):
            if int(match[1]) not in kept:
                files.remove(self.path / match[0])

    def _publish_best(self, history: History) -> Checkpoint | None:
        """Copies the best whole checkpoint to `params.best` and returns it. Either of the two repairs the other."""
        for checkpoint in history.best_first():
            copies = (self.params_of(checkpoint), self.path / C.PARAMS_BEST_NAME)
            present = (path for path in copies if path.is_file())
            if whole := [path for path in present if files.checksum(files.read_blocks(path)) == checkpoint.checksum]:
                for path in set(copies).difference(whole):
                    files.write_atomically(path, files.read_blocks(whole[0]))
                return checkpoint
            logger.warning("%s is missing or damaged, so the next best becomes %s.", copies[0], C.PARAMS_BEST_NAME)
        return None

    def _own_names(self) -> list[str]:
        """Returns what the folder's run wrote, in the order in which to remove it.

        A file goes before the one that tells of it, and params go before their state does.
        """
        config, args = (_mapping_if_whole(self.path / name) for name in (C.CONFIG_NAME, C.ARGS_NAME))
        further = {*(config.get(FILES_KEY) or ()), *{C.WANDB_DIRNAME}.intersection(args.get("extensions") or ())}
        further |= {C.MINED_NAME} if args.get("comparable-source") else set()
        if self._holds_a_run:
            further |= {path.name for path in self.path.glob(f"{C.PARAMS_AVERAGE_NAME}*") if is_params_file(path)}
        final = {name: name.removesuffix(files.PARTIAL_SUFFIX) for name in sorted(self._names())}
        reserved = [name for name in final if _RESERVED.fullmatch(final[name])]
        return [*(name for name in final if final[name] in further and name not in reserved), *reserved]

    def params_of(self, checkpoint: Checkpoint) -> Path:
        return self.path / C.PARAMS_NAME.format(checkpoint.number)

    def _names(self) -> list[str]:
        with files.reading(self.path):
            return os.listdir(self.path) if self.path.exists() else []


def is_params_file(path: Path) -> bool:
    try:
        return path.is_file() and bool(params_file.load_weights(path))
    except InputError:
        return False


def _mapping_if_whole(path: Path) -> dict[str, Any]:
    try:
        return safe_yaml.load_mapping(path) if path.is_file() else {}
    except InputError:  # resuming repairs it
        return {}
