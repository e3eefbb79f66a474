"""Finds a system's worst lines, and the tokens that it most often confuses."""

import itertools
from collections import Counter
from collections.abc import Sequence

from sockeye_lite.metrics import Lines, accepted_lines, nearest_reference, sacrebleu_metric

TokenPair = tuple[str, str]  # of the reference and of the output; one of them is empty for a missing or an extra token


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
