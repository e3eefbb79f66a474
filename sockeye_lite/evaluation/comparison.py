"""`Comparison`: the outputs of systems with their scores, as evaluate and the report show them."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sockeye_lite.core.errors import InputError
from sockeye_lite.core.options import flag_of, option, options_by_name, warn_of_idle_options
from sockeye_lite.evaluation.outputs import OutputFiles, Outputs, read_outputs
from sockeye_lite.evaluation.significance import bootstrap_scores
from sockeye_lite.metrics import (
    BLEU_TOKENIZERS,
    DEFAULT_TEXT_METRICS,
    LEXICON_METRICS,
    TEXT_METRICS,
    Score,
    bleu_tokenizer,
    text_scores,
    word_pattern,
)

logger = logging.getLogger(__name__)

_MAX_ROUGE_L_WORDS = 3000  # rouge-score fills a table with a cell for each word of the output and each of the reference


@dataclass(frozen=True)
class ComparisonOptions(OutputFiles):
    """Evaluation"""

    metrics: tuple[str, ...] = option(DEFAULT_TEXT_METRICS, "What to measure.", choices=TEXT_METRICS, common=True)
    tokenize: str = option(
        "auto",
        "sacreBLEU's tokenizer. auto is 13a, or zh or char for a script without spaces; none suits tokenized text.",
        choices=BLEU_TOKENIZERS,
        common=True,
    )
    confidence: bool | None = option(
        None,
        "Give 95% confidence intervals, and p-values against the first system. "
        "Default: for several systems, and in a report.",
        common=True,
    )


@dataclass(frozen=True)
class Comparison:
    outputs: Outputs
    scores: list[dict[str, Score]]  # for each system, by metric

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Comparison":
        """Reads and scores the files that the `given` flags name."""
        options = ComparisonOptions.pick({"metrics": LEXICON_METRICS, **given} if given.get("lexicon") else given)
        if not options.metrics:
            raise InputError(f"--metrics needs at least one of {', '.join(TEXT_METRICS)}.")
        outputs, names = read_outputs(options), list(dict.fromkeys(options.metrics))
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
