"""Measures of a model's quality."""

import functools
import math
import statistics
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


def rouge_n(hypothesis: Sequence[str], reference: Sequence[str], order: int) -> float:
    """Returns the F1 score of the distinct n-grams of two lists of words."""
    found, wanted = ({tuple(w[n : n + order]) for n in range(len(w) - order + 1)} for w in (hypothesis, reference))
    return 2 * len(found & wanted) / max(1, len(found) + len(wanted))


def rouge_l(hypothesis: Sequence[str], reference: Sequence[str]) -> float:
    """Returns the F score of the longest common subsequence, with precision over recall as its beta."""
    words, row = np.array(reference, object), np.zeros(len(reference) + 1, int)
    for word in hypothesis:
        row[1:] = np.maximum.accumulate(np.maximum(row[1:], row[:-1] + (words == word)))
    found, wanted = len(hypothesis), len(reference)
    return int(row[-1]) * (found**2 + wanted**2) / max(1, found**3 + wanted**3)


def _mean_over_lines(score: Callable[[Lines, Lines], float], hypotheses: Lines, *references: Lines) -> float:
    """Returns the mean, as a percentage, of each line's score against its best reference."""
    lines = zip(hypotheses, *references, strict=True)
    return 100 * statistics.fmean(max(score(line.split(), r.split()) for r in accepted) for line, *accepted in lines)


_OWN_METRICS: dict[str, Callable[..., float]] = {
    "exact-match": exact_match,
    "token-error-rate": token_error_rate,
    "rouge1": functools.partial(_mean_over_lines, functools.partial(rouge_n, order=1)),
    "rouge2": functools.partial(_mean_over_lines, functools.partial(rouge_n, order=2)),
    "rougel": functools.partial(_mean_over_lines, rouge_l),
}
TEXT_METRICS = ("bleu", "chrf", *_OWN_METRICS)
DEFAULT_TEXT_METRICS = ("bleu", "chrf", "exact-match", "token-error-rate")


@dataclass(frozen=True)
class Score:
    value: float
    signature: str | None = None  # sacreBLEU's record of its settings


def text_scores(
    hypotheses: Lines, *references: Lines, tokenize: str = "13a", names: Sequence[str] = DEFAULT_TEXT_METRICS
) -> dict[str, Score]:
    """Returns the named metrics of decoded output. Each of `references` has one line per hypothesis."""
    scores = {}
    for name in names:
        if name in _OWN_METRICS:
            scores[name] = Score(_OWN_METRICS[name](hypotheses, *references))
        else:
            metric = sacrebleu_metric(name, tokenize)
            scores[name] = Score(metric.corpus_score(hypotheses, references).score, str(metric.get_signature()))
    return scores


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
