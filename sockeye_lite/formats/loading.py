"""Opens a model or a bare params file, whatever its format."""

from pathlib import Path

from sockeye_lite import constants as C
from sockeye_lite.core.errors import InputError
from sockeye_lite.core.files import StrPath, require_reachable
from sockeye_lite.formats import params_file
from sockeye_lite.formats.base_file import load_with_base
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.huggingface.hub import download
from sockeye_lite.formats.model_folder import ModelFolder
from sockeye_lite.formats.sockeye.params import convert_weights, has_sockeye_names, our_name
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
    model = (_format_of(path) or ModelFolder()).read(path, checkpoint)  # our own format says what is missing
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
