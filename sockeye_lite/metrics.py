"""Measures of a model's quality."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

Lines = Sequence[str]


def perplexity(total_surprise: float, tokens: float) -> float:
    return math.exp(min(total_surprise / tokens, 700))  # a larger power overflows


def sacrebleu_metric(name: str, tokenize: str = "13a") -> Any:
    """`name` is bleu or chrf."""
    import sacrebleu

    return sacrebleu.BLEU(tokenize=tokenize, force=True) if name == "bleu" else sacrebleu.CHRF()


def bleu(hypotheses: Lines, references: Lines, tokenize: str = "13a") -> float:
    return float(sacrebleu_metric("bleu", tokenize).corpus_score(hypotheses, [references]).score)


def chrf(hypotheses: Lines, references: Lines) -> float:
    return float(sacrebleu_metric("chrf").corpus_score(hypotheses, [references]).score)


def exact_match(hypotheses: Lines, references: Lines) -> float:
    """In percent. Runs of whitespace count as one space."""
    matches = sum(left.split() == right.split() for left, right in zip(hypotheses, references, strict=True))
    return 100 * matches / len(references)


@dataclass(frozen=True)
class Metric:
    name: str
    maximize: bool
    on_text: Callable[[Lines, Lines], float] | None = None  # set if it needs decoded output

    @property
    def key(self) -> str:
        return f"{self.name}-val"


METRICS = {
    metric.name: metric
    for metric in (
        Metric("perplexity", maximize=False),
        Metric("accuracy", maximize=True),
        Metric("bleu", maximize=True, on_text=bleu),
        Metric("chrf", maximize=True, on_text=chrf),
        Metric("exact-match", maximize=True, on_text=exact_match),
    )
}
