"""Finds the pairs whose translation has lost, changed or broken a placeholder or a tag."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from sockeye_lite.inference.text.spans import Span, find_syntax, pair_tags

_KINDS = ("placeholders", "tags")
_MIN_EVIDENCE = 10  # pairs that differ, before that can be what the task wants
_PRINTF = re.compile(r"%(?:\d+\$)?[-+#0-9.*$'hlqwz]*([A-Za-z]).*")  # a translation may move, pad and quote it
_NO_ARGUMENT = re.compile(r"%%|\$\d")  # a per cent sign, and a price
_DATE = re.compile(r"%[YyMB]\b")  # each language writes it with fields of its own


class Markup:
    """Holds a corpus to the kinds of markup that it usually keeps. A task may well add or remove them."""

    def __init__(self, sample: Iterable[Sequence[str]]) -> None:
        verdicts = Counter(each for pair in sample for each in _compare(*pair).items())
        self._kept = [kind for kind in _KINDS if verdicts[kind, False] < max(_MIN_EVIDENCE, verdicts[kind, True])]

    def find(self, sources: Sequence[str], targets: Sequence[str]) -> dict[str, np.ndarray]:
        """Says for each kind of markup in which pairs it differs."""
        verdicts = list(map(_compare, sources, targets))
        return {kind: np.array([not each.get(kind, True) for each in verdicts], bool) for kind in self._kept}


def has_entity(line: str) -> bool:
    """Says whether a line spells a character as HTML does, as in &auml;, where no syntax calls for that."""
    return "&" in line and any(span.kind == "entities" for span in find_syntax(line))


def _compare(source: str, target: str) -> dict[str, bool]:
    """Says for each kind of markup that a pair has whether the target keeps it."""
    sides, verdicts = (find_syntax(source), find_syntax(target)), {}
    if not any(sides):
        return {}
    wanted, found = map(_placeholders, sides)
    if (wanted or found) and not _DATE.search(source):
        verdicts["placeholders"] = wanted == found
    # A tag that neither side closes may be a word to translate, as in `open <file>`.
    if names := {span.name for spans in sides for span in spans if span.kind == "tags" and span.closes}:
        (paired, lone), (paired_too, lone_too) = (_tags(spans, names) for spans in sides)
        verdicts["tags"] = paired <= paired_too and lone_too <= lone
    return verdicts


def _placeholders(spans: Sequence[Span]) -> list[str]:
    """Returns the name of each placeholder, or for those of printf the type."""
    texts = (span.text for span in spans if span.kind in ("placeholders", "messages"))
    names = (text.partition(",")[0].replace(" ", "") for text in texts if not _NO_ARGUMENT.fullmatch(text))
    return sorted(_PRINTF.sub(lambda match: match[1].lower().replace("i", "d"), name) for name in names)


def _tags(spans: Sequence[Span], names: set[str]) -> tuple[set[str], set[str]]:
    """Returns which of the `names` a line has as pairs of tags, and which without a partner."""
    tags = [span for span in spans if span.name in names]
    pairs = pair_tags(tags)
    return {tag.name for tag in pairs}, {tag.name for tag in set(tags) - {*pairs, *pairs.values()}}
