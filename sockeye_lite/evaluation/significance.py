"""Confidence intervals and p-values for every metric, by sacreBLEU's paired bootstrap resampling."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from sockeye_lite.evaluation.outputs import Outputs
from sockeye_lite.metrics import (
    COUNTERS,
    Counts,
    Lines,
    Score,
    line_counts,
    percentage,
    sacrebleu_metric,
    without_blanks,
)

SIGNIFICANCE_LEVEL = 0.05


def bootstrap_scores(outputs: Outputs, names: Sequence[str], tokenize: str) -> list[dict[str, Score]]:
    """Returns each system's scores with their intervals, and after the first system with p-values against it."""
    from sacrebleu.significance import PairedTest

    scores: list[dict[str, Score]] = [{} for _ in outputs.systems]
    references: Any = without_blanks(outputs.references)
    for name in names:
        metric: Any = _Counted(name, outputs.references) if name in COUNTERS else sacrebleu_metric(name, tokenize)
        signatures, table = PairedTest(list(outputs.systems), {name: metric}, references, test_type="bs")()
        ((title, signature),) = signatures.items()
        results: list[Any] = table[title]
        for result, found in zip(results, scores, strict=True):
            # Equal scores are no evidence. sacreBLEU would give even a copy of the baseline its smallest p-value.
            p_value = 1.0 if result.p_value and result.score == results[0].score else result.p_value
            shown = None if name in COUNTERS else str(signature)
            found[name] = Score(float(result.score), shown, float(result.mean), float(result.ci), p_value)
    return scores


class _Counted:
    """One of our own metrics, with the methods that sacreBLEU's test calls."""

    def __init__(self, name: str, references: Sequence[Lines]) -> None:
        self._name, self._references = name, references

    def _extract_corpus_statistics(self, hypotheses: Lines, _: object) -> list[Counts]:
        return line_counts(self._name, hypotheses, self._references)

    def _aggregate_and_compute(self, counts: Sequence[Counts]) -> SimpleNamespace:
        return SimpleNamespace(name=self._name, score=percentage(counts))

    def _compute_score_from_stats(self, sums: Counts) -> SimpleNamespace:
        return self._aggregate_and_compute([(float(sums[0]), float(sums[1]))])

    def get_signature(self) -> SimpleNamespace:
        return SimpleNamespace(update=lambda *_: None)
