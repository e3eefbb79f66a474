"""Judges a corpus in two passes: the first learns from a sample and finds repeats, and the second gives reasons."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from sockeye_lite.cleaning.rules import MIN_PAIRS, Columns, Rules, chosen, deviation, words
from sockeye_lite.core.errors import InputError, RunError
from sockeye_lite.data_io.files.text import TextChunk
from sockeye_lite.data_io.parallel_text import ParallelText
from sockeye_lite.data_io.validation_set import MAX_SCORED_TOKENS
from sockeye_lite.inference import Translator
from sockeye_lite.inference.text.spans import Span, find_syntax, pair_tags
from sockeye_lite.mining.miner import mutual_information
from sockeye_lite.tokenization.sentences import normalize
from sockeye_lite.tokenization.tokenizer_set import require_parallel_factors

logger = logging.getLogger(__name__)

_KINDS = ("placeholders", "tags")
_MIN_EVIDENCE = 10  # pairs that differ, before that can be what the task wants
_PRINTF = re.compile(r"%(?:\d+\$)?[-+#0-9.*$'hlqwz]*([A-Za-z]).*")  # a translation may move, pad and quote it
_NO_ARGUMENT = re.compile(r"%%|\$\d")  # a per cent sign, and a price
_DATE = re.compile(r"%[YyMB]\b")  # each language writes it with fields of its own

_SCORED_PAIRS = 1000
_PLACE = 0.45  # of the way from mismatched to typical. Not half, since free translations give good pairs a long tail
_MIN_DEVIATIONS = 2.5  # below the typical pair, which keeps a weak model from dropping many good ones
_MIN_SEPARATION = 0.5  # in deviations of both kinds of pair together

# A pair is dropped for the first of these that applies.
REASONS = (
    *("blank", "duplicate", "test-set"),
    *("copy", "swapped", "script", "language", "truncated", "length-ratio"),
    *("placeholders", "tags", "misaligned"),
)
_SAMPLE_PAIRS, _SAMPLE_CHARACTERS = 20_000, 2_000_000


def fingerprints(columns: Sequence[Sequence[str]]) -> np.ndarray:
    """Returns a 64-bit hash of each row of these columns."""
    rows = ("\n".join(row).encode(errors="replace") for row in zip(*columns, strict=True))
    return np.frombuffer(b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in rows), "<u8")


def are_duplicates(hashes: np.ndarray) -> np.ndarray:
    """Says of each hash whether an earlier one equals it."""
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    return repeated


class HeldOutText:
    """The sentences of test sets. They match whatever their case, spacing and punctuation."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._keys = {"".join(words(line)) for line in lines if line.strip()}

    def holds(self, lines: Sequence[str]) -> np.ndarray:
        if not self._keys:
            return np.zeros(len(lines), bool)
        return np.array(["".join(words(line)) in self._keys for line in lines], bool)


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


class Misalignment:
    """Puts a threshold between the scores of a corpus's pairs and those of pairs that it mismatches on purpose."""

    def __init__(self, translator: Translator, sample: Columns) -> None:
        """The `sample` is in random order, and most of its pairs are good."""
        self._translator = translator
        sources, targets, *factors = (list(column[:_SCORED_PAIRS]) for column in sample)
        scores, decoys = (
            each[np.isfinite(each)]
            for each in (self._scores([sources, others, *factors]) for others in (targets, targets[1:] + targets[:1]))
        )
        if not (len(scores) and len(decoys)):
            raise InputError("The pairs are longer than the model can score. Leave out --models.")
        typical, mismatched = float(np.median(scores)), float(np.median(decoys))
        separation = (typical - mismatched) / max(deviation(scores) + deviation(decoys), 1e-6)
        if separation < _MIN_SEPARATION:
            raise InputError(
                "The model scores these pairs hardly better than mismatched ones. It may have other languages or the "
                "other direction, it may need more training, or most lines of the files may be out of step."
            )
        self.threshold = min(
            mismatched + _PLACE * (typical - mismatched), typical - _MIN_DEVIATIONS * deviation(scores)
        )
        logger.info(
            "The model scores a typical pair %.2f and a mismatched one %.2f. Below %.2f, a pair counts as misaligned, "
            "which catches %.0f%% of the mismatched ones.",
            *(typical, mismatched, self.threshold, 100 * np.mean(decoys < self.threshold)),
        )

    def find(self, columns: Columns) -> np.ndarray:
        """Says of each pair whether it is misaligned."""
        return self._scores(columns) < self.threshold

    def _scores(self, columns: Columns) -> np.ndarray:
        """Returns each pair's score. One that is too long for the model gets infinity, and so passes."""
        tokenizers, fits = self._translator.tokenizers, np.ones(len(columns[0]), bool)
        limit = min(side.max_tokens or MAX_SCORED_TOKENS for side in tokenizers.columns)
        for tokenizer, lines in ((tokenizers.source, tokenizers.prefixed(columns[0])), (tokenizers.target, columns[1])):
            fits &= tokenizer.encode(lines).lengths <= min(limit, MAX_SCORED_TOKENS)
        sources, targets, *factors = chosen(columns, fits)
        scores = np.full(len(fits), np.inf)
        scores[fits] = mutual_information(self._translator, sources, targets, factors)
        return scores


