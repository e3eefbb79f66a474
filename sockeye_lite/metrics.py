"""Measures of a model's quality."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Lines = Sequence[str]

BLEU_TOKENIZERS = ("13a", "none", "intl", "char", "zh")  # those of sacreBLEU that need no download


def perplexity(total_nll: float, tokens: float) -> float:
    return math.exp(min(total_nll / tokens, 700))  # a larger power overflows


def sacrebleu_metric(name: str, tokenize: str = "13a") -> Any:
    """Returns sacreBLEU's metric object for `bleu` or `chrf`."""
    import sacrebleu

    return sacrebleu.BLEU(tokenize=tokenize, force=True) if name == "bleu" else sacrebleu.CHRF()


def bleu(hypotheses: Lines, references: Lines, tokenize: str = "13a") -> float:
    return float(sacrebleu_metric("bleu", tokenize).corpus_score(hypotheses, [references]).score)


def chrf(hypotheses: Lines, references: Lines) -> float:
    return float(sacrebleu_metric("chrf").corpus_score(hypotheses, [references]).score)


def exact_match(hypotheses: Lines, *references: Lines) -> float:
    """Returns the percentage of lines that equal one of their references. Runs of whitespace count as one space."""
    lines = zip(hypotheses, *references, strict=True)
    return 100 * sum(line.split() in map(str.split, accepted) for line, *accepted in lines) / len(hypotheses)


def token_error_rate(hypotheses: Lines, *references: Lines) -> float:
    """Returns the edits per 100 reference tokens. Each line is compared with its nearest reference."""
    edits = tokens = 0
    for line, *accepted in zip(hypotheses, *references, strict=True):
        candidates = [each.split() for each in accepted if each.strip()] or [[]]
        distance, length = min((edit_distance(line.split(), each), len(each)) for each in candidates)
        edits, tokens = edits + distance, tokens + length
    return 100 * edits / max(1, tokens)


def edit_distance(left: Sequence[str], right: Sequence[str]) -> int:
    """Returns the Levenshtein distance: the fewest insertions, deletions and substitutions."""
    tokens, ramp = np.array(right, object), np.arange(len(right) + 1)
    row = ramp
    for token in left:
        row = np.concatenate([row[:1] + 1, np.minimum(row[1:] + 1, row[:-1] + (tokens != token))])
        row = np.minimum.accumulate(row - ramp) + ramp  # all runs of insertions at once
    return int(row[-1])


@dataclass(frozen=True)
class Score:
    value: float
    signature: str | None = None  # sacreBLEU's record of its settings


def text_scores(hypotheses: Lines, *references: Lines, tokenize: str = "13a") -> dict[str, Score]:
    """Returns every metric of decoded output. Each of `references` has one line per hypothesis."""
    scores = {}
    for name in ("bleu", "chrf"):
        metric = sacrebleu_metric(name, tokenize)
        scores[name] = Score(metric.corpus_score(hypotheses, references).score, str(metric.get_signature()))
    return scores | {
        "exact-match": Score(exact_match(hypotheses, *references)),
        "token-error-rate": Score(token_error_rate(hypotheses, *references)),
    }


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
