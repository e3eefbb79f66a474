"""Using a trained model."""

from sockeye_lite.inference.translator import Translation, Translator

__all__ = ["Translation", "Translator"]
