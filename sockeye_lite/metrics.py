"""Measures of a model's quality."""

import functools
import math
import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Lines = Sequence[str]

BLEU_TOKENIZERS = ("13a", "none", "intl", "char", "zh")  # those of sacreBLEU that need no download
# Scripts that put no spaces between words.
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]")
_KANA_AND_OTHERS = re.compile(  # Thai, Lao, Tibetan, Myanmar, Khmer and kana
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f]"
)
_UNSPACED_SHARE = 0.25
_CHARACTERS_PER_WORD = 6  # text in these scripts that has been split into words stays below this


def perplexity(total_nll: float, tokens: float) -> float:
    return math.exp(min(total_nll / tokens, 700))  # a larger power overflows


def sacrebleu_metric(name: str, tokenize: str = "13a") -> Any:
    """Returns sacreBLEU's metric object for `bleu` or `chrf`."""
    import sacrebleu

    return sacrebleu.BLEU(tokenize=tokenize, force=True) if name == "bleu" else sacrebleu.CHRF()


def bleu_tokenizer_warning(references: Lines, tokenize: str, flag: str) -> str | None:
    """Returns a warning if the references' script has no spaces, so that BLEU would count whole phrases as words."""
    words = " ".join(references).split()
    text = "".join(words)
    han, others = (len(script.findall(text)) for script in (_HAN, _KANA_AND_OTHERS))
    suitable = "zh" if han > 4 * others else "char"
    unspaced = sum(
        len(word) for word in words if len(_HAN.findall(word) + _KANA_AND_OTHERS.findall(word)) >= _CHARACTERS_PER_WORD
    )
    if tokenize in (suitable, "char") or unspaced <= _UNSPACED_SHARE * len(text):
        return None
    return (
        "The references are in a script without spaces between words, which BLEU's tokenizer "
        f"{tokenize} does not split, so BLEU means little. Use {flag} {suitable}."
    )


def bleu(hypotheses: Lines, references: Lines, tokenize: str = "13a") -> float:
    return float(sacrebleu_metric("bleu", tokenize).corpus_score(hypotheses, [references]).score)


def chrf(hypotheses: Lines, references: Lines) -> float:
    return float(sacrebleu_metric("chrf").corpus_score(hypotheses, [references]).score)


def _with_references(hypotheses: Lines, references: Sequence[Lines]) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Yields the words of each line and of its references. A blank is no reference where another file has one."""
    for line, *accepted in zip(hypotheses, *references, strict=True):
        yield line.split(), [each.split() for each in accepted if each.strip()] or [[]]


def _without_blanks(references: Sequence[Lines]) -> list[list[str | None]]:
    """Returns the references as sacreBLEU takes them, with None for a blank where another file has a reference."""
    filled = [any(map(str.strip, row)) for row in zip(*references, strict=True)]
    return [
        [None if has_one and not line.strip() else line for line, has_one in zip(lines, filled, strict=True)]
        for lines in references
    ]


def exact_match(hypotheses: Lines, *references: Lines) -> float:
    """Returns the percentage of lines that equal one of their references. Runs of whitespace count as one space."""
    return (
        100 * sum(words in accepted for words, accepted in _with_references(hypotheses, references)) / len(hypotheses)
    )


def word_error(hypotheses: Lines, *references: Lines) -> float:
    """Returns the percentage of lines that equal none of their references. In a lexicon, each line is a word."""
    wrong = sum(words not in accepted for words, accepted in _with_references(hypotheses, references))
    return 100 * wrong / len(hypotheses)


def token_error_rate(hypotheses: Lines, *references: Lines) -> float:
    """Returns the edits per 100 reference tokens. Each line is compared with its nearest reference."""
    edits = tokens = 0
    for words, accepted in _with_references(hypotheses, references):
        distance, length = min((edit_distance(words, each), len(each)) for each in accepted)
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
    lines = _with_references(hypotheses, references)
    return 100 * statistics.fmean(max(score(words, each) for each in accepted) for words, accepted in lines)


_OWN_METRICS: dict[str, Callable[..., float]] = {
    "exact-match": exact_match,
    "token-error-rate": token_error_rate,
    "word-error": word_error,
    "phone-error": token_error_rate,
    "rouge1": functools.partial(_mean_over_lines, functools.partial(rouge_n, order=1)),
    "rouge2": functools.partial(_mean_over_lines, functools.partial(rouge_n, order=2)),
    "rougel": functools.partial(_mean_over_lines, rouge_l),
}
TEXT_METRICS = ("bleu", "chrf", *_OWN_METRICS)
DEFAULT_TEXT_METRICS = ("bleu", "chrf", "exact-match", "token-error-rate")
LEXICON_METRICS = ("word-error", "phone-error")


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
            value = metric.corpus_score(hypotheses, _without_blanks(references)).score
            scores[name] = Score(value, str(metric.get_signature()))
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
