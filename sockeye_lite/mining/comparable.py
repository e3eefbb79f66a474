"""Comparable text: the distinct sentences of each language, and training on the pairs that are mined from it."""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sockeye_lite.core.errors import InputError, name_some
from sockeye_lite.core.files import StrPath
from sockeye_lite.core.options import Options, option
from sockeye_lite.core.stateful import State
from sockeye_lite.data_io.batching import BatchOptions, Pairs
from sockeye_lite.data_io.corpus import Corpus
from sockeye_lite.data_io.files.detection import detect_format
from sockeye_lite.data_io.files.line_aligned import require_plain_text
from sockeye_lite.data_io.files.pipes import Pipes, display_name
from sockeye_lite.data_io.files.reader import ParallelOptions
from sockeye_lite.data_io.files.table import read_column
from sockeye_lite.data_io.files.text import TextFile, in_chunks, one_line
from sockeye_lite.data_io.iterator import ParallelSampleIter
from sockeye_lite.data_io.unknown_tokens import UnknownTokenCheck
from sockeye_lite.data_io.validation_set import MAX_SCORED_TOKENS
from sockeye_lite.mining.margins import NO_LINKS, DocumentPair, Links, library_for
from sockeye_lite.tokenization.sentences import Sentences
from sockeye_lite.tokenization.tokenizer_set import TokenizerSet

logger = logging.getLogger(__name__)

_NEEDED = "comparable_source"


@dataclass(frozen=True)
class ComparableOptions(Options):
    """Comparable text"""

    comparable_source: tuple[str, ...] = option(
        (), "Unaligned source sentences, from which the model mines more pairs as it learns.", path=True
    )
    comparable_target: tuple[str, ...] = option((), "Unaligned target sentences.", path=True)
    comparable_documents: bool = option(
        False, "Search only within document N of both sides, as mine --documents does.", needs=_NEEDED, fixed=True
    )
    comparable_interval: int = option(1, "Mine after every so many epochs.", minimum=1, needs=_NEEDED)
    comparable_threshold: float | None = option(
        None, "The lowest score of a mined pair. Default: it is inferred each time.", needs=_NEEDED
    )
    comparable_threshold_step: float = option(
        0.0,
        "Each round of mining raises the threshold by this much more. Below 0, it lowers it.",
        needs=_NEEDED,
        config_only=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.comparable_source) != bool(self.comparable_target):
            raise InputError("Give --comparable-source and --comparable-target together.")


@dataclass(frozen=True, eq=False)
class Collection:
    """The sentences of one side. Each is there once, as a repeat would be its own neighbour and leave no margin."""

    lines: list[str]
    encoded: Sentences


@dataclass(frozen=True, eq=False)
class ComparableText:
    sources: Collection
    targets: Collection
    documents: Sequence[DocumentPair] = ()  # without any, each source may go with each target

    def pairs(self, links: Links) -> Pairs:
        return Pairs(self.sources.encoded.take(links.sources), self.targets.encoded.take(links.targets))

    def lines(self, links: Links) -> tuple[list[str], list[str]]:
        return [self.sources.lines[n] for n in links.sources], [self.targets.lines[n] for n in links.targets]

    @property
    def fingerprint(self) -> str:
        documents = [[side.tolist() for side in pair] for pair in self.documents]
        digest = hashlib.sha256(json.dumps([self.sources.lines, self.targets.lines, documents]).encode()).hexdigest()
        return f"{len(self.sources.lines)} and {len(self.targets.lines)} comparable sentences, checksum {digest[:16]}"

    def table(self, links: Links) -> Iterator[str]:
        """Yields a tab-separated line of source, target and score for each pair, the best first."""
        ranked = links.take(np.argsort(-links.values, kind="stable"))
        for source, target, score in zip(*self.lines(ranked), ranked.values, strict=True):
            yield f"{source}\t{target}\t{score:.4f}\n"


