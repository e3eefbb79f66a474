"""Measures of a model's quality."""

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sockeye_lite.core.errors import import_extra

Lines = Sequence[str]
Counts = tuple[float, float]  # what one line adds to the numerator and to the denominator of a percentage

MORPHEME_MARK = " @@"
BLEU_TOKENIZERS = ("auto", "13a", "none", "intl", "char", "zh")  # those of sacreBLEU that need no download
ROUGE_TYPES = {"rouge1": "rouge1", "rouge2": "rouge2", "rougel": "rougeL"}  # our names, and those of rouge-score
# Scripts that put no spaces between words.
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]")
_KANA_AND_OTHERS = re.compile(  # Thai, Lao, Tibetan, Myanmar, Khmer and kana
    "[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uff66-\uff9f]"
)
_UNSPACED = f"(?:{_HAN.pattern}|{_KANA_AND_OTHERS.pattern})"
_SPACE_IN_UNSPACED = re.compile(f"{_UNSPACED} (?={_UNSPACED})")
_UNSPACED_SHARE = 0.25
_CHARACTERS_PER_WORD = 6  # text in these scripts that has been split into words stays below this


def perplexity(total_nll: float, tokens: float) -> float:
    return math.exp(min(total_nll / tokens, 700))  # a larger power overflows


def sacrebleu_metric(name: str, tokenize: str = "13a") -> Any:
    """Returns sacreBLEU's metric object for `bleu` or `chrf`."""
    import sacrebleu

    return sacrebleu.BLEU(tokenize=tokenize, force=True) if name == "bleu" else sacrebleu.CHRF()


def bleu_tokenizer(choice: str, references: Sequence[Lines]) -> str:
    """Returns the tokenizer of sacreBLEU that was chosen, or for auto the one that suits the references' script."""
    if choice != "auto":
        return choice
    text = "\n".join(line for lines in references for line in lines)
    han, others = (len(script.findall(text)) for script in (_HAN, _KANA_AND_OTHERS))
    is_split = _CHARACTERS_PER_WORD * len(_SPACE_IN_UNSPACED.findall(text)) > han + others
    if is_split or han + others <= _UNSPACED_SHARE * len("".join(text.split())):
        return "13a"
    return "zh" if han > 4 * others else "char"


def reference_columns(accepted: Iterable[Iterable[str]]) -> list[list[str]]:
    """Takes each line's references. Returns the first of each line, then the second or a blank, and so on."""
    return list(map(list, itertools.zip_longest(*accepted, fillvalue="")))


def accepted_lines(references: Sequence[Lines]) -> list[list[str]]:
    """Returns each line's references. A blank is no reference where another file has one."""
    return [[each for each in row if each.strip()] or [""] for row in zip(*references, strict=True)]


def without_blanks(references: Sequence[Lines]) -> list[list[str | None]]:
    """Returns the references as sacreBLEU takes them, with None for a blank where another file has a reference."""
    filled = [any(map(str.strip, row)) for row in zip(*references, strict=True)]
    return [
        [None if has_one and not line.strip() else line for line, has_one in zip(lines, filled, strict=True)]
        for lines in references
    ]


def edit_distance(left: Sequence[str], right: Sequence[str]) -> int:
    """Returns the Levenshtein distance: the fewest insertions, deletions and substitutions."""
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.distance(left, right)


def nearest_reference(hypothesis: str, accepted: Lines) -> tuple[int, list[str]]:
    """Returns the edit distance from the nearest reference, and its tokens. The shortest one wins a tie."""
    candidates = [(edit_distance(hypothesis.split(), tokens), tokens) for tokens in map(str.split, accepted)]
    return min(candidates, key=lambda each: (each[0], len(each[1])))


def _matches(hypothesis: str, accepted: Lines) -> Counts:
    return hypothesis.split() in map(str.split, accepted), 1


def _mismatches(hypothesis: str, accepted: Lines) -> Counts:
    return hypothesis.split() not in map(str.split, accepted), 1


def _edits(hypothesis: str, accepted: Lines) -> Counts:
    distance, tokens = nearest_reference(hypothesis, accepted)
    return distance, len(tokens)


def _character_edits(hypothesis: str, accepted: Lines) -> Counts:
    written, *references = (" ".join(line.split()) for line in (hypothesis, *accepted))
    return min((edit_distance(written, reference), len(reference)) for reference in references)


def _shared_morphemes(hypothesis: str, accepted: Lines) -> Counts:
    """The F1 of SIGMORPHON 2022 (Batsuren et al.), for which the longest common subsequence of morphemes is right."""
    from rapidfuzz.distance import LCSseq

    written, *references = (line.replace(MORPHEME_MARK, " ").split() for line in (hypothesis, *accepted))
    counts = [(2 * LCSseq.similarity(written, each), len(written) + len(each)) for each in references]
    return max(counts, key=lambda each: each[0] / max(1, each[1]))


