"""The report's sections on a test set: the systems' scores, their confusions, and their outputs side by side."""

import statistics
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

from sockeye_lite.evaluation.comparison import Comparison
from sockeye_lite.evaluation.errors import align_tokens, confusions, line_scores, worst_first
from sockeye_lite.evaluation.outputs import Outputs
from sockeye_lite.evaluation.significance import SIGNIFICANCE_LEVEL
from sockeye_lite.metrics import Lines, Score, accepted_lines
from sockeye_lite.report.elements import Content, card, cards, label, section, table, tag

_CHOSEN_LINES = 10
_LISTED_LINES = 1000
_CONFUSIONS = 10


def comparison_sections(comparison: Comparison) -> list[Element]:
    outputs = comparison.outputs
    counted = (_confusions(outputs, number) for number in range(len(outputs.systems)))
    return [
        *section("Test scores", *_scores(comparison)),
        *section("Commonest confusions", *cards(each for each in counted if each is not None)),
        *section("Test outputs", *_side_by_side(outputs)),
    ]


def _scores(comparison: Comparison) -> list[Element]:
    systems, baseline = comparison.outputs.systems, comparison.scores[0]
    rows: list[list[Content]] = [
        [label(number, system.name), *map(_score, scores.values())]
        for number, (system, scores) in enumerate(zip(systems, comparison.scores, strict=True))
    ]
    notes = [f"The test set has {len(systems[0].lines):,} lines."]
    if any(score.ci is not None for score in baseline.values()):
        notes.append("Under each score is its 95% confidence interval, from bootstrap resampling.")
        notes += [f"p compares with the first system, and * marks p < {SIGNIFICANCE_LEVEL}."] * (len(systems) > 1)
    signatures = (tag("small", f"{name}: {score.signature}") for name, score in baseline.items() if score.signature)
    return [card(table("numbers", ["system", *baseline], rows)), tag("p", " ".join(notes), *signatures)]


def _score(score: Score) -> Element:
    details = [] if score.ci is None else [f"{score.mean:.2f} ± {score.ci:.2f}"]
    if score.p_value is not None:
        details.append(f"p = {score.p_value:.4f}" + "*" * (score.p_value < SIGNIFICANCE_LEVEL))
    return tag("span", f"{score.value:.2f}", *(tag("small", each) for each in details))


def _confusions(outputs: Outputs, number: int) -> Element | None:
    name, lines = outputs.systems[number]
    commonest = confusions(lines, outputs.references).most_common(_CONFUSIONS)
    rows: list[list[Content]] = [
        [*(token or tag("small", "nothing") for token in pair), f"{count:,}"] for pair, count in commonest
    ]
    return card(tag("h3", label(number, name)), table("text", ["reference", "output", "times"], rows)) if rows else None


def _side_by_side(outputs: Outputs) -> list[Element]:
    accepted = accepted_lines(outputs.references)
    scores = list(zip(*(line_scores(lines, outputs.references) for _, lines in outputs.systems), strict=True))
    names = (label(number, system.name) for number, system in enumerate(outputs.systems))
    titles: list[Content] = ["line", *["source"] * bool(outputs.sources), "reference", *names]

    def row(index: int) -> Iterable[Content]:
        yield str(outputs.line_numbers[index])
        yield from outputs.sources[index : index + 1] if outputs.sources else ()
        yield "\n".join(accepted[index])
        for (_, lines), score in zip(outputs.systems, scores[index], strict=True):
            yield tag("span", _marked(lines[index], accepted[index]), tag("small", f"chrF {score:.1f}"))

    def listing(title: str, indices: Sequence[int], **attributes: str) -> list[Element]:
        content = card(table("text lines", titles, map(row, indices)))
        return [tag("details", tag("summary", title), content, **attributes)] if indices else []

    gaps = [max(each) - min(each) for each in scores]
    different = sorted(filter(gaps.__getitem__, range(len(gaps))), key=gaps.__getitem__, reverse=True)
    listed = range(min(len(scores), _LISTED_LINES))
    return [
        tag("p", "Marked words are substitutions or insertions against the nearest reference."),
        *listing("Lines on which the systems differ most", different[:_CHOSEN_LINES], open=""),
        *listing("Worst lines", worst_first(list(map(statistics.fmean, scores)))[:_CHOSEN_LINES], open=""),
        *listing("All lines" if len(listed) == len(scores) else f"The first {len(listed):,} lines", listed),
    ]


def _marked(line: str, accepted: Lines) -> Element:
    """Returns a line of output with a mark on each token that its reference does not have in that place."""
    text = tag("span")
    for wanted, found in align_tokens(line, accepted):
        if found and found != wanted:
            text.append(tag("mark", found))
            text[-1].tail = " "
        elif found and len(text):
            text[-1].tail = f"{text[-1].tail}{found} "
        elif found:
            text.text = f"{text.text}{found} "
    return text
