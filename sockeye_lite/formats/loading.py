"""Opens a model or a bare params file, whatever its format."""

import contextlib
import re
from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import StrPath, require_reachable
from sockeye_lite.formats import params_file
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.huggingface.files import read_object
from sockeye_lite.formats.huggingface.hub import download
from sockeye_lite.formats.model_folder import ModelFolder, load_with_base
from sockeye_lite.formats.params_file import has_config
from sockeye_lite.formats.sockeye import convert_weights, has_sockeye_names, our_name
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig


def load_model(path: StrPath, checkpoint: int | None = None, *, merge: bool = True) -> ModelBundle:
    """Reads a model in any registered format, or hf:ORG/NAME from the hub.

    A folder gives its best checkpoint, unless one is chosen by number.
    Adapters are merged into the weights, unless `merge` is false.
    """
    path = download(str(path)) if _is_on_hub(path) else Path(path)
    require_reachable(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    kind = _format_of(path)
    try:
        model = (kind or ModelFolder()).read(path, checkpoint)  # our own format says what is missing
    except InputError as error:
        if not (inside := _models_inside(path)):
            raise
        problem = str(error) if kind else f"{path} is not itself a model."
        raise InputError(
            f"{problem} It holds {name_some([each.name for each in inside], 10)}. Give one, such as {_best(inside)}."
        ) from None
    model.require_consistent(str(path))
    return model.merged() if merge else model


def is_bare_file(path: StrPath) -> bool:
    """Says whether `path` can only be weights, without a config or vocabularies."""
    return not _is_on_hub(path) and not Path(path).is_dir() and _format_of(Path(path)) is None


def load_bare_weights(path: StrPath, config: ModelConfig) -> params_file.Arrays:
    """Reads a params file, ours or Sockeye's, under our names for a model with this config."""
    weights = load_with_base(path)
    return convert_weights(weights, config, str(path)) if has_sockeye_names(weights) else weights


def parameter_name(name: str) -> str:
    """Returns our name for a parameter that the user named as Sockeye does. Our own names stay as they are."""
    return our_name(name)


def _is_on_hub(path: StrPath) -> bool:
    return str(path).startswith(C.HUB_PREFIX)


def _format_of(path: Path) -> ModelFormat | None:
    """Asks the latest registered format first, so that a plugin comes before the built-in ones."""
    formats = (kind() for kind in reversed(list(FORMATS.values())))
    return next((each for each in formats if each.recognizes(path)), None)


def _models_inside(path: Path) -> list[Path]:
    """Returns the models one level down, as in the output_dir of transformers' Trainer. The latest comes first."""
    with contextlib.suppress(OSError):
        found = [each for each in path.iterdir() if each.is_dir() and _format_of(each)] if not has_config(path) else []
        return sorted(found, key=lambda each: ([-int(digits) for digits in re.findall("[0-9]+", each.name)], each.name))
    return []


def _best(models: list[Path]) -> Path:
    """Returns the checkpoint that transformers' Trainer found best, or else the first."""
    with contextlib.suppress(InputError):
        best = Path(str(read_object(models[0] / "trainer_state.json").get("best_model_checkpoint"))).name
        return next((each for each in models if each.name == best), models[0])
    return models[0]