class ComparableFiles:
    """Files with one sentence on each line. Blank lines end a document, and so does the end of a file."""

    def __init__(
        self,
        sources: Sequence[StrPath],
        targets: Sequence[StrPath],
        options: ParallelOptions,
        pipes: Pipes,
        *,
        by_document: bool,
    ) -> None:
        self._paths, self._options, self._pipes, self._by_document = (sources, targets), options, pipes, by_document
        for path in (*sources, *targets):
            pipes.add(path)
            pipes.require_readable(path)

    def read(self, tokenizers: TokenizerSet, max_lengths: tuple[int, int]) -> ComparableText:
        """Reads and encodes both sides. Lines of more tokens than `max_lengths` are left out."""
        if tokenizers.factors:
            raise InputError("Mining takes plain sentences, so it cannot use a model with source factors.")
        documents = [self._documents(side, tokenizers.verbatim) for side in (0, 1)]
        if self._by_document and len(documents[0]) != len(documents[1]):
            raise InputError(
                f"The source has {len(documents[0])} documents, but the target has {len(documents[1])}. "
                "Blank lines end a document, and so does the end of a file."
            )
        sides = [self._collect(side, documents[side], tokenizers, max_lengths[side]) for side in (0, 1)]
        library_for(*(len(side.lines) for side in sides))  # a missing one must not wait for the model's work
        logger.info("Comparable text: %s and %s distinct sentences.", *(f"{len(side.lines):,}" for side in sides))
        if not self._by_document:
            return ComparableText(sides[0], sides[1])
        pairs = [pair for pair in zip(*map(_numbered, documents, sides), strict=True) if all(map(len, pair))]
        if not pairs:
            raise InputError("No pair of documents has a sentence within the model's length limit on both sides.")
        return ComparableText(sides[0], sides[1], pairs)

    def _documents(self, side: int, verbatim: bool) -> list[list[str]]:
        options, documents = self._options, []
        column, flag = ((options.source_column, "--source-column"), (options.target_column, "--target-column"))[side]
        for path in self._paths[side]:
            file = TextFile(path, options.encoding, pipes=self._pipes, verbatim=verbatim)
            name = "text" if options.input_format == "text" else detect_format(file.head)
            require_plain_text(file, name, "Mining takes one sentence on each line.")
            chunks = read_column(file, in_chunks(file.lines(), len), column, flag, options)
            lines = (one_line(line) for chunk in chunks for line in chunk.columns[0])
            own = [list(group) for filled, group in itertools.groupby(lines, bool) if filled]
            documents += own or [[]]  # an empty file keeps its place among the documents
        return documents

    def _collect(self, side: int, documents: list[list[str]], tokenizers: TokenizerSet, limit: int) -> Collection:
        name, limit = name_some(list(map(display_name, self._paths[side]))), min(limit, MAX_SCORED_TOKENS)
        lines = list(dict.fromkeys(itertools.chain.from_iterable(documents)))
        if not lines:
            raise InputError(f"There is no sentence in {name}.")
        encode = tokenizers.encode_target if side else tokenizers.encode_source
        encoded = Sentences.join([encode(chunk) for chunk in in_chunks(lines, len)])
        fitting = np.flatnonzero((encoded.lengths > 0) & (encoded.lengths <= limit))
        too_long = f"longer than the model's limit of {limit} tokens. Give one sentence on each line"
        if not len(fitting):
            raise InputError(f"Every line of {name} is {too_long}.")
        if count := np.count_nonzero(encoded.lengths > limit):
            logger.warning("%s: left out %d of %d lines, which are %s.", name, count, len(lines), too_long)
        check = UnknownTokenCheck(name, tokenizers.columns[side])
        check.add(lines[:1000])
        check.finish()
        return Collection([lines[number] for number in fitting], encoded.take(fitting))


def _numbered(documents: list[list[str]], collection: Collection) -> list[np.ndarray]:
    """Returns for each document the numbers that its lines have in the collection."""
    numbers = {line: number for number, line in enumerate(collection.lines)}
    return [np.array(sorted({numbers[line] for line in each if line in numbers}), int) for each in documents]


class ComparableIter(ParallelSampleIter):
    """Its state holds the mined pairs, since the weights that found them are gone when a run resumes."""

    def __init__(
        self,
        corpora: Sequence[Corpus],
        text: ComparableText,
        options: BatchOptions,
        *,
        seed: int,
        weights: Sequence[float],
    ) -> None:
        self.parallel, self.text, self.mined = corpora[0], text, NO_LINKS
        super().__init__(corpora, options, seed=seed, weights=weights)

    def replace_mined(self, mined: Links) -> None:
        """Takes other pairs from now on. Call it only between two epochs."""
        self.mined = mined
        self._enter(self._window)

    def _load(self, window: int) -> Pairs:
        own = np.arange(window % self._windows, len(self.mined.values), self._windows)
        return Pairs.join([super()._load(window), self.text.pairs(self.mined.take(own))])

    def state_dict(self) -> State:
        return {**super().state_dict(), "mined": self.mined._asdict()}

    def load_state_dict(self, state: State) -> None:
        self.mined = Links(**{name: np.array(array) for name, array in state["mined"].items()})
        super().load_state_dict(state)
