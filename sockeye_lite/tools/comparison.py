"""Compares the outputs of systems: scores, their significance, worst lines and confused tokens."""

import dataclasses
import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of, option, options_by_name, warn_of_idle_options
from sockeye_lite.metrics import (
    BLEU_TOKENIZERS,
    COUNTERS,
    LEXICON_METRICS,
    TEXT_METRICS,
    Counts,
    Lines,
    Score,
    accepted_lines,
    bleu_tokenizer,
    default_metrics,
    line_counts,
    nearest_reference,
    percentage,
    sacrebleu_metric,
    text_scores,
    without_blanks,
    word_pattern,
)
from sockeye_lite.tools.outputs import OutputFiles, Outputs, read_outputs

logger = logging.getLogger(__name__)

SIGNIFICANCE_LEVEL = 0.05

TokenPair = tuple[str, str]  # of the reference and of the output; one of them is empty for a missing or an extra token

_MAX_ROUGE_L_WORDS = 3000  # rouge-score fills a table with a cell for each word of the output and each of the reference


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


def line_scores(lines: Lines, references: Sequence[Lines]) -> list[float]:
    """Returns each line's chrF, which suits short lines and any script. An exact match has 100, even a blank one."""
    metric = sacrebleu_metric("chrf")
    return [
        100.0 if line.split() in map(str.split, accepted) else float(metric.sentence_score(line, accepted).score)
        for line, accepted in zip(lines, accepted_lines(references), strict=True)
    ]


def worst_first(scores: Sequence[float]) -> list[int]:
    """Returns the indices of the lines that score below 100, from the lowest score up."""
    return sorted((index for index, score in enumerate(scores) if score < 100), key=scores.__getitem__)


def align_tokens(line: str, accepted: Lines) -> list[TokenPair]:
    """Pairs a line's tokens with those of its nearest reference, by the fewest edits."""
    from rapidfuzz.distance import Levenshtein

    wanted, found = nearest_reference(line, accepted)[1], line.split()
    return [
        pair
        for _, start, end, first, last in Levenshtein.opcodes(wanted, found).as_list()
        for pair in itertools.zip_longest(wanted[start:end], found[first:last], fillvalue="")
    ]


def confusions(lines: Lines, references: Sequence[Lines]) -> Counter[TokenPair]:
    """Counts each substitution, deletion and insertion. Together they are the edits of the token error rate."""
    aligned = map(align_tokens, lines, accepted_lines(references))
    return Counter((wanted, found) for pairs in aligned for wanted, found in pairs if wanted != found)


@dataclass(frozen=True)
class ComparisonOptions(OutputFiles):
    """Evaluation"""

    metrics: tuple[str, ...] = option(
        (), "What to measure. Default: those that suit the references.", choices=TEXT_METRICS
    )
    tokenize: str = option(
        "auto",
        "sacreBLEU's tokenizer. auto is 13a, or zh or char for a script without spaces; none suits tokenized text.",
        choices=BLEU_TOKENIZERS,
    )
    confidence: bool | None = option(
        None,
        "Give 95% confidence intervals, and p-values against the first system. "
        "Default: for several systems, and in a report.",
    )


@dataclass(frozen=True)
class Comparison:
    outputs: Outputs
    scores: list[dict[str, Score]]  # for each system, by metric

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Comparison":
        """Reads and scores the files that the `given` flags name."""
        options = ComparisonOptions.pick({"metrics": LEXICON_METRICS, **given} if given.get("lexicon") else given)
        if "metrics" in given and not options.metrics:
            raise InputError(f"--metrics needs at least one of {', '.join(TEXT_METRICS)}.")
        outputs = read_outputs(options)
        options = dataclasses.replace(options, metrics=options.metrics or default_metrics(outputs.references))
        names = list(dict.fromkeys(options.metrics))
        _warn(given, options, outputs)
        if "rougel" in names:
            _require_short_lines(outputs)
        tokenize = bleu_tokenizer(options.tokenize, outputs.references)
        if len(outputs.systems) > 1 if options.confidence is None else options.confidence:
            return cls(outputs, bootstrap_scores(outputs, names, tokenize))
        texts = ([lines, *outputs.references] for _, lines in outputs.systems)
        return cls(outputs, [text_scores(*each, tokenize=tokenize, names=names) for each in texts])


def _require_short_lines(outputs: Outputs) -> None:
    columns = [*outputs.references, *(lines for _, lines in outputs.systems)]
    for number, *texts in zip(outputs.line_numbers, *columns, strict=True):
        if max(len(word_pattern().findall(text)) for text in texts) > _MAX_ROUGE_L_WORDS:
            raise InputError(
                f"Line {number} has more than {_MAX_ROUGE_L_WORDS:,} words, which is the limit of rougel. "
                "Split it, or leave that metric out."
            )


def _warn(given: Mapping[str, Any], options: ComparisonOptions, outputs: Outputs) -> None:
    warn_of_idle_options(given, [options], options_by_name([ComparisonOptions]))
    has_table = options.reference_column or options.input_column or options.source_column or options.lexicon
    for name in ("parallel_header", "parallel_quotes"):
        if name in given and not (has_table or outputs.sources):
            logger.warning("%s has no effect without a table.", flag_of(name))
    for name in ("source_lang", "target_lang"):
        if name in given and (options.lexicon or not outputs.sources):
            logger.warning("%s has no effect unless the references are a corpus with their sources.", flag_of(name))
    if "tokenize" in given and "bleu" not in options.metrics:
        logger.warning("--tokenize has no effect without the metric bleu.")
