"""Translating and scoring with a trained model."""

from sockeye_lite.inference.hypotheses import Translation
from sockeye_lite.inference.options import SCORE_PROCESSORS
from sockeye_lite.inference.probing import Prober
from sockeye_lite.inference.processors import ScoreProcessor
from sockeye_lite.inference.translator import Translator

__all__ = ["SCORE_PROCESSORS", "Prober", "ScoreProcessor", "Translation", "Translator"]