@functools.cache
def word_pattern() -> Any:
    """Returns the pattern of a word. The one of rouge-score would drop all but ASCII; on that, this is the same."""
    import regex

    unspaced = f"{_HAN.pattern}{_KANA_AND_OTHERS.pattern}"
    return regex.compile(rf"(?V1)[[{unspaced}]&&\p{{L}}]\p{{M}}*|(?:[[\p{{L}}--[{unspaced}]]\p{{N}}]\p{{M}}*)+")


@functools.cache
def rouge_scorer(name: str) -> Any:
    tokenizer = SimpleNamespace(tokenize=lambda text: word_pattern().findall(text.lower()))
    return import_extra("rouge_score.rouge_scorer", "rouge").RougeScorer([ROUGE_TYPES[name]], tokenizer=tokenizer)


def _rouge(name: str, hypothesis: str, accepted: Lines) -> Counts:
    return rouge_scorer(name).score_multi(accepted, hypothesis)[ROUGE_TYPES[name]].fmeasure, 1


# The metrics that sacreBLEU lacks. Each is a percentage, and counts one line against its references.
COUNTERS: dict[str, Callable[[str, Lines], Counts]] = {
    "exact-match": _matches,
    "token-error-rate": _edits,
    "character-error-rate": _character_edits,
    "segmentation-f1": _shared_morphemes,
    "word-error": _mismatches,
    "phone-error": _edits,
    **{name: functools.partial(_rouge, name) for name in ROUGE_TYPES},
}
TEXT_METRICS = ("bleu", "chrf", *COUNTERS)
DEFAULT_TEXT_METRICS = ("bleu", "chrf", "exact-match", "token-error-rate", "character-error-rate")
LEXICON_METRICS = ("word-error", "phone-error")


def default_metrics(references: Sequence[Lines]) -> tuple[str, ...]:
    """Returns those that suit the references. Segmented ones also get their F1."""
    is_segmented = sum(MORPHEME_MARK in line for line in references[0]) > len(references[0]) / 10
    return (*DEFAULT_TEXT_METRICS, *["segmentation-f1"] * is_segmented)


def line_counts(name: str, hypotheses: Lines, references: Sequence[Lines]) -> list[Counts]:
    return [COUNTERS[name](*line) for line in zip(hypotheses, accepted_lines(references), strict=True)]


def percentage(counts: Iterable[Counts]) -> float:
    parts, wholes = zip(*counts, strict=True)
    return float(100 * sum(parts) / max(1, sum(wholes)))


def counted_score(name: str, hypotheses: Lines, *references: Lines) -> float:
    """Returns one of the metrics in `COUNTERS`."""
    return percentage(line_counts(name, hypotheses, references))


exact_match = functools.partial(counted_score, "exact-match")


@dataclass(frozen=True)
class Score:
    value: float
    signature: str | None = None  # sacreBLEU's record of its settings
    # From bootstrap resampling: the 95% confidence interval is mean ± ci, and the p-value compares with a baseline.
    mean: float | None = None
    ci: float | None = None
    p_value: float | None = None


def text_scores(
    hypotheses: Lines, *references: Lines, tokenize: str = "auto", names: Sequence[str] = ()
) -> dict[str, Score]:
    """Returns the named metrics of decoded output. Each of `references` has one line per hypothesis."""
    scores = {}
    for name in names or default_metrics(references):
        if name in COUNTERS:
            scores[name] = Score(counted_score(name, hypotheses, *references))
        else:
            metric = sacrebleu_metric(name, bleu_tokenizer(tokenize, references))
            value = metric.corpus_score(hypotheses, without_blanks(references)).score
            scores[name] = Score(value, str(metric.get_signature()))
    return scores


def as_record(scores: Mapping[str, Score]) -> dict[str, Any]:
    """Returns scores as one flat mapping, with what is known of each beside its value."""
    values: dict[str, Any] = {name: score.value for name, score in scores.items()}
    for detail in ("signature", "mean", "ci", "p_value"):
        values |= {f"{name}-{detail.replace('_', '-')}": getattr(score, detail) for name, score in scores.items()}
    return {key: value for key, value in values.items() if value is not None}


@dataclass(frozen=True)
class Metric:
    name: str
    maximize: bool
    on_text: bool = False  # it needs decoded output

    @property
    def key(self) -> str:
        return f"{self.name}-val"


METRICS = {
    metric.name: metric
    for metric in (
        Metric("perplexity", maximize=False),
        Metric("accuracy", maximize=True),
        *(Metric(name, maximize=True, on_text=True) for name in ("bleu", "chrf", "exact-match", *ROUGE_TYPES)),
    )
}
