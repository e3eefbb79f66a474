"""File formats of models. Each reads or writes a `ModelBundle`, so no package above this one tells them apart."""

from sockeye_lite.formats import ctranslate2, huggingface, marian, model_folder, sockeye  # noqa: F401 (they register themselves)
from sockeye_lite.formats.format import FORMATS, ModelFormat
from sockeye_lite.formats.loading import load_model

__all__ = ["FORMATS", "ModelFormat", "load_model"]
