"""Our own model folder."""

from pathlib import Path

from sockeye_lite import __version__
from sockeye_lite import constants as C
from sockeye_lite.core import files, safe_yaml
from sockeye_lite.core.errors import InputError
from sockeye_lite.formats import params_file
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.params_folder import folder_of, has_config, params_of
from sockeye_lite.model.bundle import ModelBundle
from sockeye_lite.model.config import ModelConfig
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

FORMAT = 2
_MAKER_KEY = "sockeye-lite"


@FORMATS.register("sockeye-lite")
class ModelFolder(ModelFormat):
    main_file = C.CONFIG_NAME

    def recognizes(self, path: Path) -> bool:
        return has_config(folder_of(path))

    def read(self, path: Path, checkpoint: int | None) -> ModelBundle:
        folder = folder_of(path)
        config_path = folder / C.CONFIG_NAME
        if not config_path.is_file():
            raise InputError(f"{folder} is not a model folder: it has no {C.CONFIG_NAME}.")
        stored = safe_yaml.load_mapping(config_path)
        model, generation = stored.get("model"), stored.get("decoding") or {}
        if stored.get("format") not in (None, "1", str(FORMAT)):
            raise InputError(
                f"{config_path} has format {stored['format']}, and this version reads {FORMAT}. Upgrade sockeye-lite."
            )
        if not isinstance(model, dict) or not isinstance(generation, dict):
            raise InputError(f"{config_path} does not describe a model.")
        try:
            config = ModelConfig.from_values(model)
        except InputError as error:
            raise InputError(f"{config_path}: {error}") from None
        weights = params_file.load_weights(params_of(path, checkpoint))
        return ModelBundle(config, TokenizerSet.load(folder), weights, generation)

    def write(self, model: ModelBundle, folder: Path) -> None:
        for name, content in describing_files(model).items():
            files.write_flushed(folder / name, content)
        files.write_flushed(folder / C.PARAMS_BEST_NAME, params_file.encode_weights(model.weights))


def describing_files(model: ModelBundle) -> dict[str, bytes]:
    """Returns all files of a model folder but the params. `version` comes first: it marks the folder as ours."""
    config = {"format": FORMAT, "model": model.config.to_values(), "decoding": dict(model.generation)}
    return {
        C.VERSION_NAME: safe_yaml.dump({_MAKER_KEY: __version__, "format": FORMAT}),
        C.CONFIG_NAME: safe_yaml.dump(config),
        **model.tokenizers.to_files(),
    }


def is_ours(folder: Path) -> bool:
    """Says whether sockeye-lite began to write this folder."""
    try:
        with open(folder / C.VERSION_NAME, "rb") as file:
            return file.read(len(_MAKER_KEY)) == _MAKER_KEY.encode()
    except OSError:
        return False