class Cleaner:
    def __init__(
        self, text: ParallelText, held_out: HeldOutText, translator: Translator | None, ignored: Collection[str]
    ) -> None:
        """Makes the first pass, which also finds any fault of the files. No pair is dropped for an `ignored` reason."""
        self._text, self._held_out, self._ignored = text, held_out, ignored
        self._rules: Rules | None = None
        self._misalignment: Misalignment | None = None
        hashes, sample = [np.zeros(0, np.uint64)], _Sample()
        for chunk in text:
            columns = _tidied(chunk)
            if text.factors:
                with chunk.naming_origin():
                    words = [[len(line.split()) for line in column] for column in (columns[0], *columns[2:])]
                    require_parallel_factors(words, chunk.line_numbers)
            hashes.append(fingerprints(columns))
            sample.add(hashes[-1], columns)
        self._duplicates = are_duplicates(np.concatenate(hashes))
        if not len(self._duplicates):
            raise InputError(f"{text}: there is no pair to clean.")
        rows = sample.rows()
        self._markup = Markup(row[:2] for row in rows)
        self._learn(rows, translator)

    def __len__(self) -> int:
        return len(self._duplicates)

    def _learn(self, rows: list[tuple[str, ...]], translator: Translator | None) -> None:
        if len(rows) < MIN_PAIRS:
            logger.warning(
                "It takes %d distinct pairs to learn what is normal, and there are %d. Languages and lengths "
                "are not judged.",
                *(MIN_PAIRS, len(rows)),
            )
            return
        columns = list(zip(*rows, strict=True))
        self._rules = Rules(*columns[:2])
        if not self._rules.two_languages:
            logger.info("The two sides are alike, as in a task within one language, so copies are kept.")
        if translator:
            passed = ~np.any(list(self._rules.find(*columns[:2]).values()), axis=0)
            self._misalignment = Misalignment(translator, chosen(columns, passed))

    def __iter__(self) -> Iterator[tuple[TextChunk, list[str]]]:
        """Yields each chunk with the reason to drop each of its pairs, which is empty for a good pair."""
        done = 0
        for chunk in self._text:
            duplicates = self._duplicates[done : (done := done + len(chunk.line_numbers))]
            if done > len(self):
                break
            yield chunk, self._reasons(_tidied(chunk), duplicates)
        if done != len(self):
            raise RunError(f"{self._text} changed while it was being cleaned.")

    def _reasons(self, columns: Columns, duplicates: np.ndarray) -> list[str]:
        reasons = np.full(len(duplicates), "", object)

        def drop(reason: str, found: np.ndarray, among: np.ndarray) -> None:
            if reason not in self._ignored:
                numbers = np.flatnonzero(among)[found]
                reasons[numbers[reasons[numbers] == ""]] = reason

        sources, targets = columns[:2]
        everything, filled = np.ones(len(reasons), bool), np.array(list(map(all, zip(sources, targets, strict=True))))
        drop("blank", ~filled, everything)
        drop("duplicate", duplicates, everything)
        drop("test-set", self._held_out.holds(sources) | self._held_out.holds(targets), everything)
        for rules in (self._rules, self._markup):
            if rules and (left := filled & (reasons == "")).any():
                for reason, found in rules.find(*chosen(columns[:2], left)).items():
                    drop(reason, found, left)
        if self._misalignment and (left := filled & (reasons == "")).any():
            drop("misaligned", self._misalignment.find(chosen(columns, left)), left)
        return list(reasons)


class _Sample:
    """Keeps the distinct pairs with the lowest hashes, which is a random sample whatever the corpus's order."""

    def __init__(self) -> None:
        self._rows: dict[int, tuple[str, ...]] = {}
        self._highest = np.iinfo(np.uint64).max

    def add(self, hashes: np.ndarray, columns: Columns) -> None:
        low = hashes <= np.uint64(self._highest)
        rows = zip(hashes[low].tolist(), zip(*chosen(columns, low), strict=True), strict=True)
        self._rows |= {key: row for key, row in rows if row[0] and row[1]}
        if len(self._rows) > 2 * _SAMPLE_PAIRS or sum(map(_size, self._rows.values())) > 2 * _SAMPLE_CHARACTERS:
            self.rows()

    def rows(self) -> list[tuple[str, ...]]:
        """Cuts the sample down to its size, and returns it in the order of the hashes."""
        keys = sorted(self._rows)
        fitting = np.searchsorted(np.cumsum([_size(self._rows[key]) for key in keys]), _SAMPLE_CHARACTERS)
        kept = keys[: min(_SAMPLE_PAIRS, max(MIN_PAIRS, int(fitting)))]
        if len(kept) < len(keys):
            self._rows, self._highest = {key: self._rows[key] for key in kept}, kept[-1]
        return [self._rows[key] for key in kept]


def _size(row: tuple[str, ...]) -> int:
    return len(row[0]) + len(row[1])


def _tidied(chunk: TextChunk) -> list[list[str]]:
    """Returns a chunk's text as it is judged: with composed accents and single spaces."""
    return [[" ".join(normalize(line).split()) for line in column] for column in chunk.columns]
