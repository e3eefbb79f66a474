"""How far an output can be trusted: the chance that a word is right, or the expected chrF of a sentence over 100.

A logistic regression on what the search knows gives it. Its weights, the calibration, are fitted on validation pairs.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sockeye_lite.inference.hypotheses import Evidence, Translation
from sockeye_lite.inference.options import Habits
from sockeye_lite.metrics import exact_match, sacrebleu_metric

_FEWEST_PAIRS = 20
# The weights of a typical model, and how many times more than a pair each is believed. They steady a fit on few pairs.
_WORD_PRIOR = np.array([(-0.3, 0.5), (0.7, 8.0)]).T
_SENTENCE_PRIOR = np.array([(0.0, 0.01), (-1.0, 0.1), (0.0, 0.5)]).T


def _features(evidence: Evidence, words: bool) -> list[float] | None:
    if not words:
        return [1, math.log(evidence.nll / evidence.tokens + 0.1), math.log(evidence.tokens / 10)]
    if evidence.share is None:
        return None
    share = min(max(evidence.share, 1e-3), 1 - 1e-3)
    return [1, math.log(share / (1 - share))]


def calibrate(outputs: Sequence[Translation], accepted: Sequence[Sequence[str]], words: bool) -> tuple[float, ...]:
    """Returns the calibration for outputs whose right targets are `accepted`, or nothing if they are too few."""
    chrf, rows, truths = sacrebleu_metric("chrf"), [], []
    for output, targets in zip(outputs, accepted, strict=True):
        if row := output.evidence and _features(output.evidence, words):
            rows.append(row)
            references = ([target] for target in targets)
            truths.append(
                exact_match([output.text], *references) if words else chrf.sentence_score(output.text, targets).score
            )
    if len(rows) < _FEWEST_PAIRS:
        return ()
    features, wanted = np.array(rows), np.array(truths) / 100
    prior, beliefs = _WORD_PRIOR if words else _SENTENCE_PRIOR
    weights, curvature = prior, features.T @ features / 4 + np.diag(beliefs)  # a bound on it, so each step gains
    for _ in range(200):
        errors = wanted - _logistic(features @ weights)
        weights = weights + np.linalg.solve(curvature, features.T @ errors - beliefs * (weights - prior))
    return tuple(weights.round(3).tolist())


def _logistic(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2


def judged(nbest: Sequence[Translation], calibration: Sequence[float], words: bool, is_beam: bool) -> list[Translation]:
    """Gives each entry of an n-best list its confidence. That of `words` needs a list that `is_beam`, and whole."""
    evidences = [each.evidence for each in nbest if each.evidence]
    if words and is_beam:
        total = np.logaddexp.reduce([-each.nll for each in evidences])
        evidences = [each._replace(share=math.exp(-each.nll - total)) for each in evidences]
    results = []
    for output, evidence in zip(nbest, evidences, strict=True):
        features = _features(evidence, words) if calibration else None
        fits = features and len(features) == len(calibration)
        confidence = round(float(_logistic(np.dot(features or [], calibration))), 4) if fits else None
        results.append(replace(output, evidence=evidence, confidence=confidence))
    return results


def judged_by_parts(whole: Translation, parts: Sequence[Translation], habits: Habits) -> Translation:
    """Returns a line's translation with the confidence and the origin that follow from its sentences or words."""
    confidences = [part.confidence for part in parts if part.confidence is not None]
    confidence = None
    if len(confidences) == len(parts) and (parts or habits.calibration):  # what needs no model is copied, and right
        if habits.text_unit == "words" or not parts:
            confidence = math.prod(confidences, start=float(not whole.unreadable))
        else:
            confidence = float(np.average(confidences, weights=[len(part.text) + 1 for part in parts]))
    origins, evidences = (
        {part.origin for part in parts} or {"model"},
        [part.evidence for part in parts if part.evidence],
    )
    shares = [each.share for each in evidences if each.share is not None]
    evidence = Evidence(
        *(sum(each.nll for each in evidences), sum(each.tokens for each in evidences)),
        math.prod(shares) if len(shares) == len(evidences) else None,
    )
    return replace(
        whole,
        confidence=confidence and round(confidence, 4),
        origin=origins.pop() if len(origins) == 1 else "guided",
        match=min((part.match for part in parts if part.match is not None), default=None),
        evidence=evidence if evidences else None,
    )
