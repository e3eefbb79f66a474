"""Adds a model format that is one NumPy archive: sockeye-lite-export --plugin this_file.py --format npz

With the same --plugin, -m and --params take the exported folder.
"""

import json

import numpy as np

from sockeye_lite.formats import FORMATS, ModelFormat
from sockeye_lite.model import ModelBundle, ModelConfig
from sockeye_lite.tokenization import TokenizerSet


@FORMATS.register("npz")
class NumpyArchive(ModelFormat):
    def write(self, model, folder):
        files = {name: content.hex() for name, content in model.tokenizers.to_files().items()}
        description = {"config": model.config.to_values(), "tokenizers": files, "generation": model.generation}
        np.savez(folder / "bundle.npz", description=json.dumps(description), **model.weights)

    def recognizes(self, path):
        return (path / "bundle.npz").is_file()

    def read(self, path, checkpoint):
        weights = dict(np.load(path / "bundle.npz", allow_pickle=False))
        description = json.loads(str(weights.pop("description")))
        files = {name: bytes.fromhex(content) for name, content in description["tokenizers"].items()}
        config, tokenizers = ModelConfig.from_values(description["config"]), TokenizerSet.from_files(files, path)
        return ModelBundle(config, tokenizers, weights, description["generation"])
