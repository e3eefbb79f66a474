"""Finds a system's worst lines, and the tokens that it most often confuses."""

from collections import Counter
from collections.abc import Sequence

from sockeye_lite.metrics import Lines, accepted_lines, edit_rows, nearest_reference, sacrebleu_metric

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
    wanted, found = nearest_reference(line, accepted)[1], line.split()
    table, pairs, row, column = list(edit_rows(wanted, found)), [], len(wanted), len(found)
    while row or column:
        cost = table[row][column]
        if row and column and cost == table[row - 1][column - 1] + (wanted[row - 1] != found[column - 1]):
            row, column = row - 1, column - 1
            pairs.append((wanted[row], found[column]))
        elif row and cost == table[row - 1][column] + 1:
            row -= 1
            pairs.append((wanted[row], ""))
        else:
            column -= 1
            pairs.append(("", found[column]))
    return pairs[::-1]


def confusions(lines: Lines, references: Sequence[Lines]) -> Counter[TokenPair]:
    """Counts each substitution, deletion and insertion. Together they are the edits of the token error rate."""
    aligned = map(align_tokens, lines, accepted_lines(references))
    return Counter((wanted, found) for pairs in aligned for wanted, found in pairs if wanted != found)
