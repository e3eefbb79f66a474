"""What our model folders and Sockeye's have in common: `config`, `version` and numbered params files."""

from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError


def folder_of(path: Path) -> Path:
    """Returns the model folder that `path` is, or that it lies in."""
    if path.is_dir():
        return path
    return path.parent.parent if path.parent.name.startswith(C.TRAINING_STATE_DIRNAME) else path.parent


def has_config(folder: Path) -> bool:
    return all((folder / name).is_file() for name in (C.CONFIG_NAME, C.VERSION_NAME))


def params_of(path: Path, checkpoint: int | None) -> Path:
    """Returns the params file to load: `path` itself, or else the folder's best checkpoint or the chosen one."""
    if path.is_file():
        if checkpoint is not None:
            raise InputError(f"{path} is a params file, so no checkpoint can be chosen from it.")
        return path
    params = path / (C.PARAMS_BEST_NAME if checkpoint is None else C.PARAMS_NAME.format(checkpoint))
    if not params.exists():
        present = sorted(each.name for each in path.glob("params.*"))
        raise InputError(f"{params} does not exist. The folder has {', '.join(present) or 'no checkpoint yet'}.")
    return params
