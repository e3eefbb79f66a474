"""Opens a model folder, ours or Sockeye's, or a params file inside one."""

from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.checkpoints.model_folder import SavedModel, read_own_model, require_consistent
from sockeye_lite.checkpoints.sockeye_folder import is_sockeyes, read_sockeye_model
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath


def folder_of(params: Path) -> Path:
    return params.parent.parent if params.parent.name.startswith(C.TRAINING_STATE_DIRNAME) else params.parent


def is_bare_file(path: StrPath) -> bool:
    """True unless `path` is a folder, or a file in a model folder."""
    path = Path(path)
    return not path.is_dir() and not all((folder_of(path) / name).is_file() for name in (C.CONFIG_NAME, C.VERSION_NAME))


def load_model(path: StrPath, checkpoint: int | None = None) -> SavedModel:
    """A folder gives its best checkpoint, unless one is chosen by number."""
    path = Path(path)
    if path.is_file():
        if checkpoint is not None:
            raise InputError(f"{path} is a params file, so no checkpoint can be chosen from it.")
        folder, params = folder_of(path), path
    else:
        folder, params = path, path / (C.PARAMS_BEST_NAME if checkpoint is None else C.PARAMS_NAME.format(checkpoint))
    if not (folder / C.CONFIG_NAME).is_file():
        raise InputError(
            f"{folder} is not a model folder: it has no {C.CONFIG_NAME}."
            if path.exists()
            else f"{path} does not exist."
        )
    if not params.exists():
        present = sorted(each.name for each in folder.glob("params.*"))
        raise InputError(f"{params} does not exist. The folder has {', '.join(present) or 'no checkpoint yet'}.")
    model = (read_sockeye_model if is_sockeyes(folder) else read_own_model)(folder, params)
    require_consistent(model, params)
    return model
